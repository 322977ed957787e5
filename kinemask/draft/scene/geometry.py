"""Small operations on masks and on (K, 2) points, in pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import ConvexHull

from ...base.types import Array, Mask, PixelBox


def crop(array: NDArray[Any], box: PixelBox) -> NDArray[Any]:
    return array[box[1] : box[3], box[0] : box[2]]


def dilate(mask: Mask, reach: int) -> Mask:
    return np.asarray(ndimage.maximum_filter(mask, 2 * reach + 1))


def erode(mask: Mask, reach: int) -> Mask:
    return ~dilate(~mask, reach)


def convex_hull(points: Array) -> Array:
    """The corners of the convex hull of (K, 2) points, in order."""
    return np.asarray(points[ConvexHull(points, qhull_options="QJ").vertices], float)


def polygon_mask(corners: Array, shape: tuple[int, ...]) -> Mask:
    canvas = Image.new("1", (shape[1], shape[0]))
    ImageDraw.Draw(canvas).polygon((corners.clip(-1e4, 1e4) - 0.5).ravel().tolist(), 1)
    return np.asarray(canvas)


def polygon_contains(corners: Array, points: Array) -> Mask:
    """Which of these (..., 2) points are inside a convex polygon."""
    planes = ConvexHull(corners).equations
    return np.asarray((points @ planes[:, :2].T + planes[:, 2] <= 0).all(axis=-1))


def transform_points(transforms: Array, points: Array) -> Array:
    """(..., 2, 3) affine transforms applied to (K, 2) points, as (..., K, 2)."""
    return np.asarray(points @ np.swapaxes(transforms[..., :2], -1, -2) + transforms[..., None, :, 2])
