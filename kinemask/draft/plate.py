"""The picture without the objects that have moved, or their shadows."""

from concurrent.futures import Executor
from functools import cached_property

import numpy as np
from PIL import Image
from scipy import ndimage

from ..picture import Mask, bounds
from .cutouts import LIT, Layer, cut_out, with_strays
from .holes import Pixels, fill
from .shadows import find_shadow, like_the_floor, relit
from .staging import Stage
from .things import Box, Thing, crop, grown, hull, polygon_mask


class Plate:
    def __init__(self, stage: Stage, pool: Executor) -> None:
        self.image = stage.picture.copy()
        self._stage, self._pool = stage, pool
        self._picture = np.asarray(stage.picture)
        self._standing = dict(stage.things)
        self._unit = max(1.0, stage.zoom)  # how many pixels an outline may be out by
        self._rim = round(3 * self._unit)

    def lift(self, index: int) -> tuple[Layer, Layer | None]:
        """Takes an object off the plate, and gives its cut-out and its shadow."""
        thing = with_strays(self._picture, self._standing.pop(index), [*self._standing.values()], self._unit)
        cutout = self._pool.submit(self._cut_out, index, thing)
        reach = 1.3 * max(thing.width, 0.7 * thing.height)
        box = thing.around(1.1 * reach)
        others = np.zeros_like(crop(thing.mask, box))
        for other in self._standing.values():
            others |= crop(other.mask, box)
        hole, hidden = grown(crop(thing.mask, box), self._rim), grown(others, self._rim)
        pixels = np.array(self.image.crop(box), np.float32)
        base, *rivals = (self._base(each, box) for each in (index, *self._standing))
        floor = self._floor(pixels, base, box, thing) & ~hidden & ~hole
        light = find_shadow(
            pixels, floor, base, [*rivals, self._strangers(box) & ~floor & ~grown(hole, 2 * self._rim)], reach
        )
        shadow = None
        if (shaded := light.min(axis=2) < 0.99).any():
            part = Thing(shaded).around(8)
            crop(pixels, part)[:] = np.where(
                crop(others, part)[..., None],
                crop(pixels, part),
                relit(*(crop(each, part) for each in (pixels, light, floor))),
            )
            shadow = _faded_out(crop(light, part), (box[0] + part[0], box[1] + part[1]), self.image.size)
        self._paint(pixels, hole & ~others, hidden, box)
        self.image.paste(Image.fromarray(np.rint(pixels).clip(0, 255).astype(np.uint8)), box[:2])
        self._restore_behind(index, thing)
        return cutout.result(), shadow

    def _paint(self, pixels: Pixels, hole: Mask, hidden: Mask, box: Box) -> None:
        """The surface is painted from the surface alone, and the backdrop from the backdrop."""
        if not hole.any():
            return
        part = Thing(hole).around(0.8 * Thing(hole).width + 4 * self._rim)
        pixels, hole, hidden = crop(pixels, part), crop(hole, part), crop(hidden, part)
        outer = grown(hole, self._rim) & (hole | ~hidden)
        surface = np.zeros_like(hole) if self._open_surface is None else crop(crop(self._open_surface, box), part)
        ring = grown(outer, 2 * self._rim) & ~outer
        bare, back = ~grown(~surface, self._rim), ~grown(surface, self._rim)
        beside = np.argwhere(_snapped(pixels, ring & ~hidden, surface, bare, back, self._rim) & ring)[:, ::-1]
        if len(beside) < 50:
            filled = fill(pixels, outer, hidden)
        else:
            under = polygon_mask(hull(beside.astype(float) + 0.5), hole.shape)
            weight = ndimage.gaussian_filter(under.astype(np.float32), 0.7 * self._unit)[..., None]
            floor = self._pool.submit(fill, pixels, outer & grown(under, self._rim), hidden | outer | ~bare)
            filled = fill(pixels, outer & grown(~under, self._rim), hidden | outer | ~back) * (1 - weight)
            filled += floor.result() * weight
        alpha = np.maximum(2 * ndimage.uniform_filter(hole.astype(np.float32), 2 * self._rim + 1), hole).clip(0, 1)
        pixels += (filled - pixels) * (alpha * outer)[..., None]

    @cached_property
    def _open_surface(self) -> Mask | None:
        """A floor or a table top that is known well."""
        surface, mask = self._stage.simulation.surface, self._stage.surface
        return (
            mask if surface and surface.sure and not surface.stands_free and mask is not None and mask.any() else None
        )

    def _strangers(self, box: Box) -> Mask:
        """Holes in the surface, which are objects that the search had no need of."""
        if self._open_surface is None:
            return np.zeros((box[3] - box[1], box[2] - box[0]), bool)
        surface = crop(self._open_surface, box)
        inside = polygon_mask(Thing(self._open_surface).hull - box[:2], surface.shape)
        return ~grown(surface | ~inside, 2 * self._rim)

    def _restore_behind(self, index: int, thing: Thing) -> None:
        """Makes up the parts of other objects that this one hid."""
        nearness = self._stage.nearness[0]
        for other in sorted(self._standing, key=lambda each: nearness[each]):
            if nearness[other] < nearness[index] and thing.touches(self._standing[other], self._rim):
                mended, box = self.image.copy(), thing.around(self._rim)
                self._cut_out(other, self._standing[other]).paste(mended)
                self.image.paste(mended.crop(box), box[:2], Image.fromarray(grown(crop(thing.mask, box), self._rim)))

    def _cut_out(self, index: int, thing: Thing) -> Layer:
        things, nearness = self._stage.things, self._stage.nearness[0]
        nearer = [each for other, each in things.items() if nearness[other] > nearness[index]]
        return cut_out(self._picture, thing, nearer, self._unit)

    def _base(self, index: int, box: Box) -> Mask:
        return polygon_mask(hull(self._stage.footprint(index)) - box[:2], (box[3] - box[1], box[2] - box[0]))

    def _floor(self, pixels: Pixels, base: Mask, box: Box, thing: Thing) -> Mask:
        """Where a shadow may lie. SAM2 leaves a deep one out of the surface, so the ground around the base counts."""
        surface, mask = self._stage.simulation.surface, self._stage.surface
        near, around = (grown(base, round(reach * thing.radius)) for reach in (0.3, 2.5))
        near[: bounds(base)[1] if base.any() else None] = False
        if surface is None or mask is None or not mask.any():
            around[: bounds(base)[1] if base.any() else None] = False
            return near | around & like_the_floor(pixels, near & ~crop(thing.mask, box))
        inner = ~grown(~crop(mask, box), self._rim)
        within = ~grown(~polygon_mask(Thing(mask).hull - box[:2], near.shape), self._rim)
        if surface.stands_free and (surface.sure or surface.thing.height > thing.radius):
            return inner
        return inner | (near | around & like_the_floor(pixels, inner & around)) & within


def _snapped(pixels: Pixels, ring: Mask, surface: Mask, bare: Mask, back: Mask, rim: int) -> Mask:
    """The surface with its edge moved to where the colour changes, or the painted edge would have a step."""
    edge = ring & ~bare & ~back
    sides = [pixels[ring & side & grown(edge, rim)] for side in (bare, back)]
    if not all(map(len, sides)):
        return surface
    to_surface, to_backdrop = (np.abs(pixels[edge] - np.median(side, axis=0)).sum(axis=1) for side in sides)
    snapped = surface.copy()
    snapped[edge] = to_surface < to_backdrop
    return snapped


def _faded_out(light: Pixels, corner: tuple[int, int], size: tuple[int, int]) -> Layer:
    """Where the picture's border cuts a shadow, it tails off beyond, so that it brings no straight cut in."""
    (left, top), (height, width), tail = corner, light.shape[:2], max(light.shape) // 4
    margins = tail * np.array([[top == 0, top + height == size[1]], [left == 0, left + width == size[0]], [0, 0]])
    light = np.pad(light, margins, "linear_ramp", end_values=1)
    return Layer(Image.fromarray(np.rint(light * LIT).astype(np.uint8)), (left - margins[1, 0], top - margins[0, 0]))
