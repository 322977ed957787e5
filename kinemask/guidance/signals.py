"""The control videos that a ControlNet may have been trained on, each (3, T, H, W)."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ..base.types import Signal, Size
from ..errors import KineMaskError
from ..push import Push
from .velocity import velocity_mask

POINT_FORCE_SIGMA = 20 / 720  # of the width
GOAL_FORCE_SIGMA = 20 / 832
MASSES = 1.0, 4.0  # the lightest and the heaviest that Goal Force was trained on
MASS_SIGMAS = 5 / 832, 40 / 832


def point_force(push: Push, frames: int) -> Signal:
    """Force Prompting's blob, in all three channels."""
    return np.stack([_moving_blob(push, frames, POINT_FORCE_SIGMA, "A point-force ControlNet")] * 3)


def goal_force(
    push: Push,
    frames: int,
    goal: bool = False,
    masses: Sequence[float] = (),
    others: Sequence[NDArray[np.float64]] = (),
) -> Signal:
    """The blob as a push in channel 0, or as a goal in channel 1. Channel 2 holds a still blob for each mass.

    The first mass is the arrow's object's. The rest belong to the objects at the points `others`.
    """
    video = np.zeros((3, frames, *push.masks.shape[1:]), np.float32)
    video[int(goal)] = _moving_blob(push, frames, GOAL_FORCE_SIGMA, "Goal Force")
    points = [push.points[0], *others]
    if (masses or len(others)) and len(masses) != len(points):
        raise KineMaskError(
            f"There are {len(masses)} masses for the arrow's object and {len(others)} other(s). Give one mass for "
            "the arrow's object, then one for each mask of the other objects."
        )
    still = np.zeros(video.shape[2:], np.float32)
    for mass, point in zip(masses, points, strict=False):
        if not MASSES[0] <= mass <= MASSES[1]:
            raise KineMaskError(f"Goal Force knows masses from {MASSES[0]:g} to {MASSES[1]:g}, not {mass:g}.")
        still += _blobs(point[None], float(np.interp(mass, MASSES, MASS_SIGMAS)), push.picture.size)[0]
    video[2] = still.clip(0, 1)
    return video


def _moving_blob(push: Push, frames: int, sigma: float, reader: str) -> Signal:
    """(T, H, W): a blob that moves steadily from the tail, by an eighth to a half of the width."""
    push.check_undelayed()
    if len(push.masks) != 1 or push.velocities[0, 0]:
        raise KineMaskError(f"{reader} takes exactly one arrow, without lift.")
    along_floor = push.velocities[0, 1:]
    force = np.linalg.norm(along_floor)
    travel = along_floor / force * push.picture.width * (1 / 8 + 3 / 8 * force)
    return _blobs(push.points[0] + np.linspace(0, 1, frames)[:, None] * travel, sigma, push.picture.size)


def _blobs(centres: NDArray[np.float64], sigma: float, size: Size) -> Signal:
    """(K, H, W): a Gaussian of peak 1 at each centre. Sigma is a share of the width."""
    across, down = (
        np.exp(-((np.arange(side) - centres[:, [axis]]) ** 2) / (2 * (sigma * size[0]) ** 2)).astype(np.float32)
        for axis, side in enumerate(size)
    )
    return np.asarray(down[:, :, None] * across[:, None, :])


CONTROL_SIGNALS: dict[str, Callable[[Push, int], Signal]] = {"velocity-mask": velocity_mask, "point-force": point_force}
