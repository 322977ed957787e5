"""What two silhouettes are to each other: parts of one object, one behind the other, or an object and its shadow."""

import math
from collections.abc import Sequence

import numpy as np

from ...base.types import Array
from .geometry import crop, dilate, erode, polygon_mask
from .silhouettes import Silhouette

FURNITURE_WIDTH = 0.6  # of the picture's longer side: anything wider is furniture
FURNITURE_AREA = 1 / 12  # of the picture: anything smaller is not furniture on account of its area
# Furniture's area is this many times the largest pushed object's: if it leaves the picture at the top, if it leaves
# it elsewhere, and if it is seen whole. The less of it is seen, the larger it may really be.
FURNITURE_RATIOS = 3, 6, 12
STRIP_ASPECT = 1.2  # width over height, past which a mask that leaves the picture sideways is part of the room
SEAM = 2  # pixels: half of the widest gap that is closed between two parts of one object
SHARED_AREA = 0.3  # of the smaller mask: two that share more are of one object

RIDER_CLEARANCE = 0.15  # of the lower one's height: what rides on it ends at least this far above its base
RIDER_AREA, RIDER_WIDTH = 4, 2  # at most, as multiples of the lower one's, such as a plant's in its pot
TOP_PART = 0.4  # of the lower one's height: the part whose width and middle a rider is compared with
RIDER_OFFSET = 0.2  # of that width: how far off its middle a rider may sit
CAP_AREA, CAP_WIDTH = 0.2, 1.1  # at most, beside the lower one's area and the width of its top
CAP_HIDDEN = 0.15  # of a cap's area: if the lower one hides more of it, it stands behind
OCCLUSION_RATIO = 2  # the nearer of two masks reaches this many times further into the other's convex hull
OCCLUSION_AREA = 0.04  # and by this share of the hidden one's area more, which is above the masks' noise
ENCLOSED = 0.8  # of a part's area must be inside the whole's convex hull

SURROUNDINGS = 12  # pixels around a mask that are compared with it
GAP_OUTLINE = 0.3  # of a gap's outline runs along nearer objects
GAP_CONTRAST = 25  # levels of 255 by which its colour differs from theirs. A part of them would match.
SHADOW_HEIGHT, SHADOW_ASPECT = 0.95, 1.5  # a shadow's greatest height, beside its owner's and beside its own width
SHADOW_CONTRAST = 15  # levels of 255 by which it differs from its owner. A part of the owner would match.
SHADOW_SPREAD = 0.6  # its brightness varies by less than this share of how much darker it is than the floor


def is_furniture(silhouette: Silhouette, pushed: Sequence[Silhouette]) -> bool:
    """Whether it is too large, or too far out of the picture, to move as a cut-out."""
    truncated = silhouette.truncated
    ratio = FURNITURE_RATIOS[0 if truncated[1] else 1 if any(truncated) else 2]
    large = silhouette.area > max(ratio * max(each.area for each in pushed), FURNITURE_AREA * silhouette.mask.size)
    wide = silhouette.width > FURNITURE_WIDTH * max(silhouette.mask.shape)
    return sum(truncated) > 1 or wide or is_strip(silhouette) or large


def is_strip(silhouette: Silhouette) -> bool:
    """Whether it is wide, and runs out of the picture's left or right."""
    return (silhouette.truncated[0] or silhouette.truncated[2]) and silhouette.width > STRIP_ASPECT * silhouette.height


def joined(silhouettes: Sequence[Silhouette]) -> Silhouette:
    """Their union, with the seams between them closed."""
    mask = np.any([each.mask for each in silhouettes], axis=0)
    return Silhouette(mask | erode(dilate(mask, SEAM), SEAM) if len(silhouettes) > 1 else mask)


def one_object(a: Silhouette, b: Silhouette) -> bool:
    return overlaps(a, b) or any(rides(part, whole) or _is_within(part, whole) for part, whole in ((a, b), (b, a)))


def overlaps(a: Silhouette, b: Silhouette) -> bool:
    return bool(np.count_nonzero(a.mask & b.mask) > SHARED_AREA * min(a.area, b.area))


def rides(upper: Silhouette, lower: Silhouette) -> bool:
    """Whether `upper` sits on top of `lower`, and is not just behind it. A rider hides a part of it, or is a cap."""
    is_above = upper.box[3] <= lower.box[3] - RIDER_CLEARANCE * lower.height and upper.box[1] <= lower.box[1]
    if not is_above or upper.area > RIDER_AREA * lower.area:
        return False
    top = lower.rows[: math.ceil(TOP_PART * lower.height)]
    width, aside = top[:, 1].max() - top[:, 0].min(), abs(upper.middle - (top[:, 1].max() + top[:, 0].min()) / 2)
    if aside > RIDER_OFFSET * width or upper.width > RIDER_WIDTH * lower.width or not upper.touches(lower):
        return False
    is_small = upper.area < CAP_AREA * lower.area and upper.width < CAP_WIDTH * width
    return bool(is_small and inside_hull(lower, upper) < CAP_HIDDEN * upper.area) or is_behind(lower, upper)


def is_behind(far: Silhouette, near: Silhouette) -> bool:
    """Whether `near` hides a part of `far`, which shows as a dent in `far`'s outline."""
    return inside_hull(near, far) > OCCLUSION_RATIO * inside_hull(far, near) + OCCLUSION_AREA * far.area


def _is_within(part: Silhouette, whole: Silhouette) -> bool:
    """Whether it is inside the whole's outline and clear of the floor, as a mixer's bowl is."""
    return part.box[3] < whole.box[3] and part.touches(whole) and inside_hull(part, whole) > ENCLOSED * part.area


def inside_hull(part: Silhouette, whole: Silhouette) -> int:
    """How many of the part's pixels are inside the whole's convex hull."""
    return int(np.count_nonzero(part.mask & polygon_mask(whole.hull, whole.mask.shape)))


def is_gap(silhouette: Silhouette, others: Sequence[Silhouette], colours: Array) -> bool:
    """Whether it is only the backdrop, seen between two objects or through a handle. SAM2 takes that for an object."""
    box = silhouette.around(SURROUNDINGS)
    inside, pixels = crop(silhouette.mask, box), crop(colours, box)
    nearer = [
        crop(each.mask, box) for each in others if each.area > silhouette.area and each.box[3] > silhouette.box[3]
    ]
    outline = dilate(inside, 2 * SEAM) & ~dilate(inside, SEAM)
    if not nearer or np.sum(outline & (theirs := np.any(nearer, axis=0))) <= GAP_OUTLINE * outline.sum():
        return False
    return _difference(pixels[inside], pixels[theirs]) > GAP_CONTRAST


def is_shadow(silhouette: Silhouette, owner: Silhouette, colours: Array) -> bool:
    """Whether it is a hard shadow, which SAM2 takes for an object: low, even, dark, and touching its owner."""
    tallest = min(SHADOW_HEIGHT * owner.height, SHADOW_ASPECT * silhouette.width)
    if silhouette is owner or silhouette.height > tallest or not silhouette.touches(owner):
        return False
    box = silhouette.around(SURROUNDINGS)
    inside, pixels = crop(silhouette.mask, box), crop(colours, box)
    around = pixels[~inside & ~crop(owner.mask, box)]
    if not around.size or _difference(colours[owner.mask], pixels[inside]) < SHADOW_CONTRAST:
        return False
    low, middle, high = np.percentile(pixels[inside].mean(axis=1), (25, 50, 75))
    return bool(high - low < SHADOW_SPREAD * (np.percentile(around.mean(axis=1), 75) - middle))


def _difference(a: Array, b: Array) -> float:
    """Between the median colours of two sets of pixels, in the channel where it is greatest."""
    return float(np.abs(np.median(a, axis=0) - np.median(b, axis=0)).max())
