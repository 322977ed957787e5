"""Finds the objects in a region of the picture, by asking SAM2 about the places in it that are not yet known."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import ndimage

from .. import limits
from ..physics import Array
from ..picture import Mask
from ..runtime import Runtime
from ..selection import Candidate, View
from .relations import inside_hull, is_behind, is_furniture, is_gap, is_shadow, joined, one_object, overlaps, rides
from .surface import Surface
from .things import Thing, grown, polygon_mask

# The questions that may find nothing, for each arrow: near the surface, above it, and at full resolution.
PROBES = {"low": 13, "high": 2, "close": 3}
CELL = 4  # pixels: places are chosen on a coarser grid


class Search:
    def __init__(self, view: View, colours: Array, pushed: Sequence[Thing], surface: Surface | None) -> None:
        self.pushed = list(pushed)  # they gain what rides on them
        self._view, self._colours, self._surface = view, colours, surface
        self._size = colours.shape[1], colours.shape[0]
        self._movers = np.any([thing.mask for thing in pushed], axis=0)
        self._known = grown(self._movers, 3) | (surface.thing.mask if surface else False)
        self._probes = {part: most * len(pushed) for part, most in PROBES.items()}
        self._found: list[Thing] = []

    @property
    def found(self) -> list[Thing]:
        things = [*self.pushed, *self._found]
        return [
            thing
            for thing in self._found
            if not is_gap(thing, things, self._colours)
            and not any(is_shadow(thing, owner, self._colours) for owner in things)
        ]

    def explore(self, region: Mask, runtime: Runtime) -> bool:
        """True if it found anything. What can be struck is on the surface, so the backdrop gets few questions."""
        before = [*self.pushed, *self._found]
        self._probe(region & self._low, "low", runtime)
        for thing in self.found:
            if np.count_nonzero(thing.mask & region) > 0.9 * thing.area:  # so it moves
                self._look_on_top(thing)
        self._probe(region & ~self._low, "high", runtime)
        return [*self.pushed, *self._found] != before

    @cached_property
    def _low(self) -> Mask:
        low = np.zeros_like(self._movers)
        low[min(thing.box[3] - thing.height // 2 for thing in self.pushed) :] = True
        if self._surface and not self._surface.stands_free:
            low |= polygon_mask(self._surface.thing.hull, low.shape)
        return low

    def _look_on_top(self, thing: Thing) -> None:
        """For a cap or a lid, which is too small for the widest patch ever to be on it."""
        x, y = round(float(thing.rows[: 1 + thing.height // 20].mean())), thing.box[1] - 8
        if y >= 0 and x < self._size[0] and not self._known[y, x]:
            self._ask((x, y))
            self._known[max(0, y - 4) : y + 5, max(0, x - 4) : x + 5] = True

    def _probe(self, region: Mask, part: str, runtime: Runtime) -> None:
        """Asks at the middle of the widest unknown patch until none is left."""
        while self._probes[part] and self._probes["close"]:
            runtime.check()
            (x, y), room = _deepest(region & ~self._known)
            if room < 1.5 * CELL:
                return
            count = len(self._found)
            looked_closely = self._ask((x, y))
            if len(self._found) == count or count >= limits.OBJECTS:
                self._probes[part] -= 1
                self._probes["close"] -= looked_closely
            reach = max(12, int(0.6 * room))
            self._known[max(0, y - reach) : y + reach, max(0, x - reach) : x + reach] = True

    def _ask(self, pixel: tuple[int, int]) -> bool:
        """True if a rough answer was promising enough to ask again at full resolution."""
        rough = self._candidates(pixel, rough=True)
        if self._object(rough, crisp=0.7):
            if thing := self._object(self._candidates(pixel), crisp=0.85):
                self._add(thing)
            return True
        for backdrop in (each for each in rough if each.border > 0.02 and each.confidence > 0.7):
            self._known |= backdrop.mask(self._size) & (backdrop.stability > 0.85)
        return False

    def _candidates(self, pixel: tuple[int, int], rough: bool = False) -> list[Candidate]:
        return self._view.candidates([(pixel[0] / self._size[0], pixel[1] / self._size[1])], rough=rough)

    def _object(self, candidates: Sequence[Candidate], crisp: float) -> Thing | None:
        """The most whole of SAM2's answers that could be an object here, if SAM2 is sure of anything."""
        if not any(each.confidence > 0.4 and each.stability > crisp for each in candidates):
            return None
        chosen = None
        for candidate in candidates:
            thing = self._as_thing(candidate, crisp) if chosen is None or candidate.confidence > 0.7 else None
            if thing and (chosen is None or self._is_one_of_two(thing, chosen)):
                chosen = thing
        return chosen

    def _as_thing(self, candidate: Candidate, crisp: float) -> Thing | None:
        if candidate.stability <= crisp - 0.2 * (not candidate.border) or candidate.unity <= 0.9:
            return None
        mask = candidate.mask(self._size)
        if np.count_nonzero(mask & self._movers) >= 0.1 * np.count_nonzero(mask):
            return None
        thing = Thing(mask & ~self._movers)
        doubtful = any(thing.cut) and candidate.confidence < 0.7
        return thing if not doubtful and self._may_stand_here(thing) else None

    def _is_one_of_two(self, part: Thing, whole: Thing) -> bool:
        """SAM2 also offers two objects side by side, or one before the other, as a whole."""
        rest = whole.mask & ~grown(part.mask, 3)
        if not 0.2 * whole.area < np.count_nonzero(rest) < 0.8 * whole.area:
            return False
        other = Thing(rest)
        stands = self._surface is not None and all(self._is_grounded(each, self._surface) for each in (part, other))
        stacked = max(part.box[1], other.box[1]) > min(part.box[3], other.box[3]) - 0.5 * min(part.height, other.height)
        upper, lower = sorted((part, other), key=lambda each: each.box[3])
        return is_behind(upper, lower) if stacked else stands and not one_object(part, other)

    def _add(self, thing: Thing) -> None:
        """Joined to those that are parts of one object with it: a label, or an egg in its cup."""
        self._known |= grown(thing.mask, 3)
        for index, mover in enumerate(self.pushed):
            if rides(thing, mover) or (rides(mover, thing) and thing.width < 1.3 * mover.width):
                self.pushed[index] = joined([mover, thing])
                self._movers = self._movers | thing.mask
                self._found = [other for other in self._found if not overlaps(other, thing)]
                return
        for other in self._found:
            if overlaps(other, thing) and self._is_one_of_two(other, thing):
                thing = Thing(thing.mask & ~grown(other.mask, 2))
        parts = [other for other in self._found if one_object(thing, other)]
        whole = joined([thing, *parts])
        kept = [whole if other in parts else other for other in self._found if other not in parts[1:]]
        self._found = kept if parts else [*kept, thing]

    def _may_stand_here(self, thing: Thing) -> bool:
        """Not a speck, a patch of the floor, the backdrop, or something beyond the surface."""
        if any(rides(thing, other) for other in (*self.pushed, *self._found)):
            return True
        mover = min(self.pushed, key=lambda each: each.area)
        if thing.area < 0.015 * mover.area or thing.height < 0.1 * min(mover.height, 2 * mover.radius):
            return False
        is_low = thing.height < 0.6 * thing.width
        if (thing.cut[0] and thing.cut[2]) or (thing.cut[3] and (is_furniture(thing, self.pushed) or is_low)):
            return False
        is_strip = (thing.cut[0] or thing.cut[2]) and thing.width > 1.2 * thing.height
        if is_strip and thing.box[3] < mover.box[3] - 0.05 * mover.height and thing.height < 1.5 * mover.height:
            return False  # of the backdrop, behind it
        if any(thing.cut) and any(inside_hull(each, thing) > 0.3 * each.area for each in self.pushed):
            return False  # the wall behind it
        if self._surface is None:
            return not is_furniture(thing, self.pushed) and bool((thing.mask & self._low).any())
        left, _, right, _ = self._surface.thing.box
        if self._surface.sure and self._surface.stands_free and (any(thing.cut) or not left < thing.middle < right):
            return False
        on_it = np.count_nonzero(thing.mask & self._surface.thing.mask) > 0.5 * thing.area
        return not (on_it and self._surface.sure) and self._is_grounded(thing, self._surface)

    def _is_grounded(self, thing: Thing, surface: Surface) -> bool:
        """Whether the surface, or an object that hides it, is right under its lowest part."""
        if thing.cut[3] or (not surface.sure and thing.box[3] > self.pushed[0].box[3] - 0.3 * self.pushed[0].height):
            return True
        columns, rows = thing.underside[thing.underside[:, 1] > thing.box[3] - 0.2 * thing.height].astype(int).T
        below = (rows + np.arange(2, 10 + round(0.12 * thing.radius), 2)[:, None]).clip(0, self._size[1] - 1), columns
        nearer = [other for other in (*self.pushed, *self._found) if other.box[3] < thing.box[3] + 0.6 * other.height]
        masks = surface.thing.mask, *(other.mask for other in nearer)
        ground = np.any(masks, axis=0)
        if thing.box[3] > self.pushed[0].box[3] - 0.35 * self.pushed[0].height:
            return bool(ground[below].mean() > 0.15)
        # Far back, it could be a patch of the backdrop, which has the surface under it but not beside it.
        row = max(0, thing.box[3] - 4 - round(0.3 * min(thing.radius, thing.height)))
        sides = [ground[row, max(0, round(end) - 12) : round(end) + 12].any() for end in thing.span]
        return bool(ground[below].mean() > 0.15 and all(sides))


def _deepest(mask: Mask) -> tuple[tuple[int, int], float]:
    """The pixel that is furthest inside a mask, and how far."""
    cells = np.pad(mask[CELL // 2 :: CELL, CELL // 2 :: CELL], 1)
    depth = np.asarray(ndimage.distance_transform_edt(cells))[1:-1, 1:-1]
    row, column = (int(at) * CELL + CELL // 2 for at in np.unravel_index(depth.argmax(), depth.shape))
    return (column, row), float(depth.max()) * CELL
