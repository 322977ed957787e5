"""Finds the objects in a push's way, by asking SAM2 what lies along its path."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from ..picture import Fit, Mask
from ..runtime import Runtime
from ..selection import Candidate, View
from .things import PITCH, Thing, crop, on_floor

PROBES = 14  # at most, for one push
STATIONS = 9  # at most, along one lane
LANES = (0.0, -0.8, 0.8)  # across the mover, in radii


def find_obstacles(
    picture: Image.Image, pushed: Sequence[Thing], view: View, fit: Fit, runtime: Runtime
) -> list[Thing]:
    movers = np.any([thing.mask for thing in pushed], axis=0)
    known = movers.copy()  # what needs no probe: objects already found, and open floor
    found: list[Thing] = []
    for mover in pushed:
        unknown = (point for point in _corridor(mover) if not known[point[::-1]])
        for _, point in zip(range(PROBES), unknown, strict=False):
            runtime.check()
            x, y = np.divide(fit.to_source(point), fit.source).clip(0, 1)
            candidates = view.candidates([(x, y)])
            thing = _object(candidates, fit, movers)
            if thing and _in_the_way(thing, mover):
                found = _with(thing, found)
                known |= thing.mask
            else:
                known |= _backdrop(candidates, fit, mover)
    grey, things = np.asarray(picture.convert("L")), (*pushed, *found)
    return [
        thing
        for thing in found
        if not _is_gap(thing, things) and not any(_is_shadow(thing, owner, grey) for owner in things)
    ]


def _corridor(mover: Thing) -> Iterator[tuple[int, int]]:
    """Pixels that the mover passes through, a little above the floor, where most objects are solid."""
    heading = on_floor(mover.slide) / np.linalg.norm(on_floor(mover.slide))
    across = np.array([heading[1], heading[0] * math.sin(PITCH)]) * mover.radius
    length = float(np.linalg.norm(mover.slide))
    reach = length + 2 * mover.radius  # what it strikes carries the push further
    start = mover.foot - (0, min(0.25 * mover.height, 0.6 * mover.radius))
    for lane in LANES:
        for distance in np.arange(0.5 * mover.radius, reach, max(0.4 * mover.radius, reach / STATIONS)):
            x, y = start + lane * across + mover.slide / length * distance
            if 0 <= x < mover.mask.shape[1] and 0 <= y < mover.mask.shape[0]:
                yield int(x), int(y)


def _logits(candidate: Candidate, fit: Fit) -> NDArray[np.float32]:
    return np.asarray(fit.image(candidate.field, Image.Resampling.BILINEAR))


def _object(candidates: Sequence[Candidate], fit: Fit, movers: Mask) -> Thing | None:
    """The most whole of SAM2's answers that is not a pushed object, if SAM2 is sure of anything there."""
    if not any(each.confidence > 0.7 and each.stability > 0.85 for each in candidates):
        return None
    for candidate in candidates:
        if candidate.stability > (0.9 if candidate.border else 0.65) and candidate.unity > 0.9:
            mask = _logits(candidate, fit) > 0
            if np.count_nonzero(mask & movers) < 0.1 * np.count_nonzero(mask):
                return Thing(mask & ~movers)
    return None


def _backdrop(candidates: Sequence[Candidate], fit: Fit, mover: Thing) -> Mask:
    for candidate in candidates:
        if candidate.confidence > 0.7 and candidate.border > 0.05 and candidate.area > 2 * mover.area / mover.mask.size:
            return _logits(candidate, fit) > 2
    return np.zeros_like(mover.mask)


def _in_the_way(thing: Thing, mover: Thing) -> bool:
    """Whether it is a loose object on the mover's floor, and not that floor or a wall."""
    height, width = thing.mask.shape
    left, top, right, bottom = thing.box
    borders = (left <= 2) + (top <= 2) + (right >= width - 2) + (bottom >= height - 2)
    if borders > 1 or right - left > 0.6 * width or not 0.05 * mover.area < thing.area < 8 * mover.area:
        return False
    if thing.height < 0.2 * min(mover.height, 2 * mover.radius):
        return False
    along = on_floor(mover.slide) / np.linalg.norm(on_floor(mover.slide))
    apart = on_floor(thing.foot - mover.foot)
    aside = abs(apart[0] * along[1] - apart[1] * along[0])
    return bool(apart @ along > 0 and aside < thing.radius + mover.radius)


def _with(thing: Thing, found: Sequence[Thing]) -> list[Thing]:
    """Adds a thing, joining it to those that are parts of one object with it: a label, or an egg in its cup."""
    apart = []
    for other in found:
        if _one_object(thing, other):
            thing = Thing(thing.mask | other.mask)
        else:
            apart.append(other)
    return [*apart, thing]


def _one_object(a: Thing, b: Thing) -> bool:
    if np.count_nonzero(a.mask & b.mask) > 0.3 * min(a.area, b.area):
        return True
    return abs(a.foot[0] - b.foot[0]) < 0.3 * max(a.radius, b.radius) and _touch(a, b)


def _touch(a: Thing, b: Thing) -> bool:
    box = a.around(5)
    return bool((ndimage.binary_dilation(crop(a.mask, box), iterations=4) & crop(b.mask, box)).any())


def _is_gap(thing: Thing, things: Sequence[Thing]) -> bool:
    """SAM2 takes the wall between two objects for a third. Much of its outline is theirs, and they are nearer."""
    box = thing.around(6)
    inside = crop(thing.mask, box)
    nearer = [crop(other.mask, box) for other in things if other.area > thing.area and other.box[3] > thing.box[3]]
    outline = ndimage.binary_dilation(inside, iterations=5) & ~ndimage.binary_dilation(inside, iterations=3)
    return bool(np.sum(outline & np.any(nearer, axis=0)) > 0.3 * outline.sum())


def _is_shadow(thing: Thing, owner: Thing, grey: NDArray[np.uint8]) -> bool:
    """SAM2 takes a hard shadow for an object. It is low, even, darker than the floor, and joined to its owner."""
    if thing is owner or thing.height > 0.85 * owner.height or not _touch(thing, owner):
        return False
    box = thing.around(12)
    inside, pixels = crop(thing.mask, box), crop(grey, box)
    around = pixels[~inside & ~crop(owner.mask, box)]
    low, middle, high = np.percentile(pixels[inside], (20, 50, 80))
    return around.size > 0 and bool(high - low < 0.8 * (np.median(around) - middle))
