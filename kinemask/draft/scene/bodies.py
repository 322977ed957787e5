"""Gives a silhouette a rigid body that stands on the floor."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...base.types import Array
from ...physics.camera import Camera
from ...physics.simulator import Body, prism
from .geometry import convex_hull
from .records import SceneObject
from .silhouettes import Silhouette
from .viewpoint import FROM_ABOVE

DENSITY = 1000  # kilograms a cubic metre, as of water
FLAT_ASPECT = 0.7  # an object lies flat if it is no taller on screen than a patch of floor this deep for its width
RIM, MIDDLE = 0.75, 0.5  # shares of a disc's radius: its rim lies outside the first, and its middle inside the second
RIM_SHADE = 0.88  # seen from above, a ball's rim is at most this bright beside its middle. A coin's is brighter.
SLAB_CORNERS = 24  # at most, to keep its collisions quick
SLAB_HALF_HEIGHT = 0.15  # of the square root of its area, which is a guess, since its height is not seen
# A standing object is guessed to be as deep as it is wide. These limit its half depth, as shares of its height:
# in the world, and on screen, where a deeper top would leave no room for its side.
DEEPEST, DEEPEST_ON_SCREEN = 0.6, 0.3
TOP_ROW = 0.15  # of its height from the top, where the width of its top face is measured
NARROWEST_BASE = 0.6  # of its radius, so that it stands until it is struck
FLAT_BOTTOM = 0.1  # of its radius: a lower edge that sags by less is a box's, and not a cylinder's
WIDEST_DEPTH = 1.2  # of its base's radius: a wider part is leaves or a handle, and is no deeper for it
THINNEST = 0.24  # of its height: a tall thing's least half depth, so that a row of them is not missed by a little
BEARING_WIDTH = 0.85  # of its full width: the least that a block under a load is given
BANDS = 3  # convex pieces from bottom to top, so that a bottle's neck is no wider than it looks
FURNITURE_FRONT = 0.3  # of its height: the part of its underside that meets the floor
FURNITURE_DEPTH = 0.2  # metres behind that
# A cut-out has one side, so a body may only turn about axes that keep that side to the camera.
TOPPLE, SPIN = (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)


def _octagon(flat: float) -> Array:
    """Its flat sides face the axes, so a small error in depth does not turn a square blow into a glancing one."""
    return np.array([(x * a, y * b) for x in (-1, 1) for y in (-1, 1) for a, b in ((1, flat), (flat, 1))])


ROUND, SQUARE = _octagon(0.41), _octagon(0.85)  # the cross-sections of a standing body


def object_for(
    silhouette: Silhouette, camera: Camera, shaded: bool, rests: bool = False, bears: bool = False
) -> SceneObject:
    """`rests` and `bears` say that another object is under it, or on it. Only a stack's top can be a ball."""
    from_above = camera.pitch >= FROM_ABOVE
    if silhouette.is_round and not bears and (not from_above or shaded):
        return SceneObject(silhouette, "ball", _ball(silhouette, camera))
    is_flat = silhouette.height < FLAT_ASPECT * silhouette.width * math.sin(math.radians(camera.pitch))
    if from_above or (is_flat and not rests and not bears):
        return SceneObject(silhouette, "lying", _lying(silhouette, camera))
    return SceneObject(silhouette, "standing", _standing(silhouette, camera))


def with_flat_top(item: SceneObject, height: float) -> SceneObject:
    """As a block of this height, on which a load is steady."""
    radius, depth, _ = item.body.half_size
    half = max(radius, BEARING_WIDTH * float(np.abs(item.points[:, 0]).max()))
    pieces = (prism(SQUARE * (half, depth), -height / 2, height / 2),)
    return replace(item, body=replace(item.body, half_size=(half, depth, height / 2), pieces=pieces))


def are_shaded(discs: Sequence[Silhouette], colours: Array) -> bool:
    """From above, a ball is darker at its rim than a coin is. A picture's round things are judged together."""
    shades = []
    for disc in discs:
        rows, columns = np.nonzero(disc.mask)
        out = np.hypot(rows - rows.mean(), columns - columns.mean()) / (disc.width / 2)
        values = colours[rows, columns].mean(axis=1) + 1
        shades.append(np.median(values[out > RIM]) / np.median(values[out < MIDDLE]))
    return bool(shades and np.percentile(shades, 35) < RIM_SHADE)


def _ball(silhouette: Silhouette, camera: Camera) -> Body:
    left, top, right, bottom = silhouette.box
    ray = camera.rays(np.array([left + right, top + bottom]) / 2)
    apparent = (silhouette.width + silhouette.height) / 4 / camera.focal
    depth = camera.position[2] / (apparent - min(ray[2], -0.01))  # where its centre is one radius above the floor
    (x, y, _), radius = camera.position + depth * ray, apparent * depth
    # The simulator uses a true sphere. These points serve only for its footprint and for overlap tests.
    outline = np.vstack([prism(ROUND * radius * 0.6, -radius, radius), prism(ROUND * radius, 0, 0)])
    volume = 4 / 3 * math.pi * radius**3
    return Body(
        "ball", (radius, radius, radius), (x, y), upright=False, pieces=(outline,), mass=DENSITY * volume, lively=True
    )


def _lying(silhouette: Silhouette, camera: Camera) -> Body:
    """A slab with the outline that is seen."""
    corners = silhouette.hull[:: math.ceil(len(silhouette.hull) / SLAB_CORNERS)]
    plan = camera.on_floor(corners)[:, :2]
    centre = camera.on_floor(np.argwhere(silhouette.mask).mean(axis=0)[::-1] + 0.5)
    area = silhouette.area / float(camera.scale(centre)) ** 2 / math.sin(math.radians(camera.pitch))
    half = SLAB_HALF_HEIGHT * math.sqrt(area)
    middle = centre + (camera.position - centre) * half / camera.position[2]  # it stays on the ray to the camera
    x, y = np.ptp(plan, axis=0) / 2
    pieces = (prism((plan - centre[:2]) * (1 - half / camera.position[2]), -half, half),)
    position = middle[0], middle[1]
    body = Body("hull", (x, y, half), position, hinges=(TOPPLE, SPIN), pieces=pieces, mass=2 * DENSITY * half * area)
    return replace(body, lively=silhouette.is_oval)  # a coin or a puck


def _standing(silhouette: Silhouette, camera: Camera) -> Body:
    """A solid of revolution with this outline."""
    # The base of an object that the picture cuts off is taken to be half a radius further down.
    bottom = silhouette.box[3] + 0.5 * silhouette.radius * silhouette.truncated[3]
    ray = camera.rays(np.array([silhouette.middle, bottom]))
    sin = float(np.clip(-ray[2] / np.linalg.norm(ray), 0.05, 0.95))
    depth = min(silhouette.radius, DEEPEST * silhouette.height, DEEPEST_ON_SCREEN * silhouette.height / sin)
    foot = camera.on_floor(np.array([silhouette.middle, bottom - depth * sin]))
    scale, seen = float(camera.scale(foot)), bottom - silhouette.box[1]
    rise = seen - depth * sin - min(depth, np.ptp(silhouette.rows[int(TOP_ROW * silhouette.height)]) / 2) * sin
    shares = np.linspace(0, 1, 3 * BANDS + 1)
    rows = (bottom - depth * sin - shares * rise - silhouette.box[1]).clip(0, silhouette.height - 1).astype(int)
    spans = (silhouette.rows[rows] - silhouette.middle) / scale
    radius, heights = silhouette.radius / scale, shares * rise / scale / math.sqrt(1 - sin**2)
    spans[0] = min(spans[0, 0], -NARROWEST_BASE * radius), max(spans[0, 1], NARROWEST_BASE * radius)
    # Whatever is wider than its lower part is leaves or a handle, and weighs little.
    solid_radii = np.minimum(_widths(silhouette)[rows] / 2 / scale, radius) + 1e-4
    weights = solid_radii**2
    half = float(weights @ heights / weights.sum())
    ring = SQUARE if _has_flat_bottom(silhouette) else ROUND
    flatness = max(depth, THINNEST * silhouette.height) / silhouette.radius
    rings = [
        np.column_stack([ring * _half_axes(span, flatness, radius) + (span.mean(), 0), [z - half] * 8])
        for span, z in zip(spans, heights, strict=True)
    ]
    pieces = tuple(np.vstack(rings[3 * band : 3 * band + 4]) for band in range(BANDS))
    mass = DENSITY * math.pi * float(weights.mean()) * depth / silhouette.radius * heights[-1]
    return Body("hull", (radius, depth / scale, half), (foot[0], foot[1]), hinges=(TOPPLE,), pieces=pieces, mass=mass)


def _has_flat_bottom(silhouette: Silhouette) -> bool:
    columns, rows = silhouette.underside.T
    middle = rows[np.abs(columns - silhouette.middle) <= RIM * silhouette.radius + 0.5]
    return bool(len(middle) and np.ptp(middle) < FLAT_BOTTOM * silhouette.radius)


def _widths(silhouette: Silhouette) -> Array:
    return np.asarray(silhouette.mask[silhouette.box[1] : silhouette.box[3]].sum(axis=1))


def _half_axes(span: Array, flatness: float, radius: float) -> tuple[float, float]:
    half = max(float(np.ptp(span)) / 2, 1e-3)
    return half, min(half, WIDEST_DEPTH * radius) * flatness


def block_for(silhouette: Silhouette, camera: Camera) -> Array:
    """The (K, 3) corners of a piece of furniture, whose underside is taken to be where it meets the floor."""
    if camera.pitch >= FROM_ABOVE:
        return prism(camera.on_floor(silhouette.hull)[:, :2], 0, 0.1)
    front = silhouette.underside[silhouette.underside[:, 1] > silhouette.box[3] - FURNITURE_FRONT * silhouette.height]
    plan = camera.on_floor(front)[:, :2]
    # Three rows of points, one of them nudged sideways, so that even a single point gives a hull.
    rows = [plan + np.array(shift) for shift in ((0, 0), (0.001, FURNITURE_DEPTH), (0, FURNITURE_DEPTH / 2))]
    height = silhouette.height / float(camera.scale(camera.on_floor(front)).max())
    return prism(convex_hull(np.vstack(rows)), 0, 1 if silhouette.truncated[1] else height)
