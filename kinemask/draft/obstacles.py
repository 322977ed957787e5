"""Finds the objects in a push's way, by asking SAM2 what lies along its path."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from ..arrows import Point
from ..picture import Fit
from ..runtime import Runtime
from ..selection import Candidate, View
from .things import Thing, on_floor

PROBES = 10  # at most, along one path
LEAST_STABILITY = 0.9
LEAST_CONFIDENCE = 0.6


def find_obstacles(pushed: Sequence[Thing], view: View, fit: Fit, runtime: Runtime) -> list[Thing]:
    found: list[Thing] = []
    taken = np.any([thing.mask for thing in pushed], axis=0)
    for mover in pushed:
        for x, y in _path(mover):
            runtime.check()
            if not (0 <= x < fit.target[0] and 0 <= y < fit.target[1]) or taken[int(y), int(x)]:
                continue
            for thing in _things_at((x, y), view, fit):
                if np.count_nonzero(thing.mask & taken) < 0.1 * thing.area and _in_the_way(thing, mover):
                    found.append(Thing(thing.mask & ~taken))
                    taken |= thing.mask
                    break
    return found


def _path(mover: Thing) -> Iterator[Point]:
    """Points that the mover's front passes through, a little above the floor, where most objects are solid."""
    length = float(np.linalg.norm(mover.slide))
    direction = mover.slide / length
    start = mover.foot - (0, min(0.25 * mover.height, 0.6 * mover.radius))
    reach = length + 2 * mover.radius  # what it strikes carries the push further
    spacing = max(0.5 * mover.radius, reach / PROBES)
    for distance in np.arange(0.5 * mover.radius, reach + 0.5 * mover.radius, spacing):
        x, y = start + direction * distance
        yield float(x), float(y)


def _things_at(point: Point, view: View, fit: Fit) -> Iterator[Thing]:
    x, y = np.divide(fit.to_source(point), fit.source)
    if 0 <= x <= 1 and 0 <= y <= 1:
        for candidate in filter(_is_crisp, view.candidates([(x, y)])):
            mask = np.asarray(fit.image(candidate.field, Image.Resampling.BILINEAR)) > 0
            if mask.any():
                yield Thing(mask)


def _is_crisp(candidate: Candidate) -> bool:
    return candidate.stability >= LEAST_STABILITY and candidate.confidence >= LEAST_CONFIDENCE


def _in_the_way(thing: Thing, mover: Thing) -> bool:
    """Whether it is a loose object on the mover's floor, and not that floor, a wall or a shadow."""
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
