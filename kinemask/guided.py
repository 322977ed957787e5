"""Guided sampling: a crude animation sets the motion, and a stock backbone paints it.

This is Time-to-Move (Singer et al., arXiv 2511.08633). Sampling starts from the animation at the `weak` noise level,
and what moves is held to it down to the `strong` one.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .arrows import Size
from .backbones import Solver
from .errors import KineMaskError
from .picture import Mask


@dataclass(frozen=True, eq=False)
class Guide:
    """A crude animation, already at the size and frame count of the video to make."""

    frames: NDArray[np.uint8]  # (T, H, W, 3)
    masks: Mask  # (T, H, W): every object that moves, struck ones included

    def check(self, size: Size, frames: int) -> None:
        shape = frames, size[1], size[0]
        for name, array, wanted, dtype in (
            ("frames", self.frames, (*shape, 3), "uint8"),
            ("masks", self.masks, shape, "bool"),
        ):
            if array.shape != wanted or array.dtype != dtype:
                raise KineMaskError(
                    f"The guide's {name} are {array.dtype} {list(array.shape)}, and {frames} frames of "
                    f"{size[0]}x{size[1]} need {dtype} {list(wanted)}."
                )
        if not self.masks.any():
            raise KineMaskError("The guide's masks are empty, so nothing would be held to its motion.")


def guided_steps(levels: Tensor, weak: float, strong: float) -> range:
    """The steps after which the objects are held, from a solver's noise levels. Those before them are skipped."""
    first, end = (int((levels[:-1] - level).abs().argmin()) for level in (weak, strong))
    # Where one step is nearest to both levels, it is held, unless it starts from pure noise and ends far below them.
    return range(first, max(end, first + 1) if first else end)


def latent_masks(masks: Mask, latents: Tensor) -> Tensor:
    """The masks of frames 0, 1, 5, 9, ... A latent counts if any of its pixels does, so no small object is lost."""
    count, height, width = latents.shape[2:]
    taken = np.concatenate([masks[:1], masks[1 :: (len(masks) - 1) // (count - 1)]])
    cells = torch.from_numpy(taken).unflatten(2, (width, -1)).unflatten(1, (height, -1))
    return cells.any(dim=(2, 4)).to(latents.device)


@dataclass(frozen=True, eq=False)
class Hold:
    """A guide inside one run of a solver."""

    solver: Solver
    steps: range
    clean: Tensor  # the guide's latents
    masks: Tensor
    noise: Tensor  # one draw for every level

    def start(self) -> Tensor:
        return self._noised(self.steps.start)

    def after(self, index: int, latents: Tensor) -> Tensor:
        return torch.where(self.masks, self._noised(index + 1), latents) if index in self.steps else latents

    def _noised(self, index: int) -> Tensor:
        return self.solver.noised(self.clean.float(), self.noise.float(), index).to(self.noise.dtype)
