"""Finds what the objects stand on."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from ...base.types import Mask
from ...selection import CRISPNESS_POWER, Candidate, View
from .geometry import crop, dilate
from .records import Surface
from .silhouettes import Silhouette

PROMPT_GAP = 6, 0.08  # how far from an object SAM2 is prompted: pixels, plus a share of its radius to miss its shadow
PROMPT_RISE = 0.2, 0.3  # the prompts beside it are above its base by the lesser share, of its radius or its height
LEAST_STABILITY = 0.6  # of a mask that may be the surface. SAM2's scores run from 0 to 1.
OBJECT_SHARE = 0.3  # a surface is larger than this share of the object's area, and covers less than this of it
RIM_PIXELS = 3, 10  # the band around the object's base that a surface must cover
RIM_RISE = 0.5  # of its radius: how far up from its base that band goes
RIM_SHARE, LEAST_RIM = 0.6, 0.4  # a surface covers this share of what the best mask covers, or of 40% of the band
ROOM_BORDER = 0.1  # of the picture's border: a mask that covers more is a floor, which objects may split into pieces
# An outline is sure if its stability is above the first of these. Furniture's thin legs are soft, and need the second.
SURE_STABILITY, SURE_WITH_LEGS = 0.8, 0.65
SOLID_FULLNESS = 0.7  # a mask that fills more of its rows has no legs
SURE_UNITY = 0.5  # of a sure surface lies in its largest piece
OVERHANG = 0.3  # of the object's radius: if it sticks out further, the mask has missed a part of the surface


def find_surface(pushed: Silhouette, view: View) -> Surface | None:
    """The largest crisp region that runs along the underside of the pushed object."""
    box = pushed.around(RIM_PIXELS[1] + 2)
    rim = dilate(crop(pushed.mask, box), RIM_PIXELS[1]) & ~dilate(crop(pushed.mask, box), RIM_PIXELS[0])
    rim[: max(0, int(pushed.box[3] - RIM_RISE * min(pushed.radius, pushed.height)) - box[1])] = False
    regions = list(_regions_around(pushed, view)) if rim.any() else []
    shares = [float(crop(mask, box)[rim].mean()) for _, mask in regions]
    least = RIM_SHARE * max([LEAST_RIM, *shares])
    beneath = [region for region, share in zip(regions, shares, strict=True) if share >= least]
    if not beneath:
        return None
    candidate, mask = max(
        beneath, key=lambda each: each[0].area * (each[0].stability * each[0].unity) ** CRISPNESS_POWER
    )
    silhouette = Silhouette(mask if candidate.border > ROOM_BORDER else _largest(mask))
    return Surface(silhouette, _is_sure(silhouette, candidate, pushed))


def _is_sure(surface: Silhouette, candidate: Candidate, pushed: Silhouette) -> bool:
    overhang = max(surface.box[0] - pushed.span[0], pushed.span[1] - surface.box[2])
    has_legs = not any(surface.truncated[:3]) and candidate.fullness <= SOLID_FULLNESS
    is_crisp = candidate.stability > (SURE_WITH_LEGS if has_legs else SURE_STABILITY)
    return overhang <= OVERHANG * pushed.radius and is_crisp and candidate.unity > SURE_UNITY


def _regions_around(pushed: Silhouette, view: View) -> Iterator[tuple[Candidate, Mask]]:
    """What SAM2 finds just in front of the object's base and, at half resolution, on either side of it."""
    height, width = pushed.mask.shape
    bottom, gap = pushed.box[3], PROMPT_GAP[0] + PROMPT_GAP[1] * pushed.radius
    beside = bottom - min(PROMPT_RISE[0] * pushed.radius, PROMPT_RISE[1] * pushed.height)
    points = [(pushed.middle, bottom + gap), (pushed.span[0] - gap, beside), (pushed.span[1] + gap, beside)]
    for index, (x, y) in enumerate((x, y) for x, y in points if 0 <= x < width and y < height):
        for candidate in view.candidates([(x / width, y / height)], rough=index > 0):
            if candidate.stability > LEAST_STABILITY and candidate.area * pushed.mask.size > OBJECT_SHARE * pushed.area:
                mask = candidate.mask((width, height))
                if np.count_nonzero(mask & pushed.mask) < OBJECT_SHARE * pushed.area:
                    yield candidate, mask & ~pushed.mask


def _largest(mask: Mask) -> Mask:
    """Its largest connected piece."""
    labels, _ = ndimage.label(mask)
    return np.asarray(labels == 1 + np.bincount(labels.ravel(), minlength=2)[1:].argmax())
