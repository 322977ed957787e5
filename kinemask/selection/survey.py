"""Asks SAM2 about a whole picture, always at the middle of the widest patch that no answer has yet explained."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

from ..base.types import Array, Point
from .candidates import Candidate
from .grouping import instances
from .rows import rest_of_rows

if TYPE_CHECKING:
    from .views import View

GRID = 128  # cells along each side of the picture, on which prompts are placed
NARROWEST_PATCH = 1.4  # cells from its middle to its edge: a narrower patch holds no object
ASKED_CELLS, UNANSWERED_CELLS = (
    2.5,
    8,
)  # a prompt explains cells this near, and if it finds nothing, those of its colour
CLIMB_CELLS = 3  # how far a prompt moves from the most promising cell, towards the middle of its patch
SMOOTH_SLOPE = 10  # levels of 255 from one cell to the next: a gentler change is shading, and no object's edge
DETAIL_CELLS, PLAIN_INTEREST = 11, 0.25  # edges are averaged over this width, and a cell with none is worth this share
BACKDROP_AREA, BACKDROP_REACH = 0.25, 28  # a mask over this share of the picture explains only cells this near
SPOT_CONTRAST = 35  # levels of 255: nor does it explain a cell that differs by more from its surroundings
REPEAT = 0.85  # the IoU above which a rough answer repeats one that is known
# Work is counted in rough prompts, of which about 300 take as long as an embedding: the most for a picture, the most
# for one mask, and the cost of a prompt at full resolution.
BUDGET, PART_BUDGET, FULL_COST = 280, 40, 4
# SAM2's confidence and stability, from 0 to 1: a rough answer above the first pair is asked again at full
# resolution, and an answer above the second explains what it covers.
PROMISING, SURE = (0.5, 0.72), (0.6, 0.85)


def survey(view: "View", within: Candidate | None = None, check: Callable[[], None] = lambda: None) -> list[Candidate]:
    """The masks that SAM2 offered over the picture, or `within` one mask. Only those of backdrops may be rough."""
    coverage = _Coverage(view.picture, within)
    found: list[Candidate] = []
    spent = 0
    while spent < (PART_BUDGET if within else BUDGET) and (point := coverage.next_point()):
        check()
        offered, spent = view.candidates([point], rough=True), spent + 1
        if any(_passes(each, PROMISING) and each.area < BACKDROP_AREA and _is_new(each, found) for each in offered):
            offered, spent = view.candidates([point]), spent + FULL_COST
        found += [each for each in offered if not each.is_rough or each.area >= BACKDROP_AREA]
        # The smallest is taken, so that the other members of a group are still asked about.
        sure = [each for each in offered if _passes(each, SURE) and each.holds(point)]
        coverage.explain(point, min(sure, key=lambda each: each.area, default=None))
    return found if within else [*found, *rest_of_rows(view, instances(found), check)]


class _Coverage:
    """Which cells of the picture are still unknown."""

    def __init__(self, picture: Image.Image, within: Candidate | None) -> None:
        self._unknown = within.mask((GRID, GRID)) if within else np.ones((GRID, GRID), bool)
        small = picture.resize((GRID, GRID), Image.Resampling.BOX)
        wide = small.reduce(4).filter(ImageFilter.MedianFilter(7)).resize(small.size, Image.Resampling.BILINEAR)
        self._colours = np.asarray(small, np.int16)
        stands_out = np.abs(self._colours - np.asarray(wide)).max(axis=2) > SPOT_CONTRAST
        self._spots = ndimage.binary_opening(stands_out, np.ones((2, 2), bool))
        slopes = ndimage.morphological_gradient(self._colours, (2, 2, 1)).max(axis=2)
        self._smooth = slopes < SMOOTH_SLOPE
        detail = ndimage.uniform_filter(slopes.astype(float), DETAIL_CELLS)
        self._interest = (PLAIN_INTEREST + (detail / (np.percentile(detail, 95) + 1)).clip(0, 1)) * (1 + self._spots)

    def next_point(self) -> Point | None:
        """The middle of a wide unknown patch, preferring one near edges. None once no patch could hold an object."""
        depths = np.asarray(ndimage.distance_transform_edt(np.pad(self._unknown, 1)))[1:-1, 1:-1]
        worth = np.sqrt(depths) * self._interest * ((depths > NARROWEST_PATCH) | self._spots)
        if not worth.any():
            return None
        # It climbs from the best cell to the middle of its patch, since a prompt on an edge is ambiguous.
        near = _distances(divmod(int(worth.argmax()), GRID)) < CLIMB_CELLS
        row, column = divmod(int((depths * near * (1 + self._spots)).argmax()), GRID)
        return (column + 0.5) / GRID, (row + 0.5) / GRID

    def explain(self, point: Point, answer: Candidate | None) -> None:
        cell = int(point[1] * GRID), int(point[0] * GRID)
        distances = _distances(cell)
        alike = np.abs(self._colours - self._colours[cell]).max(axis=2) < SPOT_CONTRAST
        patches, _ = ndimage.label(alike & self._smooth)
        known = (patches == patches[cell]) & (patches > 0) & (distances < BACKDROP_REACH)
        if answer is None:
            known |= alike & (distances < UNANSWERED_CELLS)
        elif answer.area < BACKDROP_AREA:
            known = ndimage.binary_dilation(answer.mask((GRID, GRID)))
        else:  # SAM2's mask of a table or a wall often runs over the things in front of it
            known |= answer.mask((GRID, GRID)) & ~self._spots & (distances < BACKDROP_REACH)
        is_thing = answer is not None and answer.area < BACKDROP_AREA
        self._unknown &= ~known & (distances > (0 if is_thing else ASKED_CELLS))


def _distances(cell: tuple[int, int]) -> Array:
    rows, columns = np.ogrid[:GRID, :GRID]
    return np.asarray(np.hypot(rows - cell[0], columns - cell[1]))


def _is_new(rough: Candidate, found: list[Candidate]) -> bool:
    alike = (each for each in found if REPEAT < each.area / max(rough.area, 1e-9) < 1 / REPEAT and _passes(each, SURE))
    return all((each.cells & rough.cells).sum() < REPEAT * (each.cells | rough.cells).sum() for each in alike)


def _passes(candidate: Candidate, least: tuple[float, float]) -> bool:
    return candidate.confidence > least[0] and candidate.stability > least[1]
