"""What the user's depth says of a picture: the lens, the plane that things stand on, and what is behind what.

Points are in the camera's axes, x right, y down and z forward, in any unit. An unknown one is NaN.
"""

import math
from functools import cached_property

import numpy as np
from scipy import ndimage

from ...base.types import Array, Mask, Size
from .geometry import crop, dilate, erode
from .records import Plane, Surface
from .silhouettes import Silhouette

TOLERANCE = 0.012  # of its distance from the camera: a point that is nearer to a plane lies on it
GUESSES, SAMPLES = 400, 1500  # planes through three points that are tried, and the points that vote for them
FEWEST_POINTS = 100  # around a base
REFITS, STRIDE = 10, 4  # the best is fitted again this often, to the points at every so many pixels
REACH = 0.5, 20  # the plane is sought this far around a base: a share of its width, plus pixels
LEAST_SUPPORT = 0.15  # of the points there must lie on it
MOST_ROLL = math.sin(math.radians(25))  # a plane that leans further sideways is no floor
EDGE_ON = 3  # degrees: a plane that is seen more nearly edge on, or from below, cannot be placed
FACING = math.cos(math.radians(40))  # a plane that faces the camera more squarely is seen from above, at any roll
SLOPE_BLUR, STEEPEST = 3, 0.55  # a slope is measured over this many pixels, and a wall's is about 1
EDGE_SLACK = 3  # pixels by which depth smears across an outline


class Relief:
    def __init__(self, points: Array, size: Size) -> None:
        sides = zip(size[::-1], np.shape(points)[:2], strict=True)
        rows, columns = (((np.arange(new) + 0.5) * old / new).astype(int) for new, old in sides)
        small = np.asarray(points)[rows[:, None], columns].astype(float)
        self.points = np.where((np.isfinite(small).all(axis=2) & (small[..., 2] > 0))[..., None], small, np.nan)

    @cached_property
    def known(self) -> Mask:
        return np.asarray(~np.isnan(self.points[..., 2]))

    @cached_property
    def focal(self) -> float:
        """In pixels."""
        x, _, z = self.points[self.known].T
        return float(np.polyfit(x / z, np.nonzero(self.known)[1], 1)[0])

    def surface_under(self, foot: Silhouette, top: Mask | None = None) -> Surface | None:
        """The plane around its base, as far as that is unbroken. `top` is the user's mask of it."""
        if not (plane := self._plane(foot, self._around(foot) if top is None else top)):
            return None
        if top is not None:
            return Surface(Silhouette(top), sure=True, given=True, plane=plane)
        # Opening drops specks, and the thin lines along which other things pass through the plane.
        level = dilate(erode(ndimage.median_filter(plane.level, 3) & ~foot.mask, EDGE_SLACK), EDGE_SLACK)
        mask = level & _joined_to(dilate(level, EDGE_SLACK), level & self._around(foot))
        return Surface(Silhouette(mask), sure=True, given=True, plane=plane) if mask.any() else None

    def setback(self, upper: Silhouette, lower: Silhouette, columns: Array) -> float | None:
        """How far behind `lower` the base of `upper` is where they meet, in widths of the narrower. None if unknown."""
        xs = columns.astype(int)
        rows = np.interp(xs, *upper.underside.T).astype(int)[:, None]
        steps = np.arange(EDGE_SLACK, 4 * EDGE_SLACK)
        depths = []
        for thing, near in ((upper, rows - steps), (lower, rows + steps)):
            at = near.clip(0, len(self.known) - 1), xs[:, None]
            depths.append(self.points[at][thing.mask[at] & self.known[at], 2])
        if not all(map(len, depths)):
            return None
        far, near = map(np.median, depths)
        return float((far - near) / near * self.focal / min(upper.width, lower.width))

    def _around(self, foot: Silhouette) -> Mask:
        """Beside and in front of its base."""
        near = np.zeros_like(foot.mask)
        crop(near, foot.around(REACH[0] * foot.width + REACH[1]))[:] = True
        near[: max(0, foot.box[3] - round(min(foot.radius, foot.height)))] = False
        return np.asarray(near & ~dilate(foot.mask, EDGE_SLACK))

    def _bears(self, foot: Silhouette, normals: Array, origins: Array) -> Mask:
        """For each plane, whether the object is on it. A table's front is before it, and a wall is not under it."""
        inner, (columns, rows) = erode(foot.mask, EDGE_SLACK) & self.known, foot.base.astype(int).T
        under = self.points[(rows + np.arange(EDGE_SLACK, 4 * EDGE_SLACK)[:, None]).clip(0, len(inner) - 1), columns]
        under = under[~np.isnan(under[..., 2])]
        if not inner.any() or not len(under):
            return np.ones(len(normals), bool)
        points = self.points[inner][:: 1 + inner.sum() // SAMPLES]
        heights = (normals @ points.T - (normals * origins).sum(axis=1, keepdims=True)) / np.median(points[:, 2])
        low, middle = np.percentile(heights, (2, 50), axis=1)
        is_under = (_on(under, normals[:, None], origins[:, None]).mean(axis=1) > LEAST_SUPPORT) | foot.truncated[3]
        return np.asarray(is_under & (middle > -TOLERANCE / 2) & (low < max(foot.width, foot.height) / self.focal))

    def _plane(self, foot: Silhouette, where: Mask) -> Plane | None:
        """By RANSAC, among the planes that could be level and that the object could stand on."""
        if len(points := self.points[where & self.known]) < FEWEST_POINTS:
            return None
        rng = np.random.default_rng(0)
        near = rng.choice(points, SAMPLES)
        a, b, c = rng.choice(near, (3, GUESSES))
        normals = _upwards(np.cross(b - a, c - a), a)
        is_level = (normals[:, 2] < -FACING) | ((np.abs(normals[:, 0]) < MOST_ROLL) & (normals[:, 1] < 0))
        votes = is_level * self._bears(foot, normals, a) * _on(near, normals[:, None], a[:, None]).mean(axis=1)
        if votes.max() < LEAST_SUPPORT:
            return None
        normal, middle = normals[votes.argmax()], a[votes.argmax()]
        for _ in range(REFITS):  # a small patch gives a poor slope, so the fit spreads as far as the plane is unbroken
            patch = _joined_to(self._level(normal, middle, STRIDE), where[::STRIDE, ::STRIDE])
            if patch.sum() > FEWEST_POINTS / STRIDE:
                normal, middle = _fitted(self.points[::STRIDE, ::STRIDE][patch])
        tolerance = TOLERANCE * float(np.median(near[:, 2]))
        pitch, camera_height = math.degrees(math.atan2(-normal[2], -normal[1])), -float(normal @ middle)
        if pitch < EDGE_ON:
            return None
        heights = (self.points - middle) @ normal / camera_height
        return Plane(heights, tolerance / camera_height, self._level(normal, middle), pitch, self.focal)

    def _level(self, normal: Array, origin: Array, stride: int = 1) -> Mask:
        """The pixels that are on a plane and also run along it, as the foot of a wall does not."""
        points = self.points[::stride, ::stride]
        heights = (points - origin) @ normal / points[..., 2]
        slopes = ndimage.gaussian_gradient_magnitude(heights, SLOPE_BLUR / stride, truncate=3) * self.focal / stride
        return np.asarray((np.abs(heights) < TOLERANCE) & ~(slopes > STEEPEST))


def _joined_to(mask: Mask, seeds: Mask) -> Mask:
    patches, _ = ndimage.label(mask)
    return np.asarray(mask & np.isin(patches, patches[seeds]))


def _on(points: Array, normal: Array, origin: Array) -> Mask:
    """Whether each point lies on the plane, or on each of several."""
    return np.asarray(np.abs(((points - origin) * normal).sum(axis=-1)) < TOLERANCE * points[:, 2])


def _fitted(points: Array) -> tuple[Array, Array]:
    """The upward normal of the plane that is nearest to them, and a point on it."""
    middle = points.mean(axis=0)
    return _upwards(np.linalg.eigh(np.cov(points.T))[1][:, 0], middle), middle


def _upwards(normals: Array, points: Array) -> Array:
    """Unit normals of the planes through these points, each on the camera's side."""
    side = np.where((normals * points).sum(axis=-1, keepdims=True) > 0, -1, 1)
    return np.asarray(side * normals / (np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-30))
