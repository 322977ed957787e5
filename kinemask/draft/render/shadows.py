"""Finds an object's own shadow, so that it can be lifted off the floor and go along.

A shadow is only ever divided out, never painted over, so the floor under it keeps its grain.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ...base.types import Mask
from ..scene.geometry import dilate
from .inpainting import Pixels, downsample, upsample

CELLS = 25_000  # a shadow is found in about this many cells, since it is smooth and its search is slow
DEPTHS = (0.04, 0.07, 0.11, 0.17, 0.25, 0.4, 0.6)  # thresholds on log brightness below the floor's, faintest first
BLACK = 6  # added to every level, or the noise in a dark floor would pass for light
FEWEST_FLOOR_CELLS = 30  # to fit the floor's lighting to
NOISE_MARGIN = 1.2  # a threshold must exceed the floor's own variation by this factor
HUE_TOLERANCE = 0.35  # the most that a shadow shifts the log ratios between colour channels
DARKEST, BRIGHTEST = -1.6, 0.2  # log brightness beside the floor's, outside which a pixel is not the floor


def find_shadow(pixels: Pixels, floor: Mask, base: Mask, neighbours: Sequence[Mask], reach: float) -> Pixels:
    """(H, W, 3): the share of the light that reaches each pixel. `base` is the object's footprint.

    The shadow is the faintest dark patch of the floor that joins the base and ends within `reach`. `neighbours` mark
    other objects. A patch that also touches one of them is split between the two by distance.
    """
    cell = math.ceil(math.sqrt(floor.size / CELLS))
    bare, own = downsample(floor, cell) > 0.99, downsample(base, cell) > 0
    if not own.any() or np.sum(bare) < FEWEST_FLOOR_CELLS:
        return np.ones_like(pixels)
    distance = np.asarray(ndimage.distance_transform_edt(~own)) * cell
    colours = _push_pull_fill(downsample(pixels, cell), bare) + BLACK
    grey = np.log(ndimage.median_filter(colours.mean(axis=2), 3))
    light, noise = _fit_lighting(grey, bare & (distance < 1.2 * reach), bare)
    touch = 3 * cell + 0.04 * reach
    others = np.any([downsample(mask, cell) > 0 for mask in neighbours], axis=0) if neighbours else np.zeros_like(own)
    away = np.asarray(ndimage.distance_transform_edt(~others)) * cell if others.any() else distance + reach
    shadow = bare & (distance < touch) & (grey < light)  # the contact shadow, however faint
    for depth in (depth for depth in DEPTHS if depth > NOISE_MARGIN * noise):
        patches, _ = ndimage.label(ndimage.binary_opening(bare & (grey < light - depth)))
        patch = (patches > 0) & np.isin(patches, patches[distance < touch])
        patch &= ~(np.isin(patches, patches[away < touch]) & (away < distance))
        if not (patch & (distance > reach)).any():
            shadow |= patch
            break
    inside = dilate(shadow, 2) | ~bare
    if inside.all():
        return np.ones_like(pixels)
    ratio = np.minimum(_median(colours) / _push_pull_fill(colours, ~inside), 1)
    weight = ndimage.uniform_filter(dilate(shadow | own, 2).astype(np.float32), 3)[..., None]
    return upsample(1 + (ratio - 1) * weight, cell, floor.shape)


def floor_coloured(pixels: Pixels, floor: Mask) -> Mask:
    """The pixels that could be this floor in a shadow: darker, but of much the same hue."""
    if not floor.any():
        return floor
    ratios = np.log((downsample(pixels, 2) + BLACK) / (np.median(pixels[floor][::7], axis=0) + BLACK))
    red, green, blue = np.moveaxis(ratios, 2, 0)
    like = (np.abs(red - green) + np.abs(green - blue) < HUE_TOLERANCE) & (green > DARKEST) & (green < BRIGHTEST)
    return np.asarray(upsample(like.astype(np.float32), 2, floor.shape) > 0.5)


def relit(pixels: Pixels, light: Pixels, floor: Mask) -> Pixels:
    """Without the shadow. What is left of a hard edge is smoothed to the floor's own grain."""
    lit = (pixels + BLACK) / light - BLACK
    shaded, bare = light.min(axis=2) < 0.98, downsample(floor, 4) > 0.99
    if not bare.any():
        return lit
    smooth = upsample(_median(_push_pull_fill(downsample(lit, 4), bare), 5), 4, shaded.shape)
    grain = lit - smooth
    cap = 0.5 + 3 * np.median(np.abs(grain[floor][::5]))
    return np.where((shaded & dilate(floor, 4))[..., None], smooth + grain.clip(-cap, cap), lit)


def _median(colours: Pixels, size: int = 3) -> Pixels:
    """Along rows, then columns, which is far quicker than over a square."""
    return np.asarray(ndimage.median_filter(ndimage.median_filter(colours, (1, size + 2, 1)), (size, 1, 1)))


def _push_pull_fill(colours: Pixels, known: Mask) -> Pixels:
    """The unknown pixels filled smoothly, from ever coarser means of the known ones."""
    if known.all() or max(known.shape) == 1:
        return colours
    weight = downsample(known, 2)
    means = downsample(colours * known[..., None], 2) / np.maximum(weight, 1e-6)[..., None]
    coarse = _push_pull_fill(np.asarray(means, np.float32), weight > 0)
    return np.where(known[..., None], colours, upsample(coarse, 2, known.shape))


def _fit_lighting(grey: Pixels, near: Mask, bare: Mask) -> tuple[Pixels, float]:
    """A slope fitted to the lit part of the floor, and how far that part strays from it."""
    near = near if near.sum() >= FEWEST_FLOOR_CELLS else bare
    rows, columns = np.indices(grey.shape) / max(grey.shape)
    terms = np.dstack([np.ones_like(rows), rows, columns])
    lit = near & (grey >= np.percentile(grey[near], 25))
    for _ in range(3):
        light = terms @ np.linalg.lstsq(terms[lit], grey[lit], rcond=None)[0]
        noise = 1.5 * float(np.median(np.abs(grey - light)[lit]))
        lit = near & (grey >= light - 1.5 * noise - 1e-3)
    return light, noise
