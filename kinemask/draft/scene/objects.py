"""Weighs the evidence that a mask is an object, and not a shadow, a reflection, a gap, paint or the room.

Each cue adds to one sum, in which 0 is doubt. No cue decides alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .cues import Looks, flanked, hemmed, inside_hull, likeness, mirrored, ramp
from .geometry import crop, erode
from .records import Plane, Surface
from .silhouettes import Silhouette
from .supports import find_supports

WEIGHTS = {
    "sure": 1.5,  # SAM2 is confident of it
    "like the pushed": 1.0,  # it has the size of a pushed object
    "like a neighbour": 0.7,  # it has the size of one that stands on the surface
    "on the pushed": 0.8,  # it sits on a pushed object, and would hang in the air if it were missed
    "a ball too": 1.0,  # it is round, and so is a pushed object
    "blurred": -1.8,  # it is out of focus, where the pushed object is not
    "faint": -1.2,  # its outline has far less contrast than the pushed object's
    "blends": -2.0,  # much of what surrounds it has its own colour
    "backdrop": -2.0,  # it rises behind an unlike object, and has the colour of all else around it
    "cut off": -2.0,  # it leaves the picture on two sides. One side counts half.
    "speck": -2.5,  # it is tiny beside the pushed object
    "streak": -2.5,  # it is long and low, like a crack, a plank or a ledge
    "shadow": -2.5,
    "reflection": -3.0,
    "gap": -2.5,  # nearer objects of another colour hem it in
    "slit": -3.0,  # wider objects of another colour stand close on both of its sides
    "wraps": -2.5,  # it lies around a pushed object, as a wall behind it or a mat under it does
    "in the surface": -2.0,  # SAM2 counts it as a part of the surface
    "no ground": -3.0,  # neither the surface nor an object is under its base
    "far behind": -1.4,  # it is further back than the pushed object, and has no ground beside it
    "flat": -3.0,  # depth shows that it lies in the surface, as a shadow, a reflection or paint does
    "stands out": 1.5,  # depth shows that it rises from the surface
    "sunken": -5.0,  # depth shows that it is below the surface
}
PRIOR = 0.2
CONFIDENCE = 0.45, 0.95  # SAM2's own, from doubtful to sure
FOCUS, CONTRAST = (0.6, 0.3), (0.45, 0.15)  # as shares of the pushed object's, from much the same to far less
SPECK_AREA = 0.06, 0.015  # of the pushed object's, from small to a speck
STREAK_ASPECT = 3.0, 7.0  # its length over its mean thickness
SLIT_WIDTH = 2.5  # times a slit's width, at least, is that of the objects beside it
SHADOW_ASPECT = 1.6, 1.0  # its height over its width, from too upright for a shadow to low enough
GAP_DENT = 0.02, 0.1  # of a gap's area: how much further its neighbours reach into its hull than it into theirs
SHADOW_HEIGHT = 1.1, 0.8  # of its owner's height, from too tall for a shadow to low enough
MIRROR_FIT = 0.5, 0.7  # the IoU of a reflection's outline with its object's
BLEND = 0.35, 0.7  # of its surroundings have its colour
GAP_OUTLINE = 0.25, 0.45  # of a gap's outline runs along nearer objects
WRAPPED = 0.25, 0.6  # of a pushed object's area lies inside the hull of what wraps it
GROUND_DEPTH = 10, 0.12  # ground is sought this far under a base: pixels, plus a share of its radius to pass its shadow
GROUND_SHARE = 0.25, 0.05  # of the pixels there are ground, from enough to none. Shadows and neighbours hide the rest.
LEVEL = 0.2, 0.5  # of the pushed object's height above its base: from level with it to further back
RISE = 0.7, 2.0  # in the depth's tolerances: the height of a mask's top, from noise to a clear one
FOOT_HEIGHT = 0.35  # of the height of its top: an object that stands on the surface reaches down to this
SIDE_RISE, SIDE_REACH = 0.3, 14  # ground is sought this share of its radius above its base, this many pixels aside


@dataclass(frozen=True, eq=False)
class Proposal:
    silhouette: Silhouette
    confidence: float


def weighed(cues: dict[str, float]) -> float:
    return PRIOR + sum(WEIGHTS[name] * strength for name, strength in cues.items())


def own_cues(proposal: Proposal, pushed: Sequence[Silhouette], looks: Looks) -> dict[str, float]:
    """What its looks say, beside those of the pushed objects."""
    it, smallest = proposal.silhouette, min(pushed, key=lambda each: each.area)
    (contrast, focus), (usual_contrast, usual_focus) = looks.outline(it), looks.outline(smallest)
    alike = max(likeness(it, each) for each in pushed)
    return {
        "sure": ramp(proposal.confidence, *CONFIDENCE),
        "like the pushed": alike,
        "on the pushed": float(any(it in find_supports([each, it]) for each in pushed)),
        "a ball too": float(it.is_round and any(each.is_round for each in pushed)),
        "blurred": ramp(focus / usual_focus, *FOCUS),
        "faint": ramp(contrast / usual_contrast, *CONTRAST),
        "blends": ramp(looks.blend(it), *BLEND) * (1 - alike),
        "cut off": sum(it.truncated) / 2,
        "speck": ramp(it.area / smallest.area, *SPECK_AREA),
        "streak": ramp(it.width**2 / it.area, *STREAK_ASPECT) * (1 - ramp(alike, 0, 0.3)),
        "wraps": max(ramp(inside_hull(each, it) / each.area, *WRAPPED) for each in pushed) * (it.area > smallest.area),
    }


def neighbour_cues(it: Silhouette, likely: Sequence[Silhouette], looks: Looks) -> dict[str, float]:
    """Whether it is only an effect of the `likely` objects."""
    others = [each for each in likely if each is not it]
    touching = [each for each in others if it.touches(each)]
    nearer = [each for each in touching if each.area > it.area and each.box[3] >= it.box[3]]
    dent = sum(inside_hull(each, it) - inside_hull(it, each) for each in nearer) / it.area
    enclosed = max((inside_hull(it, each) / it.area for each in nearer), default=0)
    unlike = [each for each in touching if each.area > it.area and looks.difference(it, each) > 0.5]
    hemmed_in = ramp(hemmed(it, [each for each in nearer if each in unlike]), *GAP_OUTLINE)
    is_raised = any(each.box[3] > it.box[3] + it.height for each in unlike)
    return {
        "backdrop": is_raised and ramp(looks.blend(it, touching), *BLEND),
        "shadow": max((_shadow(it, owner, looks) for owner in touching), default=0),
        "reflection": max((_reflection(it, each, looks) for each in others), default=0),
        "gap": hemmed_in * max(ramp(dent, *GAP_DENT), enclosed**2),
        "slit": flanked(it, [each for each in unlike if each.width > SLIT_WIDTH * it.width]),
    }


def _shadow(it: Silhouette, owner: Silhouette, looks: Looks) -> float:
    low = ramp(it.height / owner.height, *SHADOW_HEIGHT) * ramp(it.height / it.width, *SHADOW_ASPECT)
    low *= it.box[3] > owner.box[1] + owner.height / 2
    low *= 1 - likeness(it, owner) ** 2
    return low and low * looks.shade(it, owner) * looks.difference(it, owner)


def _reflection(it: Silhouette, upper: Silhouette, looks: Looks) -> float:
    fit = ramp(mirrored(it, upper), *MIRROR_FIT) * (it.box[1] > upper.box[3] - upper.height / 3)
    return fit and fit * looks.echo(it, upper)


def place_cues(
    it: Silhouette, standing: Sequence[Silhouette], first: Silhouette, surface: Surface | None
) -> dict[str, float]:
    """Whether it could stand on the surface with `first`. `standing` are known to, and may hide the ground."""
    behind = ramp((first.box[3] - it.box[3]) / first.height, *LEVEL)
    alike = max(likeness(it, each) for each in standing)
    if surface is None:
        return {"far behind": behind, "like a neighbour": alike}
    top, bottom = surface.silhouette, it.box[3]
    ground = np.any([surface.ground, *(each.mask for each in standing if it.touches(each, SIDE_REACH))], axis=0)
    columns, rows = it.base.astype(int).T
    depths = np.arange(2, GROUND_DEPTH[0] + round(GROUND_DEPTH[1] * it.radius), 2)[:, None]
    under = float(ground[(rows + depths).clip(0, len(ground) - 1), columns].mean())
    row = max(0, bottom - 4 - round(SIDE_RISE * min(it.radius, it.height)))
    beside = [ground[row, max(0, round(end) - SIDE_REACH) : round(end) + SIDE_REACH].any() for end in it.span]
    # An unsure outline says little about what is level with the pushed object.
    trust = 1.0 if surface.sure and not it.truncated[3] else behind
    is_found = surface.sure and not surface.given  # a painter brushes over the objects too
    off_side = surface.sure and surface.stands_free and not top.box[0] < it.middle < top.box[2]
    return {
        "in the surface": np.count_nonzero(crop(it.mask, it.box) & crop(top.mask, it.box)) / it.area * is_found,
        "like a neighbour": alike,
        "no ground": 1.0 if off_side else ramp(under, *GROUND_SHARE) * trust,
        "far behind": behind * (not all(beside)),
    }


def height_cues(it: Silhouette, plane: Plane) -> dict[str, float]:
    inner = erode(it.mask, 2)
    if (levels := plane.levels(inner if inner.any() else it.mask, 5, 90)) is None:
        return {}
    bottom, top = levels
    stands_out = ramp(top, *RISE) * (bottom < FOOT_HEIGHT * top)
    return {"flat": 1 - ramp(abs(top), *RISE), "stands out": stands_out, "sunken": ramp(-top, *RISE)}
