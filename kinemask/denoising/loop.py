"""The one denoising loop."""

from functools import partial

import torch
from torch import Tensor

from ..backbones import Solver
from ..errors import KineMaskError
from ..guidance.time_to_move import Hold
from ..runtime import Runtime
from .denoiser import Denoiser
from .extrapolation import Extrapolator, called_steps
from .previews import LatentPreview


def denoise(
    model: Denoiser,
    solver: Solver,
    noise: Tensor,
    hold: Hold | None,
    held: range,
    preview: LatentPreview | None,
    quality: str,
    dtype: torch.dtype,
    runtime: Runtime,
) -> Tensor:
    """The clean latents. With a `hold`, sampling starts at the first of the `held` steps, from the noised guide."""
    first = held.start if hold else 0
    latents = solver.noised(hold.clean, noise.float(), first).to(noise.dtype) if hold else noise
    steps = range(first, len(solver.timesteps))
    called = called_steps(steps, quality)
    model = Extrapolator(model, called)
    runtime.report("Sampling", 0, len(called))
    for index in steps:
        prediction = model(latents, index)
        if hold and index <= held.stop:
            # First-order steps until the release: a corrector would redo the last held step without the guide.
            solver.forget()
        if hold and index in held:
            prediction = solver.prediction(hold(solver.estimate(prediction, index, latents)), index, latents)
        latents, clean = solver.step(prediction, index, latents)
        # Each check waits for the device, and a NaN from any step lasts to the end, so two checks are enough.
        if index in (first, steps[-1]):
            check_finite(latents, "Step 1" if index == first else "Sampling", dtype)
        if index in called:
            runtime.report(
                "Sampling", called.index(index) + 1, len(called), partial(preview, clean) if preview else None
            )
    return latents


def check_finite(tensor: Tensor, where: str, dtype: torch.dtype) -> None:
    if not tensor.isfinite().all():
        precision = str(dtype).removeprefix("torch.")
        advice = {"float16": "Set the precision to bfloat16 or float32.", "bfloat16": "Set the precision to float32."}
        fallback = "The precision is already the highest, so the weights are probably damaged."
        raise KineMaskError(f"{where} gave NaN or infinite values in {precision}. {advice.get(precision, fallback)}")
