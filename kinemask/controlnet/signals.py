"""The control videos that a ControlNet may have been trained on, each (3, T, H, W)."""

from collections.abc import Callable

import numpy as np

from ..errors import KineMaskError
from ..push import Push
from ..velocity import Field, velocity_mask

BLOB_RADIUS = 20 / 720  # of the width


def point_force(push: Push, frames: int) -> Field:
    """Force Prompting's blob. It leaves the tail at an even pace, for an eighth to a half of the width."""
    if len(push.masks) != 1 or push.velocities[0, 0]:
        raise KineMaskError("A point-force ControlNet takes exactly one arrow, without lift.")
    width, height = push.picture.size
    along_floor = push.velocities[0, 1:]
    force = np.linalg.norm(along_floor)
    travel = along_floor / force * width * (1 / 8 + 3 / 8 * force)
    centres = push.points[0] + np.linspace(0, 1, frames)[:, None] * travel
    across, down = (
        np.exp(-((np.arange(side) - centres[:, [axis]]) ** 2) / (2 * (BLOB_RADIUS * width) ** 2)).astype(np.float32)
        for axis, side in enumerate((width, height))
    )
    return np.stack([down[:, :, None] * across[:, None, :]] * 3)


DRAWERS: dict[str, Callable[[Push, int], Field]] = {"velocity-mask": velocity_mask, "point-force": point_force}
