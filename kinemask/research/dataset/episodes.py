"""Draws an episode from a seed: the bodies, floor, light and simulated motion of one clip."""

import colorsys
import math
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from ...base.types import Array
from ...errors import KineMaskError
from ...physics.camera import Camera
from ...physics.simulator import Body, Trajectory, rollout
from ..config import World
from .textures import PATTERNS

Kind = Literal["simple", "interactions"]
Split = Literal["train", "test"]

HUES = 12  # training hues lie around these, and test hues half-way between them
HUE_JITTER = 0.2  # of the step between two hues
ATTEMPTS = 500
SINGLE_PUSH = 0.7  # the share of clips that are sure to push only one body
STRUCK_SPEED = 0.1  # of the push's speed: a struck body must reach this


@dataclass(frozen=True, eq=False)
class Episode:
    bodies: list[Body]
    colours: Array  # (N, 3): sRGB from 0 to 1
    pattern: str
    texture_seed: int
    light: Array  # the unit vector towards the sun
    motion: Trajectory


def make_episode(world: World, kind: Kind, split: Split, seed: int) -> Episode:
    rng = np.random.default_rng([seed, get_args(Kind).index(kind), get_args(Split).index(split)])
    camera, count = camera_of(world), int(rng.integers(*world.objects, endpoint=True))
    pushed = 1 if rng.random() < SINGLE_PUSH else int(rng.integers(1, min(world.most_pushed, count - 1), endpoint=True))
    for _ in range(ATTEMPTS):
        if len(bodies := _place(world, camera, count, rng)) < count:
            continue
        bodies[:pushed] = [_push(body, bodies, world, kind, rng) for body in bodies[:pushed]]
        motion = rollout(bodies, world.frames, world.frame_seconds, world.timestep)
        if _is_of_kind(motion, kind):
            pattern = "plain" if world.plain else str(rng.choice(list(PATTERNS[split])))
            light = np.array([*rng.uniform(-0.6, 0.6, 2), 1])
            colours = _colours(count, split, world.plain, rng)
            return Episode(bodies, colours, pattern, int(rng.integers(2**32)), light / np.linalg.norm(light), motion)
    raise KineMaskError(
        f"This world gave no {kind} clip in {ATTEMPTS} tries. Its objects may be too large or too slow."
    )


def _is_of_kind(motion: Trajectory, kind: Kind) -> bool:
    if kind == "simple":
        return not len(motion.contacts)
    # A contact counts as an interaction only if it gives a still body some speed.
    still = ~motion.velocities[0].any(axis=1)
    return bool(
        np.linalg.norm(motion.velocities[:, still], axis=2).max() > STRUCK_SPEED * np.abs(motion.velocities[0]).max()
    )


def _place(world: World, camera: Camera, count: int, rng: np.random.Generator) -> list[Body]:
    """Bodies that stand apart and wholly in view. It may give up before it has them all."""
    bodies: list[Body] = []
    for _ in range(20 * count):
        shape = world.shapes[rng.integers(len(world.shapes))]
        x, y = rng.uniform(*world.half_width, 2)
        half_size = x, y if shape == "box" else x, rng.uniform(*world.half_height)
        spot = camera.on_floor(rng.uniform(0, 1, 2) * world.size)
        body = Body(shape, half_size, (spot[0], spot[1]), yaw=rng.uniform(0, math.pi), upright=world.upright)
        corners = camera.project(spot + np.array([(-1, -1, 0), (1, -1, 0), (-1, 1, 2), (1, 1, 2)]) * _extent(body))
        in_view = abs(spot[1]) < 0.6 * world.span and (corners > 0).all() and (corners < world.size).all()
        if in_view and all(_apart(body, other, camera) for other in bodies):
            bodies.append(body)
        if len(bodies) == count:
            break
    return bodies


def _apart(a: Body, b: Body, camera: Camera) -> bool:
    """Whether they are apart on the floor, and far enough apart on screen that neither hides the other."""
    reach, spots = (_extent(a) + _extent(b))[0], np.array([(*a.position, 0), (*b.position, 0)])
    here, there, aside = camera.project(np.array([*spots, spots[0] + (reach, 0, 0)]))
    return math.dist(a.position, b.position) > 1.2 * reach and math.dist(here, there) > 0.9 * math.dist(here, aside)


def _extent(body: Body) -> Array:
    x, y, z = body.half_size
    reach = math.hypot(x, y) if body.shape == "box" else x
    return np.array([reach, reach, z])


def _push(body: Body, bodies: list[Body], world: World, kind: Kind, rng: np.random.Generator) -> Body:
    angle = rng.uniform(0, 2 * math.pi)
    if kind == "interactions":
        target = [other for other in bodies if other is not body][rng.integers(len(bodies) - 1)]
        x, y = np.subtract(target.position, body.position)
        angle = math.atan2(y, x) + math.asin(
            rng.uniform(-0.9, 0.9) * (_extent(body) + _extent(target))[0] / math.hypot(x, y)
        )
    speed = rng.uniform(*world.speed) * world.full_speed
    return replace(body, velocity=(speed * math.cos(angle), speed * math.sin(angle), 0.0))


def _colours(count: int, split: Split, plain: bool, rng: np.random.Generator) -> Array:
    """Hues are two steps apart at least, and three or more in a clip of up to four, so each object has its own."""
    spacing = HUES // max(count, 4)
    hues = rng.integers(HUES) + spacing * rng.permutation(HUES // spacing)[:count] + 0.5 * (split == "test")
    hues = (hues + rng.uniform(-HUE_JITTER, HUE_JITTER, count)) / HUES % 1
    tones = np.full((count, 2), 0.9) if plain else rng.uniform(0.55, 0.95, (count, 2))
    return np.array([colorsys.hsv_to_rgb(hue, *tone) for hue, tone in zip(hues, tones, strict=True)])


def camera_of(world: World) -> Camera:
    return Camera(world.size, world.pitch, world.field_of_view, world.span)
