"""Sorts SAM2's nested masks into whole things: a jar with its lid is one, and a stack of books is several."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from ..base.types import Point
from ..picture import bounds
from .candidates import Candidate

# The least confidence and stability, from 0 to 1, of a mask that may be a thing, and the least share in one piece.
LEAST_CONFIDENCE, LEAST_STABILITY, LEAST_UNITY = 0.35, 0.8, 0.6
LEAST_SUM = 2.25  # of its confidence and twice its stability, so that a doubtful mask must be crisp
BINDING_STABILITY = 0.94  # a mask that is this crisp may bind parts together, however much SAM2 doubts it
SURE_CONFIDENCE = 0.6  # a mask needs this to take in a thing that explains little of it
VOUCHING_CONFIDENCE = 0.9  # a mask that SAM2 is this sure of is one thing
LEAST_AREA = 1.5e-4  # of the picture
ROOM_AREA, ROOM_BORDER = 0.3, 0.12  # a mask that covers more of the picture, or of its border, is a wall or a floor
INSIDE, SHARED = 0.8, 0.3  # a mask with the first share of it inside another is its part, and with the second, a rival
RIVAL = 0.2  # a rival has at least this share of a mask's area, so that a cap cannot displace its bottle
SAME = 0.85  # a part that fills this share of a mask is the same thing
RISE = 0.2  # of a mask's height: it rises above a part whose top is this much lower
HOPELESS = 0.12  # a mask of less confidence is a group, however little of it is explained
EXPLAINED = 0.75  # the share of a group that its members must cover

# The evidence that a mask is a group, which counts once it passes GROUP_EVIDENCE. SAM2's greater confidence in the
# members has weight 1.
WAIST_WEIGHT, DEEPEST_WAIST = (
    2.5,
    0.12,
)  # for each unit, up to this, by which they fill more of their hulls than it does
ABREAST_WEIGHT = 0.3  # for members that stand side by side, since a thing's own parts are mostly stacked
ROUNDED_WEIGHT, ROUNDED = (
    0.15,
    0.925,
)  # for members that each fill this share of their hull, as parts cut from one do not
LEAFY_WEIGHT, LEAFY_OUTLINE = -0.5, (1.15, 1.5)  # for a plant, whose outline is this many times as long as its hull's
SMOOTH_WEIGHT, SMOOTH_FILL = -0.6, (0.955, 0.975)  # for a whole that fills this share of its hull, as a football does
CAN_WEIGHT, CAN_FILL = -0.6, (0.88, 0.93)  # for one that fills this share, and whose members curve like bands
PILE_WEIGHT = 0.12  # for three members or more, since a thing and its lid or content are two
CONTAINER_WEIGHT = -0.35  # for a push on the lower of two
GROUP_EVIDENCE = 0.48


def instances(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Masks that hardly overlap. From the smallest up, each takes in its parts, unless it is only a group of them."""
    kept: list[Candidate] = []
    for each in sorted(filter(_may_be_whole, candidates), key=lambda each: each.area):
        shares = {other: _share_inside(other, each) for other in kept}
        parts = [other for other in kept if shares[other] > INSIDE]
        rivals = [other for other in kept if SHARED < shares[other] <= INSIDE and other.area > RIVAL * each.area]
        if not may_be_instance(each):  # it only binds parts that are known, as of a tin with its label and its lid
            is_bound = len(parts) > 1 and sum(part.area for part in parts) > EXPLAINED * each.area
            if is_bound and not rivals and not is_group(each, parts):
                whole = replace(each, confidence=min(part.confidence for part in parts))
                kept = [*(other for other in kept if other not in parts), whole]
        elif all(_quality(each) > _quality(rival) for rival in rivals) and _takes_in(each, parts):
            kept = [*(other for other in kept if shares[other] <= SHARED), each]
    return kept


def is_group(whole: Candidate, members: Sequence[Candidate], pushed: Point | None = None) -> bool:
    """`pushed` is an arrow's tail. A push on the lower of two is more often meant for a pot with its content."""
    areas = [member.area for member in members]
    if len(members) < 2 or (sum(areas) < EXPLAINED * whole.area and whole.confidence > HOPELESS):
        return False
    surer = np.average([member.confidence for member in members], weights=areas) - whole.confidence
    fills, outlines = np.array([member.convexity for member in members]).T
    waist = np.clip(np.average(fills, weights=areas) - whole.convexity[0], 0, DEEPEST_WAIST)
    rounded, leafy = fills.min() > ROUNDED, np.interp(outlines.max(), LEAFY_OUTLINE, (0, 1))
    largest = sorted(members, key=lambda each: each.area)[-3:]
    abreast = np.mean([_abreast(*pair) for pair in combinations(largest, 2)])
    shapes = WAIST_WEIGHT * waist + ROUNDED_WEIGHT * rounded + LEAFY_WEIGHT * leafy + ABREAST_WEIGHT * abreast
    shapes += SMOOTH_WEIGHT * np.interp(whole.convexity[0], SMOOTH_FILL, (0, 1))
    shapes += CAN_WEIGHT * np.interp(whole.convexity[0], CAN_FILL, (0, 1)) * np.mean([*map(_has_round_base, members)])
    shapes += PILE_WEIGHT * (len(members) > 2)
    if pushed and len(members) == 2 and not rounded:
        shapes += CONTAINER_WEIGHT * max(members, key=lambda each: bounds(each.cells)[3]).holds(pushed) * (1 - abreast)
    return bool(surer + shapes > GROUP_EVIDENCE)


def is_can(candidate: Candidate) -> bool:
    """Whether its outline alone shows one round thing, so that its parts need not be asked about."""
    return candidate.convexity[0] > CAN_FILL[1] and _has_round_base(candidate)


def is_vouched_for(whole: Candidate, members: Sequence[Candidate], answers: Iterable[Candidate]) -> bool:
    """Whether these members are only marks on it: they cover little, and elsewhere SAM2 is sure of the same mask."""
    if sum(member.area for member in members) > EXPLAINED * whole.area:
        return False
    sure = (each for each in answers if each.confidence > VOUCHING_CONFIDENCE)
    return any(min(_share_inside(each, whole), _share_inside(whole, each)) > SAME for each in sure)


def members_of(whole: Candidate, candidates: Iterable[Candidate]) -> list[Candidate]:
    """The things that these candidates show inside a mask."""
    return instances(
        each for each in candidates if each.area < SAME * whole.area and _share_inside(each, whole) > INSIDE
    )


def may_be_instance(candidate: Candidate) -> bool:
    is_sure = candidate.confidence > LEAST_CONFIDENCE and candidate.stability > LEAST_STABILITY
    is_sure &= candidate.confidence + 2 * candidate.stability > LEAST_SUM
    return is_sure and has_object_shape(candidate)


def _may_be_whole(candidate: Candidate) -> bool:
    is_crisp = candidate.stability > BINDING_STABILITY and candidate.confidence > HOPELESS
    return may_be_instance(candidate) or (is_crisp and has_object_shape(candidate))


def has_object_shape(candidate: Candidate) -> bool:
    is_room = candidate.is_rough or candidate.area > ROOM_AREA or candidate.border > ROOM_BORDER
    return not is_room and candidate.area > LEAST_AREA and candidate.unity > LEAST_UNITY


def _takes_in(whole: Candidate, parts: Sequence[Candidate]) -> bool:
    if any(part.area > SAME * whole.area for part in parts):
        return _quality(whole) > max(map(_quality, parts))
    if sum(part.area for part in parts) < EXPLAINED * whole.area:
        # A doubtful mask may be a thing with its shadow, unless it rises above it, as clear glass does above a label.
        _, top, _, bottom = bounds(whole.cells)
        rises = all(bounds(part.cells)[1] - top > RISE * (bottom - top) for part in parts)
        return whole.confidence > SURE_CONFIDENCE or rises or all(_quality(whole) > _quality(part) for part in parts)
    return not is_group(whole, parts)


def _quality(candidate: Candidate) -> float:
    return candidate.confidence * candidate.stability


def _share_inside(part: Candidate, whole: Candidate) -> float:
    return int(np.count_nonzero(part.cells & whole.cells)) / max(1, int(np.count_nonzero(part.cells)))


def _has_round_base(candidate: Candidate) -> bool:
    """Whether its lower edge sags evenly. That of a pile of books is straight, or has a corner to one side."""
    inside = candidate.logits > 0
    lowest = len(inside) - inside[::-1].argmax(axis=0)[inside.any(axis=0)]
    left, middle, right = np.interp((0.1, 0.5, 0.9), np.linspace(0, 1, len(lowest)), lowest)
    return bool(middle - (left + right) / 2 > max(1, 2 * abs(left - right)))


def _abreast(a: Candidate, b: Candidate) -> float:
    """From 0 to 1: how far two masks share their rows and not their columns."""
    rows, columns = (
        np.sum(a.cells.any(axis) & b.cells.any(axis)) / np.max([1, a.cells.any(axis).sum(), b.cells.any(axis).sum()])
        for axis in (1, 0)
    )
    return float(max(0, rows - columns))
