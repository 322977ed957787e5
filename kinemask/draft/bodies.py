"""Gives an outline a solid body that stands on the floor."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .. import physics
from ..camera import Camera
from ..physics import Array, Body
from ..tuning import FRICTION
from .things import Thing, hull
from .viewpoint import FROM_ABOVE

SLIDE = 2.0  # an object that meets nothing goes this many arrow lengths, at the usual friction
BALL_SPEED = 0.87  # of a slide's. A ball rolls further all the same.
HIGHEST_THROW = 0.3  # metres, at full lift
BANDS = 3  # convex pieces from bottom to top, so that a bottle's neck is no wider than it looks
# A cut-out has one side, so a body may only turn in ways that keep that side to the camera.
TOPPLE, SPIN = (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)


def _octagon(flat: float) -> Array:
    """Its flat sides face the axes, so a small error in depth does not turn a square blow into a glancing one."""
    return np.array([(x * a, y * b) for x in (-1, 1) for y in (-1, 1) for a, b in ((1, flat), (flat, 1))])


ROUND, SQUARE = _octagon(0.41), _octagon(0.85)
Kind = Literal["standing", "lying", "ball"]


@dataclass(frozen=True, eq=False)
class Solid:
    thing: Thing
    kind: Kind
    body: Body

    @property
    def centre(self) -> Array:
        return np.array([*self.body.position, self.body.half_size[2]])

    @property
    def points(self) -> Array:
        """Its outermost points, around its centre."""
        return np.vstack(self.body.pieces)

    def footprint(self, camera: Camera) -> Array:
        """On screen."""
        lowest = self.points[self.points[:, 2] < 1e-6 - self.body.half_size[2]]
        return hull(camera.project(self.centre + lowest))


def solid_for(thing: Thing, camera: Camera, colours: Array) -> Solid:
    if thing.is_round and (camera.pitch < FROM_ABOVE or _is_shaded(thing, colours)):
        return Solid(thing, "ball", _ball(thing, camera))
    if camera.pitch >= FROM_ABOVE or thing.height < 0.7 * thing.width * math.sin(math.radians(camera.pitch)):
        return Solid(thing, "lying", _lying(thing, camera))
    return Solid(thing, "standing", _standing(thing, camera))


def _is_shaded(thing: Thing, colours: Array) -> bool:
    """From above, a ball is darker at its rim than a coin is."""
    rows, columns = np.nonzero(thing.mask)
    out = np.hypot(rows - rows.mean(), columns - columns.mean()) / (thing.width / 2)
    values = colours[rows, columns].mean(axis=1)
    return bool(np.median(values[out > 0.75]) < 0.88 * np.median(values[out < 0.5]))


def _ball(thing: Thing, camera: Camera) -> Body:
    left, top, right, bottom = thing.box
    ray = camera.rays(np.array([left + right, top + bottom]) / 2)
    apparent = (thing.width + thing.height) / 4 / camera.focal
    depth = camera.position[2] / (apparent - min(ray[2], -0.01))  # where its centre is one radius above the floor
    (x, y, _), radius = camera.position + depth * ray, apparent * depth
    outline = np.vstack([physics.prism(ROUND * radius * 0.6, -radius, radius), physics.prism(ROUND * radius, 0, 0)])
    mass = 4 / 3 * math.pi * radius**3
    return Body("ball", (radius, radius, radius), (x, y), upright=False, pieces=(outline,), mass=1000 * mass)


def _lying(thing: Thing, camera: Camera) -> Body:
    """A slab with the outline that is seen."""
    corners = thing.hull[:: math.ceil(len(thing.hull) / 24)]
    plan = camera.on_floor(corners)[:, :2]
    centre = camera.on_floor(np.argwhere(thing.mask).mean(axis=0)[::-1] + 0.5)
    area = thing.area / float(camera.scale(centre)) ** 2 / math.sin(math.radians(camera.pitch))
    half = 0.15 * math.sqrt(area)
    middle = centre + (camera.position - centre) * half / camera.position[2]  # on the same ray, so it lines up
    x, y = np.ptp(plan, axis=0) / 2
    pieces = (physics.prism((plan - centre[:2]) * (1 - half / camera.position[2]), -half, half),)
    position = middle[0], middle[1]
    return Body("hull", (x, y, half), position, hinges=(TOPPLE, SPIN), pieces=pieces, mass=2000 * half * area)


def _standing(thing: Thing, camera: Camera) -> Body:
    """The outline, turned on a lathe."""
    bottom = thing.box[3] + 0.5 * thing.radius * thing.cut[3]
    ray = camera.rays(np.array([thing.middle, bottom]))
    sin = float(np.clip(-ray[2] / np.linalg.norm(ray), 0.05, 0.95))
    depth = min(thing.radius, 0.6 * thing.height, 0.3 * thing.height / sin)  # half of it, which is a guess
    foot = camera.on_floor(np.array([thing.middle, bottom - depth * sin]))
    scale, seen = float(camera.scale(foot)), bottom - thing.box[1]
    rise = seen - depth * sin - min(depth, np.ptp(thing.rows[int(0.15 * thing.height)]) / 2) * sin
    shares = np.linspace(0, 1, 3 * BANDS + 1)
    rows = (bottom - depth * sin - shares * rise - thing.box[1]).clip(0, thing.height - 1).astype(int)
    spans = (thing.rows[rows] - thing.middle) / scale
    radius, heights = thing.radius / scale, shares * rise / scale / math.sqrt(1 - sin**2)
    spans[0] = min(spans[0, 0], -0.6 * radius), max(spans[0, 1], 0.6 * radius)  # so that it stands until it is struck
    # Whatever is wider than its lower part is leaves or a handle, and weighs little.
    solid_radii = np.minimum(_widths(thing)[rows] / 2 / scale, radius) + 1e-4
    weights = solid_radii**2
    half = float(weights @ heights / weights.sum())
    middle = thing.underside[np.abs(thing.underside[:, 0] - thing.middle) <= 0.75 * thing.radius + 0.5, 1]
    ring = SQUARE if len(middle) and np.ptp(middle) < 0.1 * thing.radius else ROUND
    rings = [
        np.column_stack([ring * _half_axes(span, depth / thing.radius, radius) + (span.mean(), 0), [z - half] * 8])
        for span, z in zip(spans, heights, strict=True)
    ]
    pieces = tuple(np.vstack(rings[3 * band : 3 * band + 4]) for band in range(BANDS))
    mass = 1000 * math.pi * float(weights.mean()) * depth / thing.radius * heights[-1]
    return Body("hull", (radius, depth / scale, half), (foot[0], foot[1]), hinges=(TOPPLE,), pieces=pieces, mass=mass)


def _widths(thing: Thing) -> Array:
    return np.asarray(thing.mask[thing.box[1] : thing.box[3]].sum(axis=1))


def _half_axes(span: Array, flatness: float, radius: float) -> tuple[float, float]:
    half = max(float(np.ptp(span)) / 2, 1e-3)
    return half, min(half, 1.2 * radius) * flatness


def block_for(thing: Thing, camera: Camera) -> Array:
    """The corners of furniture: its underside is where it meets the floor."""
    if camera.pitch >= FROM_ABOVE:
        return physics.prism(camera.on_floor(thing.hull)[:, :2], 0, 0.1)
    front = thing.underside[thing.underside[:, 1] > thing.box[3] - 0.3 * thing.height]
    plan = camera.on_floor(front)[:, :2]
    return physics.prism(hull(np.vstack([plan, plan + np.array([0.001, 0.2]), plan + np.array([0, 0.1])])), 0, 1)


def launched(solid: Solid, arrow: Array, lift: float, camera: Camera) -> Solid:
    """With the speed that carries it SLIDE times `arrow`, which is in pixels."""
    foot = solid.centre * (1, 1, 0)
    # From its centre, unless that is near the horizon, so that it is the object that follows the arrow on screen.
    start = foot + np.array([0, 0, min(solid.centre[2], 0.3 * camera.position[2])])
    first, last = camera.rays(camera.project(start) + np.outer([0, SLIDE], arrow))
    last = first + (last - first) * min(1.0, 0.5 * -first[2] / max(last[2] - first[2], 1e-9))  # at most twice as far
    travel = (last / last[2] - first / first[2])[:2] * (start[2] - camera.position[2])
    distance = float(np.linalg.norm(travel))
    speed = physics.speed_to_slide(distance, FRICTION) * (BALL_SPEED if solid.kind == "ball" else 1)
    right, away = travel / max(distance, 1e-9) * speed
    up = lift * math.sqrt(2 * physics.GRAVITY * HIGHEST_THROW)
    return replace(solid, body=replace(solid.body, velocity=(right, away, up)))


def set_apart(solids: Sequence[Solid]) -> list[Solid]:
    """Thinned until no two start inside each other, which would throw them apart. Depth, the guess, gives first."""
    solids = list(solids)
    for a, b in itertools.combinations(range(len(solids)), 2):
        for attempt in range(60):
            if not overlap(solids[a], solids[b]):
                break
            factors = (0.96, 0.9) if attempt < 4 else (0.9, 0.9)
            solids[a], solids[b] = _thinned(solids[a], factors), _thinned(solids[b], factors)
    return solids


def overlap(a: Solid, b: Solid) -> bool:
    pairs = itertools.product(a.body.pieces, b.body.pieces)
    return any(intersect(first + a.centre, second + b.centre) for first, second in pairs)


_AXES = np.array([*((math.cos(turn), math.sin(turn), 0) for turn in np.arange(12) * math.pi / 12), (0, 0, 1)])


def intersect(a: Array, b: Array) -> bool:
    """Whether two convex sets of points may meet: no upright or level plane keeps them a millimetre apart."""
    first, second = a @ _AXES.T, b @ _AXES.T
    return bool(np.maximum(first.min(axis=0) - second.max(axis=0), second.min(axis=0) - first.max(axis=0)).max() < 1e-3)


def _thinned(solid: Solid, factors: tuple[float, float]) -> Solid:
    body = solid.body
    scale = np.array([0.96] * 3 if solid.kind == "ball" else [*factors, 1.0])
    x, y, z = body.half_size * scale
    return replace(solid, body=replace(body, half_size=(x, y, z), pieces=tuple(piece * scale for piece in body.pieces)))
