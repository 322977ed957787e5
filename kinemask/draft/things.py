"""An object in the picture, and where it stands. The camera is taken to look down at 30 degrees, from afar."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrows import FULL_SCALE
from ..picture import Mask, bounds

PITCH = math.radians(30)  # as in the paper's training videos
SLIDE = 2.0  # an object that meets nothing slides this many arrow lengths


@dataclass(frozen=True, eq=False)
class Thing:
    """Lengths are in pixels."""

    mask: Mask
    velocity: NDArray[np.float64] = field(default_factory=lambda: np.zeros(3))  # up, right, towards the camera

    @cached_property
    def box(self) -> tuple[int, int, int, int]:
        return bounds(self.mask)

    def around(self, margin: int) -> tuple[int, int, int, int]:
        left, top, right, bottom = self.box
        height, width = self.mask.shape
        return max(0, left - margin), max(0, top - margin), min(width, right + margin), min(height, bottom + margin)

    @cached_property
    def area(self) -> int:
        return int(np.count_nonzero(self.mask))

    @property
    def height(self) -> int:
        return self.box[3] - self.box[1]

    @cached_property
    def _span(self) -> tuple[int, int]:
        """Its lower part's left and right. Leaves and lampshades reach further, but they are not what collides."""
        left, _, right, _ = bounds(self.mask[self.box[3] - math.ceil(0.45 * self.height) : self.box[3]])
        return left, right

    @property
    def radius(self) -> float:
        return (self._span[1] - self._span[0]) / 2

    @cached_property
    def foot(self) -> NDArray[np.float64]:
        """The middle of its base on screen. Its lowest pixel is the base's near edge."""
        return np.array([sum(self._span) / 2, self.box[3] - min(self.radius * math.sin(PITCH), self.height / 4)])

    @property
    def slide(self) -> NDArray[np.float64]:
        """How far it goes on screen if nothing is in its way."""
        return np.asarray(self.velocity[1:] * FULL_SCALE * self.mask.shape[1] * SLIDE)


def crop(array: NDArray[Any], box: tuple[int, int, int, int]) -> NDArray[Any]:
    return array[box[1] : box[3], box[0] : box[2]]


def on_floor(screen: NDArray[np.float64]) -> NDArray[np.float64]:
    """Screen (right, down) to floor (right, away)."""
    return screen * np.array([1, -1 / math.sin(PITCH)])


def on_screen(world: NDArray[np.float64]) -> NDArray[np.float64]:
    """World (right, away, up) to screen (right, down)."""
    return world @ np.array([[1, 0], [0, -math.sin(PITCH)], [0, -math.cos(PITCH)]])
