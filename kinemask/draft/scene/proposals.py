"""Turns SAM2's masks of a picture into proposals for objects, beside those that are certain."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from ...base.types import Mask, Size
from ...picture import bounds
from ...selection import CELLS, Candidate, instances, may_be_instance
from .objects import Proposal
from .silhouettes import Silhouette

HELD = 0.7  # of a certain object lies inside a mask that holds it
TWIN, TWIN_STABILITY = 0.85, 0.8  # the least IoU of two outlines laid over each other, and SAM2's least stability
SURE_CONFIDENCE = 0.6  # SAM2's own, of a mask that shows an object with its content
LEAST_CONTENT = 0.25  # of the object's area
ABOVE = 0.9  # of a content lies above the object's middle
EXPLAINED = 0.3  # if other things cover more of it, it is a stack of those


def proposals_among(regions: Sequence[Candidate], certain: Sequence[Mask], size: Size) -> list[Proposal]:
    """A mask that holds a certain object is left out. It is that object, or a group that would hide its neighbours."""
    cells = [_cells(mask) for mask in certain]
    apart = [region for region in regions if not any(_holds(region, each) for each in cells)]
    masks = [(each.mask(size), each.confidence) for each in _with_twins(instances(apart), apart, cells)]
    return [Proposal(Silhouette(mask), confidence) for mask, confidence in masks if mask.any()]


def _with_twins(found: list[Candidate], regions: Sequence[Candidate], certain: Sequence[Mask]) -> list[Candidate]:
    """Things that together have a certain object's outline are the parts of another one like it."""
    for region in sorted(regions, key=lambda each: -each.stability):
        if region.stability > TWIN_STABILITY and any(_is_twin(region, cells) for cells in certain):
            parts = [each for each in found if _holds(region, each.cells)]
            if len(parts) > 1:
                whole = replace(region, confidence=min(each.confidence for each in parts))
                found = [*(each for each in found if each not in parts), whole]
    return found


def _is_twin(region: Candidate, cells: Mask) -> bool:
    if region.is_rough or not TWIN < cells.mean() / max(region.area, 1e-9) < 1 / TWIN:
        return False
    down, right = np.argwhere(region.cells).mean(axis=0) - np.argwhere(cells).mean(axis=0)
    moved = np.roll(cells, (round(down), round(right)), (0, 1))
    return bool((moved & region.cells).sum() > TWIN * (moved | region.cells).sum())


def with_content(mask: Mask, regions: Sequence[Candidate], others: Sequence[Mask]) -> Mask:
    """With what SAM2 sees only as a part of this object, such as flowers in a vase, and would be left hanging."""
    cells, (_, top, _, bottom) = _cells(mask), bounds(mask)
    wholes = [each for each in regions if each.confidence > SURE_CONFIDENCE and _holds(each, cells)]
    for whole in sorted(filter(may_be_instance, wholes), key=lambda each: -each.area):
        rest = whole.mask((mask.shape[1], mask.shape[0])) & ~mask
        is_content = rest.sum() > LEAST_CONTENT * mask.sum() and rest[: (top + bottom) // 2].sum() > ABOVE * rest.sum()
        if is_content and sum(other[rest].mean() for other in others) < EXPLAINED:
            return mask | rest
    return mask


def _cells(mask: Mask) -> Mask:
    return np.asarray(Image.fromarray(mask).resize((CELLS, CELLS)))


def _holds(region: Candidate, cells: Mask) -> bool:
    return bool(cells.any() and region.cells[cells].mean() > HELD)
