"""SAM2's answers, and which of them is the whole object."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from scipy.spatial import ConvexHull

from ..base.types import Box, Mask, Point, Size
from ..picture import bounds

SPECK = 0.02  # islands and holes under this share of an object's area are noise
CRISPNESS_POWER = 8  # a mask that is a tenth less crisp must be over twice as large to win
CELLS = 256  # masks are compared with each other on a square of this side, which is SAM2's own resolution
WHOLE: Box = 0, 0, 1, 1


@dataclass(frozen=True, eq=False)
class Candidate:
    """One of SAM2's three answers to a prompt."""

    logits: NDArray[np.float32]  # a square over the window, positive inside
    confidence: float  # SAM2's own estimate of its IoU
    window: Box = WHOLE  # the part of the picture that SAM2 saw, from 0 to 1

    @cached_property
    def area(self) -> float:
        """As a share of the picture."""
        left, top, right, bottom = self.window
        return float(np.mean(self.logits > 0)) * (right - left) * (bottom - top)

    @cached_property
    def stability(self) -> float:
        """SAM2's stability score, which is near 1 when the outline hardly depends on the threshold."""
        return int(np.sum(self.logits > 1)) / max(1, int(np.sum(self.logits > -1)))

    @cached_property
    def unity(self) -> float:
        """The share of it that lies in its largest piece."""
        sizes = np.bincount(ndimage.label(self.logits > 0)[0].ravel())[1:]
        return float(sizes.max() / sizes.sum()) if len(sizes) else 0.0

    @cached_property
    def sides(self) -> NDArray[np.float64]:
        """Its share of the window's left, top, right and bottom. The outermost logits are weak, and skipped."""
        return np.asarray(
            np.mean(np.stack([self.logits[:, 1], self.logits[1], self.logits[:, -2], self.logits[-2]]) > 0, axis=1)
        )

    @property
    def border(self) -> float:
        return float(self.sides.mean())

    @property
    def is_cropped(self) -> bool:
        """Whether it reaches a side of its window that is not a side of the picture."""
        return bool(self.sides[np.not_equal(self.window, WHOLE)].any())

    @cached_property
    def fullness(self) -> float:
        """The share of its rows, from end to end, that it fills."""
        inside = self.logits > 0
        spans = np.maximum.accumulate(inside, axis=1) & np.maximum.accumulate(inside[:, ::-1], axis=1)[:, ::-1]
        return int(inside.sum()) / max(1, int(spans.sum()))

    @property
    def is_rough(self) -> bool:
        return len(self.logits) < CELLS

    @cached_property
    def cells(self) -> Mask:
        return self.mask((CELLS, CELLS)) if self.is_rough or self.window != WHOLE else self.logits > 0

    @cached_property
    def convexity(self) -> tuple[float, float]:
        return convexity(self.logits > 0)

    @cached_property
    def wholeness(self) -> float:
        """Prefers the largest mask that is crisp, in one piece, and clear of the picture's border.

        SAM2's own confidence prefers a label or a lid. Size alone prefers a smear over several objects, which
        is soft, has gaps or falls into pieces, or else the backdrop, which runs out of the picture.
        """
        return self.area * self.fullness * (self.stability * self.unity * (1 - self.border)) ** CRISPNESS_POWER

    @cached_property
    def field(self) -> Image.Image:
        """The logits without specks, as an image that can be resampled to any size before the threshold."""
        inside = self.logits > 0
        least = SPECK * inside.sum()
        noise = _specks(inside, least) | _specks(~inside, least / 4)
        return Image.fromarray(np.where(noise, np.where(inside, -1, 1), self.logits).astype(np.float32))

    def mask(self, size: Size) -> Mask:
        """Over the whole picture, at this size."""
        left, top, right, bottom = np.rint(np.multiply(self.window, np.tile(size, 2))).astype(int)
        mask = self._window_mask((right - left, bottom - top))
        return mask if self.window == WHOLE else np.pad(mask, ((top, size[1] - bottom), (left, size[0] - right)))

    def _window_mask(self, size: Size) -> Mask:
        """Resamples only the box around the object, since resampling all of a large photo is slow."""
        mask, inside = np.zeros(size[::-1], bool), np.asarray(self.field) > 0
        if inside.any():
            scale = np.tile(np.divide(size, self.field.size), 2)
            box = (np.add(bounds(inside), (-1, -1, 1, 1)) * scale + (0, 0, 1, 1)).clip(0, np.tile(size, 2)).astype(int)
            left, top, right, bottom = box
            cells = tuple((box / scale).clip(0, np.tile(self.field.size, 2)))
            part = self.field.resize((right - left, bottom - top), Image.Resampling.BILINEAR, cells)
            mask[top:bottom, left:right] = np.asarray(part) > 0
        return mask

    def holds(self, point: Point) -> bool:
        place = within(self.window, point)[::-1]
        row, column = (min(int(at * side), side - 1) for at, side in zip(place, self.logits.shape, strict=True))
        return bool(self.logits[row, column] > 0)


def convexity(mask: Mask) -> tuple[float, float]:
    """The share of its convex hull that a mask fills, and its outline's length over the hull's, which leaves raise."""
    rim = np.argwhere(mask & ~ndimage.binary_erosion(mask))
    if not len(rim):
        return 1.0, 1.0
    hull = ConvexHull((rim[:, None] + [(0, 0), (0, 1), (1, 0), (1, 1)]).reshape(-1, 2))
    return float(mask.sum() / hull.volume), float(len(rim) / hull.area)


def _specks(mask: Mask, least: float) -> Mask:
    labels, _ = ndimage.label(mask)
    return np.asarray(mask & (np.bincount(labels.ravel()) < least)[labels])


def ranked(candidates: Iterable[Candidate], include: Sequence[Point], exclude: Sequence[Point]) -> list[Candidate]:
    """Sorted by how many of the points each agrees with, and then by wholeness."""

    def rank(candidate: Candidate) -> tuple[int, float]:
        # A lone tail may sit in a ring's hole or on glass, so only points added on purpose must be obeyed.
        obeyed = sum(map(candidate.holds, include)) - sum(map(candidate.holds, exclude))
        return obeyed if len(include) + len(exclude) > 1 else 0, candidate.wholeness

    return sorted(candidates, key=rank, reverse=True)


def within(window: Box, point: Point) -> Point:
    """A point of the picture, from 0 to 1 across a window of it."""
    return (point[0] - window[0]) / (window[2] - window[0]), (point[1] - window[1]) / (window[3] - window[1])
