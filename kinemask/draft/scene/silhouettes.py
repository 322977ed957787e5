"""An object's mask, and the measurements that are taken from it. Lengths are in pixels."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from ...base.types import Array, Mask, PixelBox
from ...picture import bounds
from ...selection import convexity
from .geometry import convex_hull, crop, dilate, polygon_mask

BORDER_MARGIN = 2  # pixels: SAM2's mask of an object that leaves the picture can stop this short of the border
# An object's base is its lowest rows: at most these shares of its height and of its width.
BASE_OF_HEIGHT, BASE_OF_WIDTH = 0.5, 0.6
FOOT = 0.25  # of its height: the part of its underside that may touch what it stands on
SMALLEST_CIRCLE = 8  # pixels across: any smaller blob would fit a circle
CIRCLE_ASPECT = 0.85, 1.15  # width over height, which leaves room for perspective
CIRCLE_PERCENTILE = 80  # of the outline must lie on the circle, since the rest may merge with its shadow
CIRCLE_ERROR = 0.3, 0.0125  # how far it may stray: pixels for the grid, plus a share of its width
OVAL_ERROR = 0.06  # an oval's area is within this share of that of the ellipse in its box
TOUCH_GAP = 4  # pixels that SAM2 may leave between the masks of objects that touch


@dataclass(frozen=True, eq=False)
class Silhouette:
    mask: Mask

    @cached_property
    def box(self) -> PixelBox:
        return bounds(self.mask)

    def around(self, margin: float) -> PixelBox:
        """Its box with a margin, clipped to the picture."""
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
    def truncated(self) -> tuple[bool, bool, bool, bool]:
        """Whether it runs out of the picture on the left, top, right and bottom."""
        (left, top, right, bottom), (height, width) = self.box, self.mask.shape
        return (
            left <= BORDER_MARGIN,
            top <= BORDER_MARGIN,
            right >= width - BORDER_MARGIN,
            bottom >= height - BORDER_MARGIN,
        )

    @cached_property
    def rows(self) -> Array:
        """(height, 2): where each row begins and ends. Empty rows are interpolated."""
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
    def base(self) -> Array:
        """(K, 2): the low part of its underside."""
        return np.asarray(self.underside[self.underside[:, 1] >= self.box[3] - FOOT * self.height])

    @cached_property
    def span(self) -> tuple[float, float]:
        """The left and right of its base. Leaves and handles may reach further, but it does not stand on them."""
        lower = self.rows[-math.ceil(min(BASE_OF_HEIGHT * self.height, BASE_OF_WIDTH * self.width)) :]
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
        return convex_hull(
            np.vstack([np.hstack([self.rows[:, [end]], rows + edge]) for end in (0, 1) for edge in (0, 1)])
        )

    @cached_property
    def filled_hull(self) -> Mask:
        """Its convex hull, within its box."""
        return polygon_mask(self.hull - self.box[:2], (self.height, self.width))

    @cached_property
    def raggedness(self) -> tuple[float, float]:
        """Of its upper and its lower half: the outline's length over the convex hull's, which leaves raise."""
        upper, lower = (convexity(half)[1] for half in np.array_split(crop(self.mask, self.box), 2))
        return upper, lower

    @cached_property
    def is_round(self) -> bool:
        part = np.pad(crop(self.mask, self.box), 1)
        *_, error = fit_circle(np.argwhere(part & ~ndimage.binary_erosion(part)).astype(float))
        fits = error < CIRCLE_ERROR[0] + CIRCLE_ERROR[1] * self.width
        return bool(
            fits and self.width >= SMALLEST_CIRCLE and CIRCLE_ASPECT[0] < self.width / self.height < CIRCLE_ASPECT[1]
        )

    @property
    def is_oval(self) -> bool:
        return abs(self.area / (math.pi / 4 * self.width * self.height) - 1) < OVAL_ERROR

    def distance(self, other: "Silhouette") -> float:
        """Between the middles of their boxes."""
        return float(np.linalg.norm(np.subtract(self.box, other.box).reshape(2, 2).mean(axis=0)))

    def touches(self, other: "Silhouette", reach: int = TOUCH_GAP) -> bool:
        box = self.around(reach + 1)
        near = crop(other.mask, box)
        return bool(near.any() and (dilate(crop(self.mask, box), reach) & near).any())


def fit_circle(points: Array) -> tuple[Array, float, float]:
    """The centre and radius of the circle through these (K, 2) points, and how far most of them stray from it."""
    terms = np.column_stack([2 * points, np.ones(len(points))])
    centre = np.linalg.lstsq(terms, np.square(points).sum(axis=1), rcond=None)[0][:2]
    radii = np.linalg.norm(points - centre, axis=1)
    radius = float(np.median(radii))
    return centre, radius, float(np.percentile(np.abs(radii - radius), CIRCLE_PERCENTILE))
