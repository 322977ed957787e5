"""Like things are evidence for each other: where two stand side by side, a third is sought in line with them."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..base.types import Array, Point
from ..picture import bounds
from .candidates import CELLS, Candidate

if TYPE_CHECKING:
    from .views import View

MOST_PROMPTS = 10
ALIKE = 1.45  # like things differ by less than this factor in width, in height and in the root of their area
REACH = 1.8  # neighbours are no further apart than this many times their longer side
SAME_PLACE = 0.5  # of a row's step: a place this near to one that was asked about is not asked about again
LEAST_STABILITY = 0.8  # of a mask that continues a row
VOUCHED_CONFIDENCE = 0.75  # such a mask is given this, since SAM2 doubts small and half-hidden things


@dataclass(frozen=True, eq=False)
class _Member:
    """Lengths are shares of the picture's sides."""

    candidate: Candidate
    middle: Array
    size: Array  # its width, its height, and the root of its area

    @classmethod
    def of(cls, candidate: Candidate) -> "_Member":
        low, high = np.divide(bounds(candidate.cells), CELLS).reshape(2, 2)
        return cls(candidate, (low + high) / 2, np.array([*(high - low), math.sqrt(candidate.area)]))

    def is_like(self, other: "_Member") -> bool:
        return bool(np.abs(np.log(self.size / other.size)).max() < math.log(ALIKE))


def rest_of_rows(view: "View", known: Sequence[Candidate], check: Callable[[], None]) -> list[Candidate]:
    """The dominoes, balls or blocks that a survey has missed."""
    members, asked = [_Member.of(each) for each in known], list[Point]()
    while len(asked) < MOST_PROMPTS and (gap := _likeliest_gap(members, asked)):
        check()
        point, neighbour = gap
        asked.append(point)
        crisp = [each for each in view.candidates([point]) if each.stability > LEAST_STABILITY and each.holds(point)]
        if fitting := [each for each in crisp if _Member.of(each).is_like(neighbour)]:
            best = max(fitting, key=lambda each: each.confidence)
            members.append(_Member.of(replace(best, confidence=max(best.confidence, VOUCHED_CONFIDENCE))))
    return [each.candidate for each in members[len(known) :]]


def _likeliest_gap(members: Sequence[_Member], asked: Sequence[Point]) -> tuple[Point, _Member] | None:
    """A free place that continues a pair, and the member next to it. A place that several pairs point at is first."""
    gaps = []
    for first, second in itertools.permutations(members, 2):
        step, (x, y) = math.dist(first.middle, second.middle), (2 * second.middle - first.middle).tolist()
        is_pair = step < REACH * second.size[:2].max() and 0 < x < 1 and 0 < y < 1 and first.is_like(second)
        is_new = is_pair and all(math.dist((x, y), each) > SAME_PLACE * step for each in asked)
        if is_new and not any(each.candidate.holds((x, y)) for each in members):
            gaps.append(((x, y), second, step))
    if not gaps:
        return None
    places = np.array([place for place, *_ in gaps])
    votes = [np.sum(np.linalg.norm(places - place, axis=1) < each.size[2] / 2) - step for place, each, step in gaps]
    return gaps[int(np.argmax(votes))][:2]
