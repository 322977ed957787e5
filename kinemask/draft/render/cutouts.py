"""An object lifted out of the picture, with a matted edge and its hidden parts guessed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from ...base.types import Array, Mask, PixelBox
from ..scene.geometry import crop, dilate, erode, polygon_mask, transform_points
from ..scene.silhouettes import Silhouette
from .inpainting import Pixels, blur_known, downsample, upsample

LIT = 128  # in a shadow's layer, the value that changes nothing
SHUTTER = 0.25  # the share of a frame's travel that is blurred
SHORTEST_BLUR, BLUR_SAMPLES = 1.5, 12  # a blur of fewer pixels is skipped, and a longer one has at most these samples
OVERSCAN = 32  # pixels that are kept outside the video, which motion blur may smear back in

THIN_REACH = 0.22  # of an object's size: how far its leaf tips, spout or strap may stick out
THIN_AREA = 0.15  # of its area: any more is another object
# Differences from the blurred backdrop, in levels of 255: the median of a plain backdrop is below the first, a pixel
# above the second is left out of the blur, and one above the third may belong to the object.
PLAIN_BACKDROP, NOT_BACKDROP, SALIENT = 6, 20, 35
BALL_FADE = 0.2  # of its width: how far into its hidden part the colours of what is seen of a ball reach
HIDDEN_WIDTH = 0.3  # of its width: the room around a cut-out for the parts that a nearer object hid
MATTE_TRUST = 0.7  # the most that colour counts against the mask in a matte, since colours may match by chance
MATTE_CONTRAST = 600  # the squared colour difference at which it counts half of that
CAP_DEPTH = 0.25  # of the cut's length: how far an object is continued past the picture's border
RIM_FOLD = 0.6  # radians of a ball's rim that are never rolled into view, since the picture shows them edge-on


@dataclass(frozen=True, eq=False)
class Layer:
    image: Image.Image
    corner: tuple[int, int]

    @property
    def box(self) -> PixelBox:
        return *self.corner, self.corner[0] + self.image.width, self.corner[1] + self.image.height

    def warped(
        self, transform: Array, size: tuple[int, int], sharp: bool = False, outside: tuple[int, ...] | int = 0
    ) -> "Layer | None":
        """Moved by a (2, 3) affine transform, and cropped to a video of this size. None if it is out of view."""
        left, top, right, bottom = self.box
        corners = transform_points(
            transform, np.array([[left, top], [right, top], [left, bottom], [right, bottom]], float)
        )
        low = np.floor(corners.min(axis=0)).clip(-OVERSCAN, np.add(size, OVERSCAN)).astype(int)
        high = np.ceil(corners.max(axis=0)).clip(-OVERSCAN, np.add(size, OVERSCAN)).astype(int)
        if (high <= np.maximum(low, 0)).any() or (low >= size).any() or abs(np.linalg.det(transform[:, :2])) < 1e-4:
            return None
        back = np.linalg.inv(transform[:, :2])
        inverse = np.column_stack([back, back @ (low - transform[:, 2]) - self.corner]).ravel().tolist()
        resample = Image.Resampling.BICUBIC if sharp else Image.Resampling.BILINEAR
        image = self.image.transform(tuple(high - low), Image.Transform.AFFINE, inverse, resample, fillcolor=outside)
        return Layer(image, (int(low[0]), int(low[1])))

    def blurred(self, travel: Array) -> "Layer":
        """With motion blur, for this travel in one frame."""
        length = SHUTTER * float(np.linalg.norm(travel))
        if length < SHORTEST_BLUR:
            return self
        shifts = np.rint(
            np.outer(np.linspace(-0.5, 0.5, min(BLUR_SAMPLES, round(length) + 1)), SHUTTER * travel)
        ).astype(int)
        (x0, y0), pixels = shifts.min(axis=0), np.asarray(self.image)
        width, height = np.ptp(shifts, axis=0) + self.image.size
        total = np.zeros((height, width, 4), np.uint16)
        for x, y in shifts - (x0, y0):
            total[y : y + self.image.height, x : x + self.image.width] += pixels
        return Layer(_premultiplied(total // len(shifts)), (self.corner[0] + int(x0), self.corner[1] + int(y0)))

    def paste(self, canvas: Image.Image) -> None:
        canvas.paste(self.image, self.corner, self.image)


def in_place(picture: Pixels, silhouette: Silhouette) -> Layer:
    """The picture's own pixels, to be laid over whatever passes behind them."""
    box = silhouette.around(3)
    alpha = ndimage.gaussian_filter(crop(silhouette.mask, box).astype(np.float32), 0.6)
    image = Image.fromarray(np.dstack([crop(picture, box), np.rint(alpha * 255)]).astype(np.uint8))
    return Layer(image, box[:2])


def with_thin_parts(picture: Pixels, silhouette: Silhouette, others: Sequence[Silhouette], unit: float) -> Silhouette:
    """Adds the leaf tips, spouts and straps that SAM2 drops: short marks on a plain backdrop that touch the object."""
    reach, cell = round(THIN_REACH * max(silhouette.width, silhouette.height)) + 4, round(4 * unit)
    box = silhouette.around(reach + 2 * cell)
    pixels, mask = crop(picture, box).astype(np.float32), crop(silhouette.mask, box)
    taken = dilate(np.any([mask, *(crop(other.mask, box) for other in others)], axis=0), 1)
    small, clear = downsample(pixels, cell), downsample(taken, cell) == 0
    for _ in range(2):  # the second blur leaves out what stood out from the first
        backdrop = blur_known(small, clear, 5.0)
        clear &= np.abs(small - backdrop).mean(axis=2) < NOT_BACKDROP
    difference = np.abs(pixels - upsample(backdrop, cell, mask.shape)) @ np.full(3, 1 / 3, np.float32)
    salient = (difference > SALIENT) & ~taken
    pieces, count = ndimage.label(dilate(salient, round(1.5 * unit)))
    beyond = ~dilate(mask, reach)
    beyond[silhouette.box[3] - box[1] - silhouette.height // 4 :] = True  # a mark near the base is a shadow
    numbers = np.setdiff1d(pieces[dilate(mask, 2 * cell)], np.pad(pieces[beyond], (0, 1)))
    thin = salient & np.isin(pieces, numbers)
    plain = np.median(difference[~taken]) < PLAIN_BACKDROP if not taken.all() else False
    if not (count and plain and 0 < thin.sum() < THIN_AREA * silhouette.area):
        return silhouette
    whole = silhouette.mask.copy()
    crop(whole, box)[:] |= thin | dilate(thin, 1) & dilate(mask, 1)
    return Silhouette(whole)


def cut_out(picture: Pixels, silhouette: Silhouette, nearer: Sequence[Silhouette], unit: float, cut: Mask) -> Layer:
    """`nearer` are the objects in front of it, `cut` the sides on which it goes on beyond the video, and
    `unit` is how many pixels its outline may be out by."""
    covering = [other for other in nearer if silhouette.touches(other, round(3 * unit))]
    box = silhouette.around(4 * unit + HIDDEN_WIDTH * silhouette.width * bool(covering))
    pixels, mask = crop(picture, box).astype(np.float32), crop(silhouette.mask, box)
    colour, alpha = _matted(pixels, mask, unit)
    if covering:
        cover = dilate(np.any([crop(other.mask, box) for other in covering], axis=0), round(3 * unit))
        across = _mirror_columns(mask, cover)
        hull = polygon_mask(silhouette.hull - box[:2], mask.shape)
        likely: Mask = np.where(cover[:, across], hull, mask[:, across])
        whole = mask | cover & likely
        colour = np.where(cover[..., None], _hidden_colours(colour, mask & ~cover, across), colour)
        alpha = np.where(cover, ndimage.gaussian_filter(whole.astype(np.float32), 0.7), alpha)
    return _extended_past_border(
        np.dstack([colour * alpha[..., None], 255 * alpha]), box[:2], cut & silhouette.truncated
    )


def whole_ball(picture: Pixels, seen: Silhouette, disc: Silhouette, unit: float) -> Layer:
    """The cut-out of a ball that is partly hidden. The rest of its disc fades to its usual colour."""
    box = disc.around(4 * unit)
    pixels, mask = crop(picture, box).astype(np.float32), crop(seen.mask & disc.mask, box)
    inner = inner if (inner := erode(mask, round(unit))).any() else crop(disc.mask, box)
    gaps, nearest = ndimage.distance_transform_edt(~inner, return_indices=True)
    spread = ndimage.gaussian_filter(pixels[tuple(nearest)], (2, 2, 0))
    usual = (gaps / (BALL_FADE * disc.width)).clip(0, 1)[..., None]
    colour = np.where(inner[..., None], pixels, spread + usual * (np.median(pixels[inner], axis=0) - spread))
    alpha = ndimage.gaussian_filter(crop(disc.mask, box).astype(np.float32), 0.7 * unit)[..., None]
    return Layer(_premultiplied(np.dstack([colour * alpha, 255 * alpha])), box[:2])


def _mirror_columns(mask: Mask, cover: Mask) -> NDArray[np.intp]:
    """Each column's mirror image in the object's axis, which is found from the rows that are seen whole."""
    rows = mask.any(axis=1)
    clear = rows & ~(mask & cover).any(axis=1)
    part = mask[clear if clear.sum() > 5 else rows]
    shift = round(float(np.median(part.argmax(axis=1) - part[:, ::-1].argmax(axis=1))))
    return (np.arange(mask.shape[1])[::-1] + shift).clip(0, mask.shape[1] - 1)


def _matted(pixels: Pixels, mask: Mask, unit: float) -> tuple[Pixels, Pixels]:
    """Near the outline, a pixel is as opaque as its colour is nearer the inside's than the outside's."""
    reach = max(1, round(1.5 * unit))
    inside, outside = erode(mask, reach), ~dilate(mask, reach)
    front, back = blur_known(pixels, inside, 2 * reach), blur_known(pixels, outside, 2 * reach)
    thick = dilate(inside, 2 * reach)  # a stalk or a wire has no inside to go by
    contrast = np.square(front - back).sum(axis=2)
    seen = (((pixels - back) * (front - back)).sum(axis=2) / (contrast + 1e-3) * 1.4 - 0.2).clip(0, 1)
    drawn = ndimage.gaussian_filter(mask.astype(np.float32), 0.8 * unit)
    trust = MATTE_TRUST * thick * contrast / (contrast + MATTE_CONTRAST)
    mixed = ndimage.gaussian_filter(np.where(inside | outside, mask, drawn + trust * (seen - drawn)), 0.5)
    alpha = np.maximum((mixed * 1.5 - 0.4).clip(0, 1), inside).astype(np.float32)
    # What is left of the old background in the rim would show as a halo on a new one.
    spill = (thick & ~inside) * (1 - seen) * trust / MATTE_TRUST
    return (pixels + spill[..., None] * (front - pixels)).clip(0, 255), alpha


def _hidden_colours(colour: Pixels, seen: Mask, across: NDArray[np.intp]) -> Pixels:
    """For each pixel, the colour across the object's axis, or else the nearest that is seen."""
    if not (inner := erode(seen, 2)).any():
        return colour
    nearest = ndimage.distance_transform_edt(~inner, return_distances=False, return_indices=True)
    spread = ndimage.gaussian_filter(colour[tuple(nearest)], (2, 2, 0))
    # The mirrored side is lit differently, so only its fine detail is copied.
    pattern = (colour - blur_known(colour, inner, 4.0)) * inner[..., None]
    return np.where(inner[..., None], colour, (spread + pattern[:, across]).clip(0, 255))


def _extended_past_border(pixels: Pixels, corner: tuple[int, int], sides: Mask) -> Layer:
    """Rounds off an object that the picture's border cuts, by reflection, so that no straight cut slides into view."""
    left, top = corner
    for turns, cut in zip((1, 0, 3, 2), sides, strict=True):  # each cut side is turned to the top
        turned = np.rot90(pixels, -turns)
        edge = np.flatnonzero(turned[min(3, len(turned) - 1), :, 3] > 127)
        if cut and len(edge) > 8 and len(turned) > 8:
            turned = turned.copy()
            turned[:3] = turned[3]
            half, depth = np.ptp(edge) / 2, min(len(turned), math.ceil(CAP_DEPTH * np.ptp(edge)))
            out = np.hypot(np.arange(depth)[:, None] / depth, (np.arange(turned.shape[1]) - edge[0] - half) / half)
            cap = turned[:depth] * ((1 - out) * depth + 0.5).clip(0, 1)[..., None]
            pixels = np.rot90(np.vstack([np.zeros_like(cap[:2]), cap[::-1], turned]), turns)
            left, top = left - (depth + 2) * (turns == 1), top - (depth + 2) * (turns == 0)
    return Layer(_premultiplied(np.rint(pixels)), (left, top))


class Ball:
    """A ball's cut-out, whose pattern rolls while its shading stays. The far side is taken to mirror the near one."""

    def __init__(self, layer: Layer, silhouette: Silhouette) -> None:
        self._layer, self._pixels = layer, np.asarray(layer.image).astype(np.float32)
        left, top, right, bottom = silhouette.box
        self._centre = np.array([left + right - 1, top + bottom - 1], np.float32) / 2 - layer.corner
        self._radius = (silhouette.width + silhouette.height) / 4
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
        """The ball after a rotation, which is given in the camera's axes."""
        flat = (self._normals @ rotation.astype(np.float32))[:, :2]
        out = np.linalg.norm(flat, axis=1, keepdims=True).clip(1e-6, 1)
        fold = math.pi / 2 - RIM_FOLD * min(1.0, 8 * (1 - rotation[2, 2]))
        flat *= np.sin(fold - np.abs(np.arcsin(out) - fold)) / out
        columns, rows = np.rint(flat * self._radius + self._centre).astype(int).T
        pattern = self._pattern[rows.clip(0, len(self._pattern) - 1), columns.clip(0, self._pattern.shape[1] - 1)]
        pixels = self._pixels.copy()
        pixels[self._at] = np.hstack([(pattern * self._shade).clip(0, 255) * self._alpha / 255, self._alpha])
        return replace(self._layer, image=_premultiplied(pixels))


def _premultiplied(pixels: np.ndarray) -> Image.Image:
    return Image.frombytes("RGBa", pixels.shape[1::-1], pixels.astype(np.uint8).tobytes())
