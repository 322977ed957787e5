"""Finds what the objects stand on."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

from ...base.types import Mask
from ...selection import CRISPNESS_POWER, Candidate, View
from .edges import is_mat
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
KNOWN_REGIONS = 4  # the crispest of the survey's masks beside a base are considered too
FLOOR_BORDER = 0.6  # of the picture's border: such a mask is a floor even if it runs over the object
NARROWEST = 1.15  # times the object's width is the least for a seat or a post that things can fall from
OVERHANG = 0.3  # of the object's radius: if it sticks out further, the mask has missed a part of the surface


def find_surface(foot: Silhouette, view: View, regions: Sequence[Candidate]) -> Surface | None:
    """What this stands on. If that is only a saucer, a mat or a patch of paint, it is what lies under that."""
    surface = _region_under(foot, view, regions)
    if surface and is_mat(surface, foot):
        both = Silhouette(foot.mask | surface.silhouette.mask)
        if (lower := _region_under(both, view, regions)) and lower.silhouette.area > surface.silhouette.area:
            # What stands free under a sure top is its side, as of a box or a cabinet.
            sure = lower.sure or (surface.sure and lower.stands_free)
            return Surface(Silhouette(lower.silhouette.mask | surface.silhouette.mask), sure)
    return surface


def _region_under(foot: Silhouette, view: View, regions: Sequence[Candidate]) -> Surface | None:
    """The largest crisp region that runs along its underside."""
    box = foot.around(RIM_PIXELS[1] + 2)
    rim = dilate(crop(foot.mask, box), RIM_PIXELS[1]) & ~dilate(crop(foot.mask, box), RIM_PIXELS[0])
    rim[: max(0, int(foot.box[3] - RIM_RISE * min(foot.radius, foot.height)) - box[1])] = False
    around = list(_regions_around(foot, view, regions)) if rim.any() else []
    below = rim & (np.arange(box[1], box[3]) >= foot.box[3])[:, None]  # a wall is beside a ball too, but never here
    parts = [rim, below] if below.any() else [rim]
    shares = [float(np.mean([crop(mask, box)[part].mean() for part in parts])) for _, mask in around]
    least = RIM_SHARE * max([LEAST_RIM, *shares])
    beneath = [region for region, share in zip(around, shares, strict=True) if share >= least]
    if not beneath:
        return None
    candidate, mask = max(
        beneath, key=lambda each: each[0].area * (each[0].stability * each[0].unity) ** CRISPNESS_POWER
    )
    silhouette = Silhouette(mask if candidate.border > ROOM_BORDER else _largest(mask))
    if silhouette.width < NARROWEST * foot.width and not any(silhouette.truncated):
        return Surface(silhouette, sure=False)  # it is more likely a shadow or a reflection
    return Surface(silhouette, _is_sure(silhouette, candidate, foot))


def _is_sure(surface: Silhouette, candidate: Candidate, pushed: Silhouette) -> bool:
    overhang = max(surface.box[0] - pushed.span[0], pushed.span[1] - surface.box[2])
    has_legs = not any(surface.truncated[:3]) and candidate.fullness <= SOLID_FULLNESS
    is_crisp = candidate.stability > (SURE_WITH_LEGS if has_legs else SURE_STABILITY)
    return overhang <= OVERHANG * pushed.radius and is_crisp and candidate.unity > SURE_UNITY


def _regions_around(foot: Silhouette, view: View, regions: Sequence[Candidate]) -> Iterator[tuple[Candidate, Mask]]:
    """What SAM2 finds just in front of its base and, at half resolution, on either side, and the largest backdrops."""
    height, width = foot.mask.shape
    bottom, gap = foot.box[3], PROMPT_GAP[0] + PROMPT_GAP[1] * foot.radius
    beside = bottom - min(PROMPT_RISE[0] * foot.radius, PROMPT_RISE[1] * foot.height)
    points = [(foot.middle, bottom + gap), (foot.span[0] - gap, beside), (foot.span[1] + gap, beside)]
    points = [(x / width, y / height) for x, y in points if 0 <= x < width and y < height]
    asked = [each for index, point in enumerate(points) for each in view.candidates([point], rough=index > 0)]
    known = sorted((each for each in regions if any(map(each.holds, points))), key=lambda each: -each.stability)
    for candidate in (*asked, *known[:KNOWN_REGIONS]):
        if candidate.stability > LEAST_STABILITY and candidate.area * foot.mask.size > OBJECT_SHARE * foot.area:
            mask = candidate.mask((width, height))
            if np.count_nonzero(mask & foot.mask) < OBJECT_SHARE * foot.area or (
                candidate in known and candidate.border > FLOOR_BORDER
            ):
                yield candidate, mask & ~foot.mask


def _largest(mask: Mask) -> Mask:
    """Its largest connected piece."""
    labels, _ = ndimage.label(mask)
    return np.asarray(labels == 1 + np.bincount(labels.ravel(), minlength=2)[1:].argmax())
