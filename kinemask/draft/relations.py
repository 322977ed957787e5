"""What two outlines are to each other: parts of one object, one before the other, or an object and its shadow."""

import math
from collections.abc import Sequence

import numpy as np

from ..physics import Array
from .things import Thing, crop, grown, polygon_mask


def is_furniture(thing: Thing, pushed: Sequence[Thing]) -> bool:
    """Too large, or too far out of the picture, to move as a cut-out."""
    wide = thing.width > 0.6 * max(thing.mask.shape)
    most = (3 if thing.cut[1] else 6 if any(thing.cut) else 12) * max(each.area for each in pushed)
    wide |= (thing.cut[0] or thing.cut[2]) and thing.width > 1.2 * thing.height
    return sum(thing.cut) > 1 or wide or thing.area > max(most, thing.mask.size / 12)


def joined(things: Sequence[Thing]) -> Thing:
    """With the seams between them closed."""
    mask = np.any([thing.mask for thing in things], axis=0)
    return Thing(mask | ~grown(~grown(mask, 2), 2) if len(things) > 1 else mask)


def one_object(a: Thing, b: Thing) -> bool:
    return overlaps(a, b) or any(rides(part, whole) or _is_within(part, whole) for part, whole in ((a, b), (b, a)))


def overlaps(a: Thing, b: Thing) -> bool:
    return bool(np.count_nonzero(a.mask & b.mask) > 0.3 * min(a.area, b.area))


def rides(upper: Thing, lower: Thing) -> bool:
    """On top of it, not behind it. What is behind is bitten into by what is in front, and a cap is small."""
    if upper.box[3] > lower.box[3] - 0.15 * lower.height or upper.box[1] > lower.box[1] or upper.area > 4 * lower.area:
        return False
    top = lower.rows[: math.ceil(0.4 * lower.height)]
    width, aside = top[:, 1].max() - top[:, 0].min(), abs(upper.middle - (top[:, 1].max() + top[:, 0].min()) / 2)
    if aside > 0.2 * width or upper.width > 2 * lower.width or not upper.touches(lower):
        return False
    bite, bitten = inside_hull(upper, lower), inside_hull(lower, upper)
    is_cap = upper.area < 0.2 * lower.area and upper.width < 1.1 * width and bitten < 0.15 * upper.area
    return bool(is_cap or bite > 2 * bitten + 0.04 * lower.area)


def _is_within(part: Thing, whole: Thing) -> bool:
    """Inside its outline and clear of the floor, as a mixer's bowl is."""
    return part.box[3] < whole.box[3] and part.touches(whole) and inside_hull(part, whole) > 0.8 * part.area


def inside_hull(part: Thing, whole: Thing) -> int:
    return int(np.count_nonzero(part.mask & polygon_mask(whole.hull, whole.mask.shape)))


def is_gap(thing: Thing, things: Sequence[Thing], colours: Array) -> bool:
    """SAM2 takes what shows between two objects, or through a handle, for a third. Much of its outline is theirs."""
    box = thing.around(12)
    inside, pixels = crop(thing.mask, box), crop(colours, box)
    nearer = [crop(other.mask, box) for other in things if other.area > thing.area and other.box[3] > thing.box[3]]
    outline = grown(inside, 4) & ~grown(inside, 2)
    if not nearer or np.sum(outline & (theirs := np.any(nearer, axis=0))) <= 0.3 * outline.sum():
        return False
    return _difference(pixels[inside], pixels[theirs]) > 25


def is_shadow(thing: Thing, owner: Thing, colours: Array) -> bool:
    """SAM2 takes a hard shadow for an object. It is low, even, darker than the floor, and joined to its owner."""
    if thing is owner or thing.height > min(0.95 * owner.height, 1.5 * thing.width) or not thing.touches(owner):
        return False
    box = thing.around(12)
    inside, pixels = crop(thing.mask, box), crop(colours, box)
    around = pixels[~inside & ~crop(owner.mask, box)]
    if not around.size or _difference(colours[owner.mask], pixels[inside]) < 15:
        return False
    low, middle, high = np.percentile(pixels[inside].mean(axis=1), (25, 50, 75))
    return bool(high - low < 0.6 * (np.percentile(around.mean(axis=1), 75) - middle))


def _difference(a: Array, b: Array) -> float:
    return float(np.abs(np.median(a, axis=0) - np.median(b, axis=0)).max())


def is_behind(upper: Thing, lower: Thing) -> bool:
    return inside_hull(lower, upper) > 2 * inside_hull(upper, lower) + 0.04 * upper.area
