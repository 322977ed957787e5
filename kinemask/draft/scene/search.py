"""Finds the objects in a region of the picture, by asking SAM2 about the places in it that are not yet known."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import ndimage

from ...base import limits
from ...base.types import Array, Mask
from ...runtime import Runtime
from ...selection import Candidate, View
from .geometry import dilate, polygon_mask
from .placement import is_grounded, may_stand
from .records import Surface
from .relations import SEAM, is_behind, is_gap, is_shadow, joined, one_object, overlaps, rides
from .silhouettes import Silhouette

# How many prompts may find nothing, for each arrow: near the surface, above it, and at full resolution.
PROBES = {"low": 13, "high": 2, "close": 3}
CELL = 4  # pixels: prompts are placed on a grid this coarse, for speed
NARROWEST_PATCH = 1.5 * CELL  # pixels from its middle to its edge: a narrower patch holds no object
KNOWN_MARGIN = 3  # pixels around a known mask that count as known, since SAM2's outlines are rough
ASKED_PIXELS, ASKED_SHARE = 12, 0.6  # a prompt marks this much around it as known: pixels, or of its patch if more
SWEPT_SHARE = 0.9  # of an object's area inside the explored region shows that it moves
CAP_HEIGHT = 8  # pixels above an object at which SAM2 is asked for its cap

# SAM2's scores run from 0 to 1. A mask's stability must be above these to count as crisp: at half resolution, where
# outlines are softer, and at full resolution.
ROUGH_CRISP, CRISP = 0.7, 0.85
INSIDE_ALLOWANCE = 0.2  # less stability will do for a mask clear of the border, which is seldom backdrop
PLAUSIBLE, CONFIDENT = 0.4, 0.7  # SAM2's confidence that any object is there, and in one particular mask
ONE_PIECE = 0.9  # of an object's mask lies in its largest piece
BACKDROP_BORDER = 0.02  # of the picture's border: a confident mask that covers more and is no object is backdrop
PUSHED_SHARE = 0.1  # of a mask's area: with more on a pushed object, it is that object again

HALF_SHARES = 0.2, 0.8  # of a whole's area: a rest that is smaller or larger is no second object
STACKED_OVERLAP = 0.5  # of the shorter one's height: masks that share fewer rows lie one above the other
CARRIER_WIDTH = 1.3  # times a pushed object's width: a narrower one under it is its holder, and goes along


class Search:
    def __init__(self, view: View, colours: Array, pushed: Sequence[Silhouette], surface: Surface | None) -> None:
        self.pushed = list(pushed)  # each is joined with whatever is found to ride on it
        self._view, self._colours, self._surface = view, colours, surface
        self._size = colours.shape[1], colours.shape[0]
        self._pushed_mask = np.any([silhouette.mask for silhouette in pushed], axis=0)
        self._known = dilate(self._pushed_mask, KNOWN_MARGIN) | (surface.silhouette.mask if surface else False)
        self._probes = {part: most * len(pushed) for part, most in PROBES.items()}
        self._found: list[Silhouette] = []

    @property
    def found(self) -> list[Silhouette]:
        silhouettes = [*self.pushed, *self._found]
        return [
            silhouette
            for silhouette in self._found
            if not is_gap(silhouette, silhouettes, self._colours)
            and not any(is_shadow(silhouette, owner, self._colours) for owner in silhouettes)
        ]

    def explore(self, region: Mask, runtime: Runtime) -> bool:
        """Returns whether it found anything. What can be struck is on the surface, so most prompts go there."""
        before = [*self.pushed, *self._found]
        self._probe(region & self._low, "low", runtime)
        for silhouette in self.found:
            if np.count_nonzero(silhouette.mask & region) > SWEPT_SHARE * silhouette.area:
                self._look_on_top(silhouette)
        self._probe(region & ~self._low, "high", runtime)
        return [*self.pushed, *self._found] != before

    @cached_property
    def _low(self) -> Mask:
        """The surface, and all that is below the middle of a pushed object."""
        low = np.zeros_like(self._pushed_mask)
        low[min(silhouette.box[3] - silhouette.height // 2 for silhouette in self.pushed) :] = True
        if self._surface and not self._surface.stands_free:
            low |= polygon_mask(self._surface.silhouette.hull, low.shape)
        return low

    def _look_on_top(self, silhouette: Silhouette) -> None:
        """Asks for a cap or a lid, which is too small to be hit by a prompt in the middle of a patch."""
        x, y = round(float(silhouette.rows[: 1 + silhouette.height // 20].mean())), silhouette.box[1] - CAP_HEIGHT
        if y >= 0 and x < self._size[0] and not self._known[y, x]:
            self._ask((x, y))
            self._known[max(0, y - CELL) : y + CELL + 1, max(0, x - CELL) : x + CELL + 1] = True

    def _probe(self, region: Mask, part: str, runtime: Runtime) -> None:
        """Asks at the middle of the widest unknown patch until none is left."""
        while self._probes[part] and self._probes["close"]:
            runtime.check()
            (x, y), room = _deepest(region & ~self._known)
            if room < NARROWEST_PATCH:
                return
            count = len(self._found)
            looked_closely = self._ask((x, y))
            if len(self._found) == count or count >= limits.OBJECTS:
                self._probes[part] -= 1
                self._probes["close"] -= looked_closely
            reach = max(ASKED_PIXELS, int(ASKED_SHARE * room))
            self._known[max(0, y - reach) : y + reach, max(0, x - reach) : x + reach] = True

    def _ask(self, pixel: tuple[int, int]) -> bool:
        """Prompts SAM2 at half resolution. Returns whether that was promising enough to repeat at full resolution."""
        rough = self._candidates(pixel, rough=True)
        if self._object(rough, ROUGH_CRISP):
            if silhouette := self._object(self._candidates(pixel), CRISP):
                self._add(silhouette)
            return True
        for backdrop in (each for each in rough if each.border > BACKDROP_BORDER and each.confidence > CONFIDENT):
            self._known |= backdrop.mask(self._size) & (backdrop.stability > CRISP)
        return False

    def _candidates(self, pixel: tuple[int, int], rough: bool = False) -> list[Candidate]:
        return self._view.candidates([(pixel[0] / self._size[0], pixel[1] / self._size[1])], rough=rough)

    def _object(self, candidates: Sequence[Candidate], crisp: float) -> Silhouette | None:
        """The most whole of SAM2's answers that could be an object here, if SAM2 is sure of anything."""
        if not any(each.confidence > PLAUSIBLE and each.stability > crisp for each in candidates):
            return None
        chosen = None
        for candidate in candidates:
            silhouette = (
                self._as_silhouette(candidate, crisp) if chosen is None or candidate.confidence > CONFIDENT else None
            )
            if silhouette and (chosen is None or self._is_pair(silhouette, chosen)):
                chosen = silhouette
        return chosen

    def _as_silhouette(self, candidate: Candidate, crisp: float) -> Silhouette | None:
        if candidate.stability <= crisp - INSIDE_ALLOWANCE * (not candidate.border) or candidate.unity <= ONE_PIECE:
            return None
        mask = candidate.mask(self._size)
        if np.count_nonzero(mask & self._pushed_mask) >= PUSHED_SHARE * np.count_nonzero(mask):
            return None
        silhouette = Silhouette(mask & ~self._pushed_mask)
        doubtful = any(silhouette.truncated) and candidate.confidence < CONFIDENT
        if doubtful or not may_stand(silhouette, self.pushed, self._found, self._surface, self._low):
            return None
        return silhouette

    def _is_pair(self, part: Silhouette, whole: Silhouette) -> bool:
        """Whether `whole` is `part` and a second object, beside it or behind it. SAM2 offers such pairs as one."""
        rest = whole.mask & ~dilate(part.mask, KNOWN_MARGIN)
        if not HALF_SHARES[0] * whole.area < np.count_nonzero(rest) < HALF_SHARES[1] * whole.area:
            return False
        other = Silhouette(rest)
        stands = self._surface is not None and all(
            is_grounded(each, self.pushed, self._found, self._surface) for each in (part, other)
        )
        shared_rows = min(part.box[3], other.box[3]) - max(part.box[1], other.box[1])
        stacked = shared_rows < STACKED_OVERLAP * min(part.height, other.height)
        upper, lower = sorted((part, other), key=lambda each: each.box[3])
        return is_behind(upper, lower) if stacked else stands and not one_object(part, other)

    def _add(self, silhouette: Silhouette) -> None:
        """Adds it, joined with any other part of the same object, such as a label, or an egg in its cup."""
        self._known |= dilate(silhouette.mask, KNOWN_MARGIN)
        for index, pushed in enumerate(self.pushed):
            if rides(silhouette, pushed) or (
                rides(pushed, silhouette) and silhouette.width < CARRIER_WIDTH * pushed.width
            ):
                self.pushed[index] = joined([pushed, silhouette])
                self._pushed_mask = self._pushed_mask | silhouette.mask
                self._found = [other for other in self._found if not overlaps(other, silhouette)]
                return
        for other in self._found:
            if overlaps(other, silhouette) and self._is_pair(other, silhouette):
                silhouette = Silhouette(silhouette.mask & ~dilate(other.mask, SEAM))
        parts = [other for other in self._found if one_object(silhouette, other)]
        whole = joined([silhouette, *parts])
        kept = [whole if other in parts else other for other in self._found if other not in parts[1:]]
        self._found = kept if parts else [*kept, silhouette]


def _deepest(mask: Mask) -> tuple[tuple[int, int], float]:
    """The pixel that is furthest inside a mask, and how far."""
    cells = np.pad(mask[CELL // 2 :: CELL, CELL // 2 :: CELL], 1)
    depth = np.asarray(ndimage.distance_transform_edt(cells))[1:-1, 1:-1]
    row, column = (int(at) * CELL + CELL // 2 for at in np.unravel_index(depth.argmax(), depth.shape))
    return (column, row), float(depth.max()) * CELL
