"""What rests on what. A thing whose base meets a lower one's top is on it, or is a part of it, or is behind it."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from ...base.types import Array
from .cues import inside_hull, likeness, ramp
from .geometry import dilate, erode
from .relief import Relief
from .silhouettes import Silhouette

Supports = dict[Silhouette, list[Silhouette]]  # for each thing that is off the ground, those that it rests on

CONTACT_GAP = 6, 0.1  # between a base and what it rests on: pixels, plus a share of the lesser height for the crack
LEAST_CONTACT = 3  # columns
CLEARANCE = 0.15  # of the lower one's height: what rests on it ends at least this far above its base
# The evidence that it rests on them and is not behind them. It does if the sum is above 0.
WEIGHTS = {
    "off balance": -3.0,  # its middle is not over the contact
    "hidden": -3.0,  # they make a dent in its outline
    "hides": 1.0,  # it makes a dent in theirs
    "alike": 0.6,
    "centred": 1.0,  # it is right over them, which is rare by chance
    "on a stack": 1.0,  # they are off the ground themselves. It counts double for one that is centred.
    "leafy": 1.5,  # it is ragged, like a plant, which is held and need not balance
    "level with its like": -2.5,  # a like thing stands apart at the same level, and on nothing
    "on balls": -3.5,
    "on leaves": -2.0,  # what is under it is ragged, like a plant
    "on a point": -2.0,  # what is under it is tall and ends in a head or a neck
    "top-heavy": -2.0,
    "slight contact": -1.0,
    "set back": -5.0,  # depth puts its base behind them
    "in touch": 1.5,  # depth puts its base at them
}
PRIOR = -0.3
BALANCE = -0.05, 0.4  # how far its middle is outside the contact, as a share of its radius
DENT = 0.04, 0.16  # the mean depth of a dent, as a share of its width: from the masks' noise to a clear one
CENTRED = 0.2, 0.08  # of the lesser width: how far its middle is from theirs, from aside to right over
RAGGED = 1.1, 1.3  # its outline's length in pixels over its convex hull's
TOP_HEAVY = 1.8, 3.5  # its width over theirs
SETBACK = 0.3, 0.7  # in widths of the narrower one: from a base that is at its support to one that is behind it
TALL, POINTED, TOP_ROW = (1.3, 1.8), (0.7, 0.5), 0.06  # height over width, and the share of its width at this far down
CONTACT_SHARE = 0.5, 0.15  # of its base, from ample to slight

ABOVE_FOOT = 0.35  # of its height: a base that is this far above a stack's foot is not on the same ground
FLOATING = 0.25  # if more of a stack's members would float, they are a cluster on the ground that is seen from above

CAP_AREA = 0.2  # of the lower one's area: a smaller thing on the middle of its top is a lid or a cap
CAP_OFFSET = 0.2  # of the top's width: how far off its middle that may be
LEAFY = 1.25  # a thing whose outline is this many times as long as its convex hull's is a plant in its pot
ENCLOSED = 0.8  # of a part's area is inside the whole's convex hull, as a mixer's bowl is
SEAM = 2  # pixels: half of the widest gap that is closed between two parts of one object


def find_supports(
    things: Sequence[Silhouette], balls: Collection[Silhouette] = (), relief: Relief | None = None
) -> Supports:
    supports: Supports = {}
    for upper in sorted(things, key=lambda each: -each.box[3]):
        contacts = {lower: columns for lower in things if len(columns := contact(upper, lower)) >= LEAST_CONTACT}
        # A thin thing's base is near the second one down too, but it rests on the first alone.
        deeper = {each for lower in contacts for each in supports.get(lower, ())}
        contacts = {lower: columns for lower, columns in contacts.items() if lower not in deeper}
        if not contacts:
            continue
        cues = _cues(upper, contacts)
        cues["on balls"] = any(each in balls or each.is_round for each in contacts)
        cues["on a stack"] = any(each in supports for each in contacts) * (1 + cues["centred"])
        cues["level with its like"] = max((likeness(upper, each) for each in _free_beside(upper, things)), default=0)
        cues |= _depth_cues(upper, contacts, relief) if relief else {}
        if PRIOR + sum(WEIGHTS[name] * cue for name, cue in cues.items()) > 0:
            supports[upper] = list(contacts)
    for stack in stacks_of(supports):
        if len(floating(stack, supports)) > FLOATING * len(stack):
            supports = {upper: under for upper, under in supports.items() if upper not in stack}
    return supports


def _free_beside(thing: Silhouette, things: Sequence[Silhouette]) -> list[Silhouette]:
    level = [each for each in things if abs(each.box[3] - thing.box[3]) < CLEARANCE * thing.height]
    return [it for it in level if not any(each is not it and it.touches(each) for each in things)]


def stacks_of(supports: Supports) -> list[set[Silhouette]]:
    stacks: list[set[Silhouette]] = []
    for upper, under in supports.items():
        met = [stack for stack in stacks if stack & {upper, *under}]
        stacks = [*(stack for stack in stacks if stack not in met), {upper, *under}.union(*met)]
    return stacks


def floating(stack: set[Silhouette], supports: Supports) -> list[Silhouette]:
    """The members that rest on nothing that was found, though they are well above the stack's foot."""
    foot = max(each.box[3] for each in stack)
    return [each for each in stack if each not in supports and foot - each.box[3] > ABOVE_FOOT * each.height]


def contact(upper: Silhouette, lower: Silhouette) -> Array:
    """The columns in which `lower` is right under the base of `upper`."""
    gap = round(CONTACT_GAP[0] + CONTACT_GAP[1] * min(upper.height, lower.height))
    is_above = upper.box[3] <= lower.box[3] - CLEARANCE * lower.height and upper.box[1] < lower.box[3] - gap
    if not is_above or lower.box[1] > upper.box[3] + gap or upper.box[0] > lower.box[2] or upper.box[2] < lower.box[0]:
        return np.empty(0)
    columns, rows = upper.base.astype(int).T
    under = lower.mask[(rows + np.arange(gap)[:, None]).clip(0, len(lower.mask) - 1), columns]
    return np.asarray(columns[under.any(axis=0)], float)


def _cues(upper: Silhouette, contacts: dict[Silhouette, Array]) -> dict[str, float]:
    columns = np.concatenate(list(contacts.values()))
    hidden, hides = (
        sum(inside_hull(*pair) for pair in pairs) / len(columns) ** 2
        for pairs in ([(each, upper) for each in contacts], [(upper, each) for each in contacts])
    )
    left, right = min(each.span[0] for each in contacts), max(each.span[1] for each in contacts) + 1
    leafy = ramp(upper.raggedness[1], *RAGGED)
    return {
        "off balance": ramp(max(columns.min() - upper.middle, upper.middle - columns.max()) / upper.radius, *BALANCE),
        "hidden": ramp(hidden - hides, *DENT),
        "hides": ramp(hides - hidden, 0, DENT[1]),
        "alike": max(likeness(upper, each) for each in contacts),
        "centred": ramp(abs(upper.middle - (left + right) / 2) / min(right - left, upper.width), *CENTRED),
        "leafy": leafy,
        "on leaves": min(ramp(each.raggedness[0], *RAGGED) for each in contacts),
        "on a point": (1 - leafy) * min(_pointed(each) * (upper.area > CAP_AREA * each.area) for each in contacts),
        "top-heavy": ramp(2 * upper.radius / (right - left), *TOP_HEAVY),
        "slight contact": ramp(len(columns) / len(upper.base), *CONTACT_SHARE),
    }


def _pointed(thing: Silhouette) -> float:
    top = float(np.ptp(thing.rows[int(TOP_ROW * thing.height)]))
    return ramp(thing.height / thing.width, *TALL) * ramp(top / thing.width, *POINTED)


def _depth_cues(upper: Silhouette, contacts: dict[Silhouette, Array], relief: Relief) -> dict[str, float]:
    known = [gap for lower, columns in contacts.items() if (gap := relief.setback(upper, lower, columns)) is not None]
    behind = ramp(min(known, default=0), *SETBACK)
    return {"set back": behind, "in touch": 1 - behind} if known else {}


def is_part(upper: Silhouette, lower: Silhouette, rests: bool) -> bool:
    """Whether they move as one. `rests` says that `upper` rests on `lower` alone."""
    if upper.box[3] < lower.box[3] and inside_hull(upper, lower) > ENCLOSED * upper.area and upper.touches(lower):
        return True
    top = lower.rows[: math.ceil(lower.height / 4)]
    left, right = top[:, 0].min(), top[:, 1].max()
    is_cap = upper.area < CAP_AREA * lower.area and abs(upper.middle - (left + right) / 2) < CAP_OFFSET * (right - left)
    return rests and bool(is_cap or max(upper.raggedness) > LEAFY)


def joined(silhouettes: Sequence[Silhouette]) -> Silhouette:
    """Their union, with the seams between them closed."""
    mask = np.any([each.mask for each in silhouettes], axis=0)
    return Silhouette(mask | erode(dilate(mask, SEAM), SEAM))


def lowest_under(thing: Silhouette, supports: Supports) -> Silhouette:
    """The foot of its stack."""
    while thing in supports:
        thing = max(supports[thing], key=lambda each: each.box[3])
    return thing
