"""`quality = fast`: the reference's own steps, with the models called at only some of them.

A prediction changes smoothly from step to step, so between calls it follows the line through the last two. The solver,
its random draws and a guide's hold are left as they are, which keeps the video near the reference of the same seed.
"""

import numpy as np
from torch import Tensor

from .denoiser import Denoiser

STEPS_PER_CALL = 5
FEWEST_CALLS = 6  # a schedule that is already short is thinned less, or not at all


def called_steps(steps: range, quality: str) -> list[int]:
    """The steps that call the models, evenly spread. The last is always one, since it decides the fine detail."""
    # The count is rounded down, since the VAE's work does not shrink and takes a part of the saving.
    thinned = max(FEWEST_CALLS, (len(steps) - 1) // STEPS_PER_CALL)
    count = min(len(steps), thinned) if quality == "fast" else len(steps)
    return [round(step) for step in np.linspace(steps[0], steps[-1], count).tolist()]


class Extrapolator:
    """Wraps a denoiser for one run, and extrapolates linearly between the steps that call it."""

    def __init__(self, model: Denoiser, called: list[int]) -> None:
        self._model, self._called = model, called
        self._known: list[tuple[int, Tensor]] = []

    def __call__(self, latents: Tensor, index: int) -> Tensor:
        if index in self._called:
            self._known = [*self._known[-1:], (index, self._model(latents, index))]
        (start, older), (end, newer) = self._known[0], self._known[-1]
        return newer if end in (index, start) else older.lerp(newer, (index - start) / (end - start))
