"""Guesses what was behind an object."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..picture import Mask

Pixels = NDArray[np.float32]
ROW_PREFERENCE = 30  # table edges and horizons run across a picture, so a row says far more than a column


def fill(pixels: Pixels, unknown: Mask) -> Pixels:
    """(H, W, 3) pixels with the unknown ones painted from those around them."""
    if unknown.all():
        return np.broadcast_to(pixels.mean(axis=(0, 1)), pixels.shape).copy()
    smooth = _blur_known(pixels, ~unknown, (1.0, 5.0))
    across, across_weight, mirrored = _along_rows(smooth, unknown)
    down, down_weight, _ = _along_rows(smooth.transpose(1, 0, 2), unknown.T)
    across_weight, down_weight = across_weight[..., None] * ROW_PREFERENCE, down_weight.T[..., None]
    total = across_weight + down_weight
    base = (across * across_weight + down.transpose(1, 0, 2) * down_weight) / np.maximum(total, 1e-9)
    base = _blur_known(np.where(unknown[..., None], base, smooth), total[..., 0] > 0, (1.5, 3.0))
    base[total[..., 0] == 0] = pixels[~unknown].mean(axis=0)
    return np.where(unknown[..., None], base + _grain(pixels - smooth, unknown, mirrored), pixels).astype(np.float32)


def _blur_known(pixels: Pixels, known: Mask, sigma: tuple[float, float]) -> Pixels:
    weight = known.astype(np.float32)[..., None]
    blurred = ndimage.gaussian_filter(np.dstack([pixels * weight, weight]), (*sigma, 0), truncate=2.5)
    return np.asarray(blurred[..., :3] / np.maximum(blurred[..., 3:], 1e-6))


def _along_rows(pixels: Pixels, unknown: Mask) -> tuple[Pixels, Pixels, NDArray[np.intp]]:
    """Blends each row's nearest known pixels. Also gives how near they are, and the column mirrored in the nearer."""
    width = unknown.shape[1]
    rows, columns = np.arange(len(unknown))[:, None], np.arange(width)
    left = np.maximum.accumulate(np.where(unknown, -1, columns), axis=1)
    right = np.minimum.accumulate(np.where(unknown, width, columns)[:, ::-1], axis=1)[:, ::-1]
    from_left = ((left >= 0) / np.maximum(columns - left, 1)).astype(np.float32)
    from_right = ((right < width) / np.maximum(right - columns, 1)).astype(np.float32)
    weight = from_left + from_right
    blend = pixels[rows, left] * from_left[..., None] + pixels[rows, right % width] * from_right[..., None]
    mirrored = (2 * np.where(from_left >= from_right, left, right) - columns).clip(0, width - 1)
    return blend / np.maximum(weight, 1e-9)[..., None], weight, mirrored


def _grain(detail: Pixels, unknown: Mask, mirrored: NDArray[np.intp]) -> Pixels:
    """The surroundings' fine texture, capped so that an edge beside the hole is not copied into it."""
    cap = 2 * np.median(np.abs(detail[~unknown]))
    detail = np.where(unknown[..., None], 0, detail.clip(-cap, cap))
    return np.take_along_axis(detail, mirrored[..., None], axis=1)
