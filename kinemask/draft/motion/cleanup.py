"""Removes the simulator's jitter, so that an object is perfectly still before it is struck and after it stops."""

import numpy as np

from ...base.types import Array, Mask
from ...physics.simulator import Trajectory
from ..scene import Scene
from ..scene.projection import dead_zone, screen_transforms
from .records import Motion

HOVER = 0.0015  # metres: MuJoCo's soft floor lets a sliding body rise or sink by up to this
VISIBLE = 0.3  # pixels: a smaller movement counts as none
SETTLING = 3.0  # pixels: an object that never moves further has only settled on soft contacts, and is kept still
CREEP = 0.05  # pixels a step: an object starts when it last went faster than this on its way past that distance


def cleaned(trajectory: Trajectory, scene: Scene) -> Motion:
    positions = trajectory.positions.copy()
    positions[..., 2] = positions[0, :, 2] + dead_zone(positions[..., 2] - positions[0, :, 2], HOVER)
    seen, linear = scene.camera.project(positions), screen_transforms(scene, positions, trajectory.rotations)[..., :2]
    reach = np.array([item.silhouette.height + item.silhouette.width for item in scene.objects]) / 2
    moved = np.linalg.norm(seen - seen[0], axis=-1) + reach * np.abs(linear - np.eye(2)).max(axis=(2, 3))
    started = _started(moved, trajectory.velocities[0].any(axis=1))
    positions = np.where(started[..., None], positions, positions[0])
    rotations = np.where(started[..., None, None], trajectory.rotations, np.eye(3))
    remaining = np.linalg.norm(seen - seen[-1], axis=-1) + reach * np.abs(rotations - rotations[-1]).max(axis=(2, 3))
    resting = started & ~np.maximum.accumulate(remaining[::-1] > VISIBLE)[::-1]
    return Motion(_final(positions, resting), _final(rotations, resting), trajectory.velocities, started)


def _started(moved: Array, is_pushed: Mask) -> Mask:
    """(T, N), from how far each object is from its place in each pose."""
    gone = np.maximum.accumulate(moved > np.where(is_pushed, VISIBLE, SETTLING))
    under_way = gone | (np.diff(moved, axis=0, prepend=moved[:1]) > CREEP)
    return np.asarray(np.minimum.accumulate(under_way[::-1])[::-1] & gone[-1])


def _final(values: Array, resting: Mask) -> Array:
    """Gives a resting object its last pose, so that it does not creep."""
    return np.where(resting.reshape(*resting.shape, *[1] * (values.ndim - 2)), values[-1], values)
