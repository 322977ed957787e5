"""Guided sampling: a crude animation sets the motion, and a stock video model paints it.

This is Time-to-Move (Singer et al., arXiv 2511.08633), on tensors and noise levels, for our sampler and for ComfyUI's.
Sampling starts from the noised animation, and what moves is held to it until the release level.
A level is noise / (signal + noise), in amplitudes: 1 is pure noise, and 0 is the finished video.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..base.types import Mask, Size
from ..errors import KineMaskError


class Levels(NamedTuple):
    start: float  # the paper's t_weak
    release: float  # the paper's t_strong
    ceiling: float = 1.0  # a step that starts above this level is held, even if it ends far below the release


FLOW_LEVELS = Levels(0.9792, 0.9486)  # the authors' steps 3 and 7 of 50 on Wan 14B, at shift 3
DIFFUSION_LEVELS = Levels(0.9594, 0.8954)  # the authors' steps 4 and 9 of 50 on CogVideoX
# ComfyUI-Wan-TimeToMove's lightx2v example holds the first 3 of 6 steps, at shift 8. This release gives those steps,
# and the first half of any 4, 6 or 8 steps at shift 5 or 8. Its last held step starts at 0.94, above the ceiling.
DISTILLED_LEVELS = Levels(1.0, 0.86, 0.92)
DISTILLED_STEPS = 9  # distilled models take up to 8 steps, and the others 20 or more
FINISHED = 0.01  # a run that ends above this level leaves the rest to another sampler


@dataclass(frozen=True)
class LevelOverrides:
    """The levels that a user asked for. One that is None follows the schedule."""

    start: float | None = None
    release: float | None = None

    def __post_init__(self) -> None:
        for name, level in (("start", self.start), ("release", self.release)):
            if level is not None and not 0 <= level <= 1:
                raise KineMaskError(f"The {name} level runs from 1 (noise) to 0, not {level:g}.")
        if self.start is not None and self.release is not None and self.release > self.start:
            raise KineMaskError(
                f"The release level ({self.release:g}) is above the start level ({self.start:g}). Levels fall from "
                "1 (noise) to 0, so the release has the lower one."
            )

    def levels(self, steps: int, flow: bool) -> Levels:
        """For a whole schedule of this many steps, on a flow model (Wan) or a diffusion model (CogVideoX)."""
        usual = DIFFUSION_LEVELS if not flow else DISTILLED_LEVELS if steps <= DISTILLED_STEPS else FLOW_LEVELS
        start = max(usual.start, self.release or 0) if self.start is None else self.start
        return (
            Levels(start, min(usual.release, start), usual.ceiling)
            if self.release is None
            else Levels(start, self.release)
        )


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


def guided_steps(schedule: Tensor, levels: Levels, begins: bool = True) -> range:
    """The steps of one run that are held, from its levels before each step and after the last.

    Steps before the range are skipped. Both of its ends are the step boundaries nearest to the two levels, so the runs
    of a split schedule agree without seeing each other. `begins` is false for a run that continues another.
    """
    middles = (schedule[:-1] + schedule[1:]) / 2
    first = int((middles > levels.start).sum())
    end = int(((middles > levels.release) | (schedule[:-1] > levels.ceiling)).sum())
    if schedule[-1] < FINISHED:
        first = min(first, len(middles) - 1)
    # The first step that the model takes is always held, or a coarse schedule could miss the guide altogether.
    return range(first, max(end, min(first + 1, len(middles))) if begins or first else end)


def causal_groups(frames: int, latent_frames: int) -> list[int]:
    """The first frame of each latent frame, then the frame count. Latent frame 0 holds frame 0 alone."""
    return [0, *range(1, frames + 1, (frames - 1) // (latent_frames - 1))]


def grouped_masks(masks: Mask, groups: list[int]) -> Mask:
    """One mask a latent frame: the union of its frames' masks, so that a fast object is held along its whole blur."""
    return np.stack([masks[first:end].any(axis=0) for first, end in pairwise(groups)])


@dataclass(frozen=True, eq=False)
class Hold:
    """Replaces a model's estimate of the clean latents with the guide, where its objects are.

    The authors overwrite the noisy latents after each step. That is the same under Euler and DDIM, but a solver with a
    corrector rebuilds its latents from earlier estimates, and would undo it.
    """

    clean: Tensor  # the guide's latents
    masks: Tensor  # where it is held

    @classmethod
    def of(cls, clean: Tensor, grouped: Mask) -> "Hold":
        """A latent is held if any of its pixels is, so no small object is lost."""
        height, width = clean.shape[3:]
        rows = grouped.reshape(len(grouped), height, -1, grouped.shape[2]).any(axis=2)
        cells = rows.reshape(len(grouped), height, width, -1).any(axis=3)
        return cls(clean.float(), torch.from_numpy(cells).to(clean.device))

    def __call__(self, estimate: Tensor) -> Tensor:
        return torch.where(self.masks, self.clean, estimate)
