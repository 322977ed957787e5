"""An object's outline in the picture, and what that says of its shape. Lengths are in pixels."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import ConvexHull

from ..physics import Array
from ..picture import Mask, bounds

Box = tuple[int, int, int, int]  # left, top, right, bottom


@dataclass(frozen=True, eq=False)
class Thing:
    mask: Mask

    @cached_property
    def box(self) -> Box:
        return bounds(self.mask)

    def around(self, margin: float) -> Box:
        (left, top, right, bottom), (height, width), reach = self.box, self.mask.shape, math.ceil(margin)
        return max(0, left - reach), max(0, top - reach), min(width, right + reach), min(height, bottom + reach)

    @cached_property
    def area(self) -> int:
        return int(np.count_nonzero(self.mask))

    @property
    def width(self) -> int:
        return self.box[2] - self.box[0]

    @property
    def height(self) -> int:
        return self.box[3] - self.box[1]

    @cached_property
    def cut(self) -> tuple[bool, bool, bool, bool]:
        """Whether it runs out of the picture on the left, top, right and bottom."""
        (left, top, right, bottom), (height, width) = self.box, self.mask.shape
        return left <= 2, top <= 2, right >= width - 2, bottom >= height - 2

    @cached_property
    def rows(self) -> Array:
        """(height, 2): where each row begins and ends. Rows in a gap take after their neighbours."""
        part = crop(self.mask, self.box)
        filled = np.flatnonzero(part.any(axis=1))
        ends = part.argmax(axis=1), self.width - part[:, ::-1].argmax(axis=1)
        return np.column_stack([np.interp(np.arange(self.height), filled, end[filled]) for end in ends]) + self.box[0]

    @cached_property
    def underside(self) -> Array:
        """(K, 2): the lowest point of each column."""
        part = crop(self.mask, self.box)
        columns = np.flatnonzero(part.any(axis=0))
        return np.column_stack([columns + self.box[0] + 0.5, self.box[3] - part[::-1].argmax(axis=0)[columns]])

    @cached_property
    def span(self) -> tuple[float, float]:
        """Its lower part's left and right. Leaves and handles reach further, but they are not what it stands on."""
        lower = self.rows[-math.ceil(min(0.5 * self.height, 0.6 * self.width)) :]
        return float(np.percentile(lower[:, 0], 25)), float(np.percentile(lower[:, 1], 75))

    @property
    def radius(self) -> float:
        return max(0.5, (self.span[1] - self.span[0]) / 2)

    @property
    def middle(self) -> float:
        return sum(self.span) / 2

    @cached_property
    def hull(self) -> Array:
        rows = np.arange(self.box[1], self.box[3])[:, None]
        return hull(np.vstack([np.hstack([self.rows[:, [end]], rows + edge]) for end in (0, 1) for edge in (0, 1)]))

    @cached_property
    def is_round(self) -> bool:
        """Nearly all of its outline is on one circle. The rest may be lost in its shadow."""
        part = np.pad(crop(self.mask, self.box), 1)
        rim = np.argwhere(part & ~ndimage.binary_erosion(part)).astype(float)
        fit = np.linalg.lstsq(np.column_stack([2 * rim, np.ones(len(rim))]), np.square(rim).sum(axis=1), rcond=None)[0]
        radii = np.linalg.norm(rim - fit[:2], axis=1)
        astray = np.percentile(np.abs(radii - np.median(radii)), 80)
        return bool(self.width >= 8 and 0.85 < self.width / self.height < 1.15 and astray < 0.3 + 0.0125 * self.width)

    def touches(self, other: "Thing", reach: int = 4) -> bool:
        box = self.around(reach + 1)
        near = crop(other.mask, box)
        return bool(near.any() and (grown(crop(self.mask, box), reach) & near).any())


def crop(array: NDArray[Any], box: Box) -> NDArray[Any]:
    return array[box[1] : box[3], box[0] : box[2]]


def grown(mask: Mask, reach: int) -> Mask:
    return np.asarray(ndimage.maximum_filter(mask, 2 * reach + 1))


def hull(points: Array) -> Array:
    """The corners of the convex hull of (K, 2) points, in order."""
    return np.asarray(points[ConvexHull(points, qhull_options="QJ").vertices], float)


def polygon_mask(corners: Array, shape: tuple[int, ...]) -> Mask:
    canvas = Image.new("1", (shape[1], shape[0]))
    ImageDraw.Draw(canvas).polygon((corners.clip(-1e4, 1e4) - 0.5).ravel().tolist(), 1)
    return np.asarray(canvas)
