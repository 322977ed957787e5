"""Tells a part that SAM2 is sure of, such as a doll's face or a stool's seat, from a thing that rests on another."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage

from ..base.types import Mask
from .candidates import CELLS, Candidate
from .grouping import INSIDE, has_object_shape

if TYPE_CHECKING:
    from .views import View

LARGER, HINT_STABILITY = 2.0, 0.55  # a mask that is this many times the part's area, and this crisp, hints at a whole
SURE_CONFIDENCE, LEAST_STABILITY = 0.55, 0.88  # SAM2's own scores of a whole
ALONE_CONFIDENCE, ALONE_SHARE = 0.8, 0.6  # a mask this sure, of this share of the rest, shows the rest to be a thing
RIM_CELLS, ENCLOSED = 3, 0.9  # a print has this share of the cells around it inside its object
SOLID = 0.88  # of its convex hull is filled by an object with a print, and not by a tower of blocks


def whole_of(view: "View", offered: Sequence[Candidate]) -> list[Candidate]:
    """The object of which the first mask is only a part, if SAM2 shows one when it is asked about the rest."""
    part, *others = offered
    hints = [each for each in others if each.stability > HINT_STABILITY and _extends(each, part)]
    if not hints:
        return []
    rest = max(hints, key=lambda each: each.area).cells & ~part.cells
    row, column = np.unravel_index(ndimage.distance_transform_edt(np.pad(rest, 1))[1:-1, 1:-1].argmax(), rest.shape)
    answers = view.candidates([((int(column) + 0.5) / CELLS, (int(row) + 0.5) / CELLS)])
    apart = (each for each in answers if each.confidence > ALONE_CONFIDENCE and not _extends(each, part))
    if any(each.cells[rest].mean() > ALONE_SHARE for each in apart):
        return []
    wholes = (each for each in answers if each.stability > LEAST_STABILITY and _extends(each, part))
    # What lies within a mask that SAM2 is sure of is food on a plate. Within a doubtful one, it is a print.
    return [each for each in wholes if (each.confidence > SURE_CONFIDENCE) != _lies_within(part.cells, each)]


def _extends(whole: Candidate, part: Candidate) -> bool:
    is_larger = whole.area > LARGER * part.area > 0
    return is_larger and has_object_shape(whole) and bool(whole.cells[part.cells].mean() > INSIDE)


def _lies_within(part: Mask, whole: Candidate) -> bool:
    rim = ndimage.binary_dilation(part, iterations=RIM_CELLS) & ~part
    return whole.convexity[0] > SOLID and bool(whole.cells[rim].mean() > ENCLOSED)
