"""Puts the cues together: which masks are objects, which are parts of one, and what each stands on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...base import limits
from .amodal import discs, to_the_border, with_holes_filled
from .cues import Looks
from .geometry import crop
from .objects import Proposal, height_cues, neighbour_cues, own_cues, place_cues, weighed
from .records import Surface
from .silhouettes import Silhouette
from .supports import Supports, contact, find_supports, is_part, joined, lowest_under

MOSTLY_NEW = 0.5  # of a mask must lie outside the known objects, or it repeats one of them
# What holds an object up is the surface, and no object, if it is this many times as wide or as large. The third is
# for the width of one that leaves the picture, and so may be wider than it looks.
SURFACE_WIDTH, SURFACE_AREA, CUT_SURFACE_WIDTH = 2.6, 6, 1.3
FURNITURE_WIDTH = 0.6  # of the picture's longer side: anything wider is furniture
FURNITURE_AREA = 1 / 12  # of the picture: anything smaller is not furniture on account of its area
# Furniture's area is this many times the largest pushed object's: if it leaves the picture at the top, if it leaves
# it elsewhere, and if it is seen whole. The less of it is seen, the larger it may really be.
FURNITURE_RATIOS = 3, 6, 12
STRIP_ASPECT = 1.2  # width over height, past which a mask that leaves the picture sideways is part of the room


@dataclass(frozen=True, eq=False)
class Arrangement:
    objects: list[Silhouette]  # the pushed ones first, then the user's, then the rest from near to far
    furniture: list[Silhouette]
    supports: Supports
    surface: Surface | None


def arrange(
    pushed: Sequence[Silhouette],
    given: Sequence[Silhouette],
    proposals: Sequence[Proposal],
    looks: Looks,
    surface_under: Callable[[Silhouette], Surface | None],
) -> Arrangement:
    """The pushed objects and those that the user gave are certain. Each proposal has to earn its place."""
    certain = [*pushed, *given]
    proposals = _outside(proposals, certain)
    cues = {each.silhouette: own_cues(each, pushed, looks) for each in proposals}
    likely = _without_surfaces([each for each in cues if weighed(cues[each]) > 0], certain)
    for each in likely:
        cues[each] |= neighbour_cues(each, [*certain, *likely], looks)
    found = [each for each in likely if weighed(cues[each]) > 0]
    supports = find_supports([*certain, *found], discs([*certain, *found]), looks.relief)
    foot = lowest_under(pushed[0], supports)
    surface = surface_under(foot)
    standing = [*certain, *(each for each in [foot] if each not in certain)]
    for each in sorted(found, key=lambda each: -each.box[3]):  # what holds a thing up, or hides its base, comes first
        is_held = any(lower in standing for lower in supports.get(each, ()))
        place = {} if is_held or _holds(each, certain, supports) else place_cues(each, standing, foot, surface)
        place |= height_cues(each, surface.plane) if surface and surface.plane else {}
        if each not in standing and weighed(cues[each] | place) > 0:
            standing.append(each)
    furniture = [each for each in standing[len(certain) :] if _is_furniture(each, pushed)]
    rest = sorted((each for each in standing[len(certain) :] if each not in furniture), key=pushed[0].distance)
    objects = _with_parts_joined([*certain, *rest[: limits.OBJECTS]], len(certain), looks)
    objects = [with_holes_filled(each, objects, looks) for each in objects]
    return Arrangement(
        objects, furniture, find_supports(objects, discs(objects), looks.relief), to_the_border(surface, objects)
    )


def _outside(proposals: Sequence[Proposal], certain: Sequence[Silhouette]) -> list[Proposal]:
    """What is left of each outside the certain objects, if that is most of it."""
    taken = np.any([each.mask for each in certain], axis=0)
    return [
        Proposal(Silhouette(each.silhouette.mask & ~taken), each.confidence)
        for each in proposals
        if crop(taken, each.silhouette.box)[crop(each.silhouette.mask, each.silhouette.box)].mean() < MOSTLY_NEW
    ]


def _without_surfaces(found: Sequence[Silhouette], certain: Sequence[Silhouette]) -> list[Silhouette]:
    """Drops the shelves, seats and posts that a pushed object's stack stands on."""
    found = list(found)
    for upper in (stack := list(certain)):
        for lower in [each for each in found if len(contact(upper, each))]:
            widest = CUT_SURFACE_WIDTH if any(lower.truncated) else SURFACE_WIDTH
            load = max(upper, certain[0], key=lambda each: each.area)
            if lower.width > widest * load.width or lower.area > SURFACE_AREA * load.area:
                found.remove(lower)
            elif lower not in stack:
                stack.append(lower)
    return found


def _holds(thing: Silhouette, certain: Sequence[Silhouette], supports: Supports) -> bool:
    """Whether one of the certain objects rests on it, directly or through others."""
    under = [lower for each in certain for lower in supports.get(each, ())]
    return thing in under or (bool(under) and _holds(thing, list(dict.fromkeys(under)), supports))


def _is_furniture(silhouette: Silhouette, pushed: Sequence[Silhouette]) -> bool:
    """Whether it is too large, or too far out of the picture, to move as a cut-out."""
    left, top, right, _ = truncated = silhouette.truncated
    ratio = FURNITURE_RATIOS[0 if top else 1 if any(truncated) else 2]
    large = silhouette.area > max(ratio * max(each.area for each in pushed), FURNITURE_AREA * silhouette.mask.size)
    wide = silhouette.width > FURNITURE_WIDTH * max(silhouette.mask.shape)
    strip = (left or right) and silhouette.width > STRIP_ASPECT * silhouette.height
    return sum(truncated) > 1 or wide or strip or large


def _with_parts_joined(objects: Sequence[Silhouette], certain: int, looks: Looks) -> list[Silhouette]:
    """A lid, a plant or a bowl joins its object, which keeps the earlier place. Two certain objects stay apart."""
    supports = find_supports(objects, discs(objects), looks.relief)
    bearers = [lower for under in supports.values() for lower in under]
    owners = {each: [each] for each in objects}
    for upper in objects:
        for lower in objects:
            rests = supports.get(upper) == [lower]
            # One thing of another colour on a lone object is its content or its lid, unless the user singled it out.
            is_pair = lower not in supports and upper not in objects[:certain] and bearers.count(lower) == 1
            is_content = rests and is_pair and upper not in bearers and looks.difference(upper, lower) > 0.5
            if owners[upper] is not owners[lower] and (is_content or is_part(upper, lower, rests)):
                group = [*owners[upper], *owners[lower]]
                if sum(each in objects[:certain] for each in group) < 2:
                    owners |= dict.fromkeys(group, group)
    groups = {id(owners[each]): owners[each] for each in objects}.values()
    return [joined(group) if len(group) > 1 else group[0] for group in groups]
