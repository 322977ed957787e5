"""Guesses what was behind an object: lines are carried through the hole, and grain is borrowed from around it."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from ...base.types import Mask
from ...picture import bounds

Pixels = NDArray[np.float32]
# The lines that are tried through a hole, as rises over runs: first near level, then near upright.
SLOPES = (0.0, 0.06, -0.06, 0.15, -0.15, 0.3, -0.3, 0.55, -0.55, 1.0, -1.0)
STEEP_SLOPES = (0.0, 0.15, -0.15, 0.5, -0.5)
MOST_CELLS = 7_000  # a hole of more pixels is filled at a lower resolution, and then gets its grain at full size
# Level and upright lines count this many times more than others: table edges and horizons, then legs and posts.
LEVEL_WEIGHT, UPRIGHT_WEIGHT = 6, 2
ONE_ENDED_MISMATCH = 25  # levels of 255 by which a line with only one known end is taken to disagree
GRAIN_CAP = 4  # times the median grain: anything stronger is an outline, which must not be copied
UNKNOWN_COST = 300  # of borrowing grain from an unknown pixel, which is more than any difference of brightness


def inpaint(pixels: Pixels, hole: Mask, hidden: Mask) -> Pixels:
    """(H, W, 3) pixels with the hole painted. `hidden` marks other objects, whose colours must not run into it."""
    known = ~(hole | hidden)
    if not hole.any() or hole.all():
        return pixels
    if not known.any():
        known = ~hole
    cell = math.ceil(math.sqrt(hole.sum() / MOST_CELLS))
    small, clear = downsample(pixels, cell), downsample(known, cell) > 0.99
    if not clear.any():
        return np.where(hole[..., None], pixels[known].mean(axis=0), pixels)
    smooth, unknown = blur_known(small, clear, 1.0), downsample(hole, cell) > 0
    base = smooth.copy()
    base[unknown] = _along_lines(smooth, clear, unknown)
    base = blur_known(base, clear | unknown, 0.8)
    rows, columns = np.nonzero(hole)
    detail = np.abs(small - smooth).mean(axis=2, dtype=np.float32)
    shifts = _grain_sources(base, detail, clear, unknown)[rows // cell, columns // cell] * cell
    base = upsample(base, cell, hole.shape)
    source = (rows + shifts[:, 0]).clip(0, hole.shape[0] - 1), (columns + shifts[:, 1]).clip(0, hole.shape[1] - 1)
    grain = (pixels[source] - base[source]) * known[source][:, None]
    cap = GRAIN_CAP * np.median(np.abs(grain))
    filled = pixels.copy()
    filled[rows, columns] = base[rows, columns] + grain.clip(-cap, cap)
    return filled


def downsample(array: Pixels | Mask, cell: int) -> Pixels:
    """Means over square cells."""
    if array.ndim == 3:
        return np.dstack([downsample(plane, cell) for plane in np.moveaxis(array, 2, 0)])
    return np.asarray(Image.fromarray(array.astype(np.float32)).reduce(cell))


def upsample(array: Pixels, cell: int, shape: tuple[int, ...]) -> Pixels:
    if array.ndim == 3:
        return np.dstack([upsample(plane, cell, shape) for plane in np.moveaxis(array, 2, 0)])
    box = 0, 0, shape[1] / cell, shape[0] / cell
    return np.asarray(
        Image.fromarray(array.astype(np.float32)).resize((shape[1], shape[0]), Image.Resampling.BILINEAR, box)
    )


def blur_known(pixels: Pixels, known: Mask, sigma: float) -> Pixels:
    """A blur that draws on the known pixels alone, and so spreads them a little way into the rest."""
    weight = known.astype(np.float32)[None]
    planes = np.vstack([np.moveaxis(pixels, 2, 0) * weight, weight])
    blurred = ndimage.gaussian_filter(planes, (0, sigma, sigma), truncate=2.5)
    return np.ascontiguousarray(np.moveaxis(blurred[:-1] / np.maximum(blurred[-1], 1e-6), 0, 2))


def _along_lines(pixels: Pixels, known: Mask, hole: Mask) -> Pixels:
    """Blends the known ends of the lines through each pixel. A line counts more if they agree, or lie along an edge."""
    edges = _structure_tensor(pixels, known)
    rows, columns = np.nonzero(hole)
    lines = [_line(pixels, edges, known, rows, columns, slope) for slope in SLOPES]
    turned = pixels.transpose(1, 0, 2), edges.transpose(1, 0, 2)[..., ::-1], known.T, columns, rows
    lines += [_line(*turned, slope) for slope in STEEP_SLOPES]
    colours, weights = map(np.array, zip(*lines, strict=True))
    weights[0] *= LEVEL_WEIGHT
    weights[len(SLOPES)] *= UPRIGHT_WEIGHT
    weights += 1e-20
    blend = np.einsum("kp,kpc->pc", weights / weights.sum(axis=0), colours)
    return np.where(weights.max(axis=0)[:, None] > 2e-20, blend, pixels[known].mean(axis=0))


def _structure_tensor(pixels: Pixels, known: Mask) -> Pixels:
    """The structure tensor: the local means of xx, xy and yy, where x and y are the brightness's gradient."""
    grey = np.pad(pixels.mean(axis=2), 1, "edge")
    across, down = (grey[1:-1, 2:] - grey[1:-1, :-2]) / 2, (grey[2:, 1:-1] - grey[:-2, 1:-1]) / 2
    return blur_known(np.dstack([across * across, across * down, down * down]), known, 2.0)


def _line(
    pixels: Pixels, edges: Pixels, known: Mask, rows: NDArray[np.intp], columns: NDArray[np.intp], slope: float
) -> tuple[Pixels, Pixels]:
    """For each of these pixels, the colour that the line of this slope gives it, and how far to trust it."""
    (height, width), every = known.shape, np.arange(known.shape[1], dtype=np.int16)
    rise = np.rint(slope * every).astype(np.intp)
    lanes = rows - rise[columns]
    sheared = np.arange(lanes.min(), lanes.max() + 1)[:, None] + rise  # each of its rows is one line
    seen = (sheared >= 0) & (sheared < height) & known[sheared.clip(0, height - 1), every]
    at = lanes - lanes.min(), columns
    left = np.maximum.accumulate(np.where(seen, every, -1), axis=1)[at]
    right = np.minimum.accumulate(np.where(seen, every, width)[:, ::-1], axis=1)[:, ::-1][at]
    ends = np.stack([left, right])
    found, gaps = (ends >= 0) & (ends < width), np.abs(ends - columns).clip(1).astype(np.float32)
    ends = ends.clip(0, width - 1)
    places = (lanes + rise[ends]).clip(0, height - 1), ends
    colours, tensors = pixels[places], edges[places]
    shares = found / gaps
    colour = np.einsum("ep,epc->pc", shares / (shares.sum(axis=0) + 1e-9), colours)
    crossing = np.sqrt(np.abs(tensors @ np.array([1, 2 * slope, slope**2], np.float32)) / (1 + slope**2))
    running = np.sqrt(np.abs(tensors @ np.array([slope**2, -2 * slope, 1], np.float32)) / (1 + slope**2))
    both = found.all(axis=0)
    mismatch = np.where(both, np.abs(colours[0] - colours[1]) @ np.full(3, 1 / 3, np.float32), ONE_ENDED_MISMATCH)
    runs_on = (((running + 1) / (crossing + 1)).clip(0.2, 8) ** found).prod(axis=0)
    length = np.where(both, gaps.sum(axis=0), 3 * (gaps * found).sum(axis=0) + 1) * math.hypot(1, slope)
    return colour, found.any(axis=0) * runs_on**1.5 / (length * (mismatch + 3) ** 2.5)


def _grain_sources(base: Pixels, detail: Pixels, known: Mask, hole: Mask) -> NDArray[np.intp]:
    """(H, W, 2): for each pixel of the hole, the shift to a known one of the nearest brightness."""
    left, top, right, bottom = bounds(hole)
    width, height = right - left, bottom - top
    across, down = np.array([0, 0.3, -0.3, 0.6, -0.6, 1, -1]) * width, np.array([0, 0.2, -0.2, 0.55, -0.55]) * height
    shifts = np.array(list(itertools.product(down, across)))[1:].astype(np.intp)
    grey = base.mean(axis=2)
    usual = np.median(detail[known])
    padded = np.pad(
        np.stack([grey, np.abs(detail - usual) + UNKNOWN_COST * ~known]), ((0, 0), (height,) * 2, (width,) * 2)
    )
    padded[1, :height] = padded[1, -height:] = padded[1, :, :width] = padded[1, :, -width:] = UNKNOWN_COST
    windows = np.stack([padded[:, top + y + height :, left + x + width :][:, :height, :width] for y, x in shifts])
    differences: Pixels = windows[:, 0] - grey[top:bottom, left:right]
    costs = np.abs(differences) + windows[:, 1]
    costs = ndimage.uniform_filter(costs, (1, 9, 9)) + 3 * (shifts[:, :1, None] != 0)
    sources = np.zeros((*hole.shape, 2), np.intp)
    sources[top:bottom, left:right] = shifts[costs.argmin(axis=0)]
    return sources
