"""Moves cut-outs over the picture. A pixel that nothing has left or reached keeps its value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from ..picture import Mask
from ..runtime import Runtime
from .holes import fill
from .things import Thing, crop, on_screen

MOVED_PIXELS = 0.3


@dataclass(frozen=True)
class Layer:
    colour: Image.Image
    alpha: Image.Image
    corner: tuple[int, int]

    def paste(self, canvas: Image.Image, offset: Sequence[float] = (0, 0)) -> None:
        """To a fraction of a pixel, or a slow slide would stutter."""
        (x, right), (y, down) = divmod(offset[0], 1), divmod(offset[1], 1)
        colour, alpha = self.colour, self.alpha
        if right or down:
            shift = 1, 0, -right, 0, 1, -down
            colour, alpha = (
                image.transform(image.size, Image.Transform.AFFINE, shift, Image.Resampling.BILINEAR)
                for image in (colour, alpha)
            )
        canvas.paste(colour, (self.corner[0] + int(x), self.corner[1] + int(y)), alpha)


def composite(
    picture: Image.Image, things: Sequence[Thing], offsets: NDArray[np.float64], runtime: Runtime
) -> NDArray[np.uint8]:
    """(frames, H, W, 3), from each thing's (right, away, up) offset at each frame."""
    paths = on_screen(offsets)
    started = np.maximum.accumulate(np.linalg.norm(paths, axis=2) > MOVED_PIXELS)
    depths = on_screen(offsets * (1, 1, 0))[..., 1] + [thing.box[3] for thing in things]
    occupied = np.any([thing.mask for thing in things], axis=0)
    cutouts = [_cutout(picture, thing) for thing in things]
    plate = picture.copy()
    frames = np.empty((len(paths), picture.height, picture.width, 3), np.uint8)
    frames[0] = np.asarray(picture)
    for frame in range(1, len(frames)):
        if np.abs(paths[frame] - paths[frame - 1]).max() < 0.01:
            frames[frame] = frames[frame - 1]
            continue
        for index in np.flatnonzero(started[frame] & ~started[frame - 1]).tolist():
            _patch(picture, things[index], occupied).paste(plate)
        canvas = plate.copy()
        for index in np.argsort(depths[frame]):
            cutouts[index].paste(canvas, paths[frame, index] * started[frame, index])
        frames[frame] = np.asarray(canvas)
        runtime.report("Drawing", frame + 1, len(frames))
    runtime.report("Drawing", len(frames), len(frames))
    return frames


def _cutout(picture: Image.Image, thing: Thing) -> Layer:
    box = thing.around(4)
    alpha = ndimage.gaussian_filter(crop(thing.mask, box).astype(np.float32), 0.7)
    return Layer(picture.crop(box), _grey(alpha), box[:2])


def _patch(picture: Image.Image, thing: Thing, occupied: Mask) -> Layer:
    """Background to lay where a thing stood. It reaches past the mask, or the thing's outline would stay behind."""
    rim = max(2.0, max(picture.size) / 150)
    box = thing.around(math.ceil(3 * rim + thing.radius))
    distance = ndimage.distance_transform_edt(~crop(thing.mask, box))
    others = crop(occupied & ~thing.mask, box)
    unknown = distance <= 1.6 * rim
    if others.any():  # a neighbour's colour must not run into the hole
        unknown |= ndimage.distance_transform_edt(~others) <= rim
    filled = fill(np.asarray(picture.crop(box), np.float32), unknown)
    alpha = np.clip((1.6 * rim - distance) / (0.6 * rim), 0, 1) * ~others
    return Layer(Image.fromarray(np.rint(filled.clip(0, 255)).astype(np.uint8)), _grey(alpha), box[:2])


def _grey(alpha: NDArray[np.floating]) -> Image.Image:
    return Image.fromarray(np.rint(alpha * 255).astype(np.uint8))
