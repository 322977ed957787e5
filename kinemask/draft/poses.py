"""Where each cut-out is on screen, from where its body is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..camera import Camera
from ..physics import Array, Motion
from ..picture import Mask
from .bodies import Solid

HOVER = 0.0015  # metres: MuJoCo's soft floor lets a sliding body rise or sink by less than this
WOBBLE = math.radians(0.6)  # and rock by less than this
MOVED_PIXELS = 0.3
LARGEST = 3.0  # a body that comes this much nearer has left the picture


@dataclass(frozen=True, eq=False)
class Poses:
    """Every array begins (T, N): moments, and bodies."""

    positions: Array  # (3,)
    rotations: Array  # (3, 3)
    velocities: Array  # (3,)
    maps: Array  # (2, 3): from a pixel of the picture to where it is now
    started: Mask

    def at(self, moments: Array) -> "Poses":
        """At fractions of a step too. After the last one, everything stays."""
        last = len(self.maps) - 1
        before = np.minimum(moments, last).astype(int)
        after, share = np.minimum(before + 1, last), moments % 1

        def between(values: Array) -> Array:
            weight = share.reshape(-1, *[1] * (values.ndim - 1))
            return np.asarray(values[before] + weight * (values[after] - values[before]))

        arrays = map(between, (self.positions, self.rotations, self.velocities, self.maps))
        positions, rotations, velocities, maps = arrays
        return Poses(positions, rotations, velocities * (before < last)[:, None, None], maps, self.started[before])


def poses_of(motion: Motion, solids: Sequence[Solid], camera: Camera) -> Poses:
    positions = motion.positions.copy()
    positions[..., 2] = positions[0, :, 2] + _beyond(positions[..., 2] - positions[0, :, 2], HOVER)
    seen, sizes = camera.project(positions), np.minimum(camera.scale(positions) / camera.scale(positions[0]), LARGEST)
    turns = np.stack([_turn(motion.rotations[:, index], solid, camera) for index, solid in enumerate(solids)], axis=1)
    linear = turns * sizes[..., None, None]
    maps = np.concatenate([linear, seen[..., None] - linear @ seen[0, ..., None]], axis=-1)
    reach = np.array([solid.thing.height + solid.thing.width for solid in solids]) / 2
    moved = np.linalg.norm(seen - seen[0], axis=-1) + reach * np.abs(linear - np.eye(2)).max(axis=(2, 3))
    started = np.maximum.accumulate(moved > MOVED_PIXELS) & (np.arange(len(maps))[:, None] > _first_touches(motion))
    maps[~started] = np.eye(2, 3)
    positions = np.where(started[..., None], positions, positions[0])
    rotations = np.where(started[..., None, None], motion.rotations, np.eye(3))
    # The last creep is cut, so that what has come to rest is quite still.
    left = np.linalg.norm(seen - seen[-1], axis=-1) + reach * np.abs(rotations - rotations[-1]).max(axis=(2, 3))
    resting = started & ~np.maximum.accumulate(left[::-1] > MOVED_PIXELS)[::-1]
    positions, rotations, maps = (_held(values, resting) for values in (positions, rotations, maps))
    return Poses(positions, rotations, motion.velocities, maps, started)


def _held(values: Array, resting: Mask) -> Array:
    return np.where(resting.reshape(*resting.shape, *[1] * (values.ndim - 2)), values[-1], values)


def _first_touches(motion: Motion) -> Array:
    """When the push reaches each body, through the chain of contacts."""
    times = np.where(motion.velocities[0].any(axis=1), 0, np.inf)
    for _ in times:
        for a, b, began, ended in motion.contacts:
            pair = [int(a), int(b)]
            if times[pair].min() <= ended:
                times[pair] = np.minimum(times[pair], max(began, times[pair].min()))
    return times


def _turn(rotations: Array, solid: Solid, camera: Camera) -> Array:
    """(T, 2, 2). A ball's outline does not turn: its pattern rolls inside it."""
    if solid.kind == "ball":
        return np.tile(np.eye(2), (len(rotations), 1, 1))
    topple = _beyond(np.unwrap(np.arctan2(rotations[:, 0, 2], rotations[:, 2, 2])), WOBBLE)
    if solid.kind == "standing":
        return _rotation(topple)
    spin = np.arctan2(rotations[:, 1, 0], rotations[:, 1, 1])
    slant = np.diag([1, math.sin(math.radians(camera.pitch))])
    seen_topple = topple * math.cos(math.radians(camera.pitch))
    return np.asarray(_rotation(seen_topple) @ slant @ _rotation(-spin) @ np.linalg.inv(slant))


def _rotation(clockwise: Array) -> Array:
    cos, sin = np.cos(clockwise), np.sin(clockwise)
    return np.stack([cos, -sin, sin, cos], axis=-1).reshape(-1, 2, 2)


def _beyond(values: Array, slack: float) -> Array:
    return np.asarray(values - values.clip(-slack, slack))


def moved(maps: Array, points: Array) -> Array:
    """(..., 2, 3) maps applied to (K, 2) points, as (..., K, 2)."""
    return np.asarray(points @ np.swapaxes(maps[..., :2], -1, -2) + maps[..., None, :, 2])
