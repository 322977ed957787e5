"""The clean plate: the picture without the objects that have moved, or their shadows."""

from concurrent.futures import Executor
from functools import cached_property

import numpy as np
from PIL import Image
from scipy import ndimage

from ...base.types import Mask, PixelBox
from ...picture import bounds
from ..scene.geometry import convex_hull, crop, dilate, erode, polygon_mask
from ..scene.silhouettes import Silhouette
from .cutouts import LIT, Layer, cut_out, whole_ball, with_thin_parts
from .inpainting import Pixels, inpaint
from .shadows import find_shadow, floor_coloured, relit
from .staging import Stage

RIM = 3  # pixels of the Scene around a mask that may still hold the object's colour
SHADOW_REACH = 1.3  # a shadow is sought this many times its object's size away
SHADOW_OF_HEIGHT = 0.7  # that size is the object's width, or this share of its height if that is more
CONTEXT = 0.8  # of a hole's width: how much of its surroundings inpainting sees
FEWEST_SURFACE_PIXELS = 50  # beside a hole, for the surface to be inpainted apart from the backdrop
# In radii from an object's base. Within the first, a pixel of any colour may be its shadow. Up to the second, only one
# that has the floor's hue may be.
CONTACT_RADII, SHADOW_RADII = 0.3, 2.5


class Plate:
    def __init__(self, stage: Stage, pool: Executor) -> None:
        self.image = stage.picture.copy()
        self._stage, self._pool = stage, pool
        self._picture = np.asarray(stage.picture)
        self._standing = dict(stage.silhouettes)
        self._unit = max(1.0, stage.zoom)  # how many pixels an outline may be out by
        self._rim = round(RIM * self._unit)

    def lift(self, index: int) -> tuple[Layer, Layer | None]:
        """Takes an object off the plate, and gives its cut-out and its shadow."""
        silhouette = with_thin_parts(self._picture, self._standing.pop(index), [*self._standing.values()], self._unit)
        cutout = self._pool.submit(self._cut_out, index, silhouette)
        reach = SHADOW_REACH * max(silhouette.width, SHADOW_OF_HEIGHT * silhouette.height)
        box = silhouette.around(1.1 * reach)
        others = np.zeros_like(crop(silhouette.mask, box))
        for other in self._standing.values():
            others |= crop(other.mask, box)
        hole, hidden = dilate(crop(silhouette.mask, box), self._rim), dilate(others, self._rim)
        pixels = np.array(self.image.crop(box), np.float32)
        base, *neighbours = (self._base(each, box) for each in (index, *self._standing))
        floor = self._floor(pixels, base, box, silhouette) & ~hidden & ~hole
        light = find_shadow(
            pixels,
            floor,
            base,
            [*neighbours, self._unlisted_objects(box) & ~floor & ~dilate(hole, 2 * self._rim)],
            reach,
        )
        shadow = None
        if (shaded := light.min(axis=2) < 0.99).any():
            part = Silhouette(shaded).around(8)
            shown, lit = crop(pixels, part), relit(*(crop(each, part) for each in (pixels, light, floor)))
            np.copyto(shown, lit, where=~crop(others, part)[..., None])
            shadow = _faded_out(crop(light, part), (box[0] + part[0], box[1] + part[1]), self.image.size)
        self._paint(pixels, hole & ~others, hidden, box)
        self.image.paste(Image.fromarray(np.rint(pixels).clip(0, 255).astype(np.uint8)), box[:2])
        self._restore_behind(index, silhouette)
        return cutout.result(), shadow

    def _paint(self, pixels: Pixels, hole: Mask, hidden: Mask, box: PixelBox) -> None:
        """The surface is painted from the surface alone, and the backdrop from the backdrop."""
        if not hole.any():
            return
        part = Silhouette(hole).around(CONTEXT * Silhouette(hole).width + 4 * self._rim)
        pixels, hole, hidden = crop(pixels, part), crop(hole, part), crop(hidden, part)
        outer = dilate(hole, self._rim) & (hole | ~hidden)
        surface = np.zeros_like(hole) if self._open_surface is None else crop(crop(self._open_surface, box), part)
        ring = dilate(outer, 2 * self._rim) & ~outer
        bare, back = erode(surface, self._rim), ~dilate(surface, self._rim)
        seen = _snapped(pixels, ring & ~hidden, surface, bare, back, self._rim) & ring
        seen[:, [0, -1]] |= (surface & hole)[:, [0, -1]]  # a hole at the picture's side has no ring there
        beside = np.argwhere(seen)[:, ::-1]
        if len(beside) < FEWEST_SURFACE_PIXELS:
            filled = inpaint(pixels, outer, hidden)
        else:
            under = polygon_mask(convex_hull(beside.astype(float) + 0.5), hole.shape)
            weight = ndimage.gaussian_filter(under.astype(np.float32), 0.7 * self._unit)[..., None]
            floor = self._pool.submit(inpaint, pixels, outer & dilate(under, self._rim), hidden | outer | ~bare)
            filled = inpaint(pixels, outer & dilate(~under, self._rim), hidden | outer | ~back) * (1 - weight)
            filled += floor.result() * weight
        alpha = np.maximum(2 * ndimage.uniform_filter(hole.astype(np.float32), 2 * self._rim + 1), hole).clip(0, 1)
        pixels += (filled - pixels) * (alpha * outer)[..., None]

    @cached_property
    def _open_surface(self) -> Mask | None:
        """The surface's mask, if it is a floor or a table top with a reliable outline."""
        surface, mask = self._stage.scene.surface, self._stage.surface
        return (
            mask if surface and surface.sure and not surface.stands_free and mask is not None and mask.any() else None
        )

    def _unlisted_objects(self, box: PixelBox) -> Mask:
        """Objects that are not in the Scene, since nothing came near them. They show as holes in the surface."""
        if self._open_surface is None:
            return np.zeros((box[3] - box[1], box[2] - box[0]), bool)
        surface = crop(self._open_surface, box)
        inside = polygon_mask(Silhouette(self._open_surface).hull - box[:2], surface.shape)
        return ~dilate(surface | ~inside, 2 * self._rim)

    def _restore_behind(self, index: int, silhouette: Silhouette) -> None:
        """Guesses the parts of other objects that this one hid."""
        nearness = self._stage.nearness[0]
        for other in sorted(self._standing, key=lambda each: nearness[each]):
            if nearness[other] < nearness[index] and silhouette.touches(self._standing[other], self._rim):
                mended, box = self.image.copy(), silhouette.around(self._rim)
                self._cut_out(other, self._standing[other]).paste(mended)
                self.image.paste(
                    mended.crop(box), box[:2], Image.fromarray(dilate(crop(silhouette.mask, box), self._rim))
                )

    def _cut_out(self, index: int, silhouette: Silhouette) -> Layer:
        if disc := self._stage.disc(index):
            return whole_ball(self._picture, silhouette, disc, self._unit)
        silhouettes, nearness = self._stage.silhouettes, self._stage.nearness[0]
        nearer = [each for other, each in silhouettes.items() if nearness[other] > nearness[index]]
        return cut_out(self._picture, silhouette, nearer, self._unit, self._stage.cut_sides(index))

    def _base(self, index: int, box: PixelBox) -> Mask:
        return polygon_mask(convex_hull(self._stage.footprint(index)) - box[:2], (box[3] - box[1], box[2] - box[0]))

    def _floor(self, pixels: Pixels, base: Mask, box: PixelBox, silhouette: Silhouette) -> Mask:
        """Where a shadow may lie. SAM2 leaves a deep one out of the surface, so the ground around the base counts."""
        surface, mask = self._stage.scene.surface, self._stage.surface
        near, around = (dilate(base, round(reach * silhouette.radius)) for reach in (CONTACT_RADII, SHADOW_RADII))
        near[: bounds(base)[1] if base.any() else None] = False
        if surface is None or mask is None or not mask.any():
            around[: bounds(base)[1] if base.any() else None] = False
            return near | around & floor_coloured(pixels, near & ~crop(silhouette.mask, box))
        inner = erode(crop(mask, box), self._rim)
        within = erode(polygon_mask(Silhouette(mask).hull - box[:2], near.shape), self._rim)
        if surface.stands_free and (surface.sure or surface.silhouette.height > silhouette.radius):
            return inner
        return inner | (near | around & floor_coloured(pixels, inner & around)) & within


def _snapped(pixels: Pixels, ring: Mask, surface: Mask, bare: Mask, back: Mask, rim: int) -> Mask:
    """The surface with its edge moved to where the colour changes, or the painted edge would have a step."""
    edge = ring & ~bare & ~back
    sides = [pixels[ring & side & dilate(edge, rim)] for side in (bare, back)]
    if not all(map(len, sides)):
        return surface
    to_surface, to_backdrop = (np.abs(pixels[edge] - np.median(side, axis=0)).sum(axis=1) for side in sides)
    snapped = surface.copy()
    snapped[edge] = to_surface < to_backdrop
    return snapped


def _faded_out(light: Pixels, corner: tuple[int, int], size: tuple[int, int]) -> Layer:
    """Fades a shadow out past the picture's border, so that no straight cut slides into view."""
    (left, top), (height, width), tail = corner, light.shape[:2], max(light.shape) // 4
    margins = tail * np.array([[top == 0, top + height == size[1]], [left == 0, left + width == size[0]], [0, 0]])
    light = np.pad(light, margins, "linear_ramp", end_values=1)
    return Layer(Image.fromarray(np.rint(light * LIT).astype(np.uint8)), (left - margins[1, 0], top - margins[0, 0]))
