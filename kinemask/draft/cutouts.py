"""An object lifted out of the picture, with a clean edge and its hidden parts made up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from ..physics import Array
from ..picture import Mask
from .holes import Pixels, blur_known, enlarge, shrink
from .poses import moved
from .things import Box, Thing, crop, grown, polygon_mask

LIT = 128  # in a shadow's layer, the value that changes nothing
SHUTTER = 0.25  # the share of a frame's travel that is blurred


@dataclass(frozen=True, eq=False)
class Layer:
    image: Image.Image
    corner: tuple[int, int]

    @property
    def box(self) -> Box:
        return *self.corner, self.corner[0] + self.image.width, self.corner[1] + self.image.height

    def warped(
        self, map_: Array, size: tuple[int, int], sharp: bool = False, outside: tuple[int, ...] | int = 0
    ) -> "Layer | None":
        """Carried by a (2, 3) map of the picture, and cut to a video of this size. None if it is out of it."""
        left, top, right, bottom = self.box
        corners = moved(map_, np.array([[left, top], [right, top], [left, bottom], [right, bottom]], float))
        low = np.floor(corners.min(axis=0)).clip(-32, np.add(size, 32)).astype(int)
        high = np.ceil(corners.max(axis=0)).clip(-32, np.add(size, 32)).astype(int)
        if (high <= np.maximum(low, 0)).any() or (low >= size).any() or abs(np.linalg.det(map_[:, :2])) < 1e-4:
            return None
        back = np.linalg.inv(map_[:, :2])
        inverse = np.column_stack([back, back @ (low - map_[:, 2]) - self.corner]).ravel().tolist()
        resample = Image.Resampling.BICUBIC if sharp else Image.Resampling.BILINEAR
        image = self.image.transform(tuple(high - low), Image.Transform.AFFINE, inverse, resample, fillcolor=outside)
        return Layer(image, (int(low[0]), int(low[1])))

    def blurred(self, travel: Array) -> "Layer":
        """Smeared along the way that it moves in a frame."""
        length = SHUTTER * float(np.linalg.norm(travel))
        if length < 1.5:
            return self
        shifts = np.rint(np.outer(np.linspace(-0.5, 0.5, min(12, round(length) + 1)), SHUTTER * travel)).astype(int)
        (x0, y0), pixels = shifts.min(axis=0), np.asarray(self.image)
        width, height = np.ptp(shifts, axis=0) + self.image.size
        total = np.zeros((height, width, 4), np.uint16)
        for x, y in shifts - (x0, y0):
            total[y : y + self.image.height, x : x + self.image.width] += pixels
        return Layer(_premultiplied(total // len(shifts)), (self.corner[0] + int(x0), self.corner[1] + int(y0)))

    def paste(self, canvas: Image.Image) -> None:
        canvas.paste(self.image, self.corner, self.image)


def as_it_stands(picture: Pixels, thing: Thing) -> Layer:
    """The picture's own pixels, to be laid over whatever passes behind them."""
    box = thing.around(3)
    alpha = ndimage.gaussian_filter(crop(thing.mask, box).astype(np.float32), 0.6)
    image = Image.fromarray(np.dstack([crop(picture, box), np.rint(alpha * 255)]).astype(np.uint8))
    return Layer(image, box[:2])


def with_strays(picture: Pixels, thing: Thing, others: Sequence[Thing], unit: float) -> Thing:
    """SAM2 drops leaf tips, spouts and straps. They stand out from a plain backdrop, join the object, and end."""
    reach, cell = round(0.22 * max(thing.width, thing.height)) + 4, round(4 * unit)
    box = thing.around(reach + 2 * cell)
    pixels, mask = crop(picture, box).astype(np.float32), crop(thing.mask, box)
    taken = grown(np.any([mask, *(crop(other.mask, box) for other in others)], axis=0), 1)
    small, clear = shrink(pixels, cell), shrink(taken, cell) == 0
    for _ in range(2):  # the second time without what stood out
        backdrop = blur_known(small, clear, 5.0)
        clear &= np.abs(small - backdrop).mean(axis=2) < 20
    difference = np.abs(pixels - enlarge(backdrop, cell, mask.shape)) @ np.full(3, 1 / 3, np.float32)
    odd = (difference > 35) & ~taken
    pieces, count = ndimage.label(grown(odd, round(1.5 * unit)))
    beyond = ~grown(mask, reach)
    beyond[thing.box[3] - box[1] - thing.height // 4 :] = True  # down there it would be its shadow
    numbers = np.setdiff1d(pieces[grown(mask, 2 * cell)], np.append(pieces[beyond], 0))
    strays = odd & np.isin(pieces, numbers)
    plain = np.median(difference[~taken]) < 6 if not taken.all() else False
    if not (count and plain and 0 < strays.sum() < 0.15 * thing.area):
        return thing
    whole = thing.mask.copy()
    crop(whole, box)[:] |= strays | grown(strays, 1) & grown(mask, 1)
    return Thing(whole)


def cut_out(picture: Pixels, thing: Thing, nearer: Sequence[Thing], unit: float) -> Layer:
    """`nearer` are the objects in front of it, and `unit` is how many pixels its outline may be out by."""
    covering = [other for other in nearer if thing.touches(other, round(3 * unit))]
    box = thing.around(4 * unit + 0.3 * thing.width * bool(covering))
    pixels, mask = crop(picture, box).astype(np.float32), crop(thing.mask, box)
    colour, alpha = _matted(pixels, mask, unit)
    if covering:
        cover = grown(np.any([crop(other.mask, box) for other in covering], axis=0), round(3 * unit))
        across = _across(mask, cover)
        hull = polygon_mask(thing.hull - box[:2], mask.shape)
        whole = mask | cover & np.where(cover[:, across], hull, mask[:, across])
        colour = np.where(cover[..., None], _made_up(colour, mask & ~cover, across), colour)
        alpha = np.where(cover, ndimage.gaussian_filter(whole.astype(np.float32), 0.7), alpha)
    return _rounded_off(np.dstack([colour * alpha[..., None], 255 * alpha]), box[:2], thing)


def _across(mask: Mask, cover: Mask) -> NDArray[np.intp]:
    """Each column's mirror image in the object's axis, which is found from the rows that are seen whole."""
    rows = mask.any(axis=1)
    clear = rows & ~(mask & cover).any(axis=1)
    part = mask[clear if clear.sum() > 5 else rows]
    shift = round(float(np.median(part.argmax(axis=1) - part[:, ::-1].argmax(axis=1))))
    return (np.arange(mask.shape[1])[::-1] + shift).clip(0, mask.shape[1] - 1)


def _inner(mask: Mask, reach: int) -> Mask:
    return ~grown(~mask, reach)


def _matted(pixels: Pixels, mask: Mask, unit: float) -> tuple[Pixels, Pixels]:
    """Near the outline, a pixel is as opaque as its colour is nearer the inside's than the outside's."""
    reach = max(1, round(1.5 * unit))
    inside, outside = _inner(mask, reach), ~grown(mask, reach)
    front, back = blur_known(pixels, inside, 2 * reach), blur_known(pixels, outside, 2 * reach)
    thick = grown(inside, 2 * reach)  # a stalk or a wire has no inside to go by
    contrast = np.square(front - back).sum(axis=2)
    seen = (((pixels - back) * (front - back)).sum(axis=2) / (contrast + 1e-3) * 1.4 - 0.2).clip(0, 1)
    drawn = ndimage.gaussian_filter(mask.astype(np.float32), 0.8 * unit)
    trust = 0.7 * thick * contrast / (contrast + 600)
    mixed = ndimage.gaussian_filter(np.where(inside | outside, mask, drawn + trust * (seen - drawn)), 0.5)
    alpha = np.maximum((mixed * 1.5 - 0.4).clip(0, 1), inside).astype(np.float32)
    # What is left of the old background in the rim would show as a halo on a new one.
    stain = (thick & ~inside) * (1 - seen) * trust / 0.7
    return (pixels + stain[..., None] * (front - pixels)).clip(0, 255), alpha


def _made_up(colour: Pixels, seen: Mask, across: NDArray[np.intp]) -> Pixels:
    """For each pixel, the colour across the object's axis, or else the nearest that is seen."""
    if not (inner := _inner(seen, 2)).any():
        return colour
    nearest = ndimage.distance_transform_edt(~inner, return_distances=False, return_indices=True)
    spread = ndimage.gaussian_filter(colour[tuple(nearest)], (2, 2, 0))
    # The far side is lit otherwise, so it lends its pattern alone.
    pattern = (colour - blur_known(colour, inner, 4.0)) * inner[..., None]
    return np.where(inner[..., None], colour, (spread + pattern[:, across]).clip(0, 255))


def _rounded_off(pixels: Pixels, corner: tuple[int, int], thing: Thing) -> Layer:
    """Where the picture's border cuts it, it is carried on by reflection, so that it brings no straight cut in."""
    left, top = corner
    for turns, cut in zip((1, 0, 3, 2), thing.cut, strict=True):  # each cut side is turned to the top
        turned = np.rot90(pixels, -turns)
        edge = np.flatnonzero(turned[min(3, len(turned) - 1), :, 3] > 127)
        if cut and len(edge) > 8 and len(turned) > 8:
            turned = turned.copy()
            turned[:3] = turned[3]
            half, depth = np.ptp(edge) / 2, min(len(turned), math.ceil(0.25 * np.ptp(edge)))
            out = np.hypot(np.arange(depth)[:, None] / depth, (np.arange(turned.shape[1]) - edge[0] - half) / half)
            cap = turned[:depth] * ((1 - out) * depth + 0.5).clip(0, 1)[..., None]
            pixels = np.rot90(np.vstack([np.zeros_like(cap[:2]), cap[::-1], turned]), turns)
            left, top = left - (depth + 2) * (turns == 1), top - (depth + 2) * (turns == 0)
    return Layer(_premultiplied(np.rint(pixels)), (left, top))


class Ball:
    """Its pattern rolls, and its shading stays. The far side is taken to mirror the near one."""

    def __init__(self, layer: Layer, thing: Thing) -> None:
        self._layer, self._pixels = layer, np.asarray(layer.image).astype(np.float32)
        left, top, right, bottom = thing.box
        self._centre = np.array([left + right - 1, top + bottom - 1], np.float32) / 2 - layer.corner
        self._radius = (thing.width + thing.height) / 4
        self._at = np.nonzero(self._pixels[..., 3])
        flat = (np.column_stack(self._at[::-1]) - self._centre) / self._radius
        flat /= np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1)
        self._normals = np.column_stack([flat, -np.sqrt((1 - np.square(flat).sum(axis=1)).clip(0))]).astype(np.float32)
        self._alpha = self._pixels[self._at][:, 3:]
        colours = self._pixels[self._at][:, :3] * 255 / self._alpha
        terms = np.column_stack([self._normals, np.ones(len(flat))])
        self._shade = (terms @ np.linalg.lstsq(terms, colours.max(axis=1), rcond=None)[0]).clip(20)[:, None]
        self._pattern = np.zeros_like(self._pixels[..., :3])
        self._pattern[self._at] = colours / self._shade

    def rolled(self, rotation: Array) -> Layer:
        """By a rotation in the camera's axes."""
        flat = (self._normals @ rotation.astype(np.float32))[:, :2]
        # The picture shows the rim edge-on, so as that comes round, the pattern is folded back short of it.
        out = np.linalg.norm(flat, axis=1, keepdims=True).clip(1e-6, 1)
        fold = math.pi / 2 - 0.6 * min(1.0, 8 * (1 - rotation[2, 2]))
        flat *= np.sin(fold - np.abs(np.arcsin(out) - fold)) / out
        columns, rows = np.rint(flat * self._radius + self._centre).astype(int).T
        pattern = self._pattern[rows.clip(0, len(self._pattern) - 1), columns.clip(0, self._pattern.shape[1] - 1)]
        pixels = self._pixels.copy()
        pixels[self._at] = np.hstack([(pattern * self._shade).clip(0, 255) * self._alpha / 255, self._alpha])
        return replace(self._layer, image=_premultiplied(pixels))


def _premultiplied(pixels: np.ndarray) -> Image.Image:
    return Image.frombytes("RGBa", pixels.shape[1::-1], pixels.astype(np.uint8).tobytes())
