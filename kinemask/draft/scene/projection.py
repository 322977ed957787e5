"""How an object's cut-out moves on screen as its body moves in the world."""

import math

import numpy as np

from ...base.types import Array
from ...physics.camera import Camera
from .records import Scene, SceneObject

WOBBLE = math.radians(0.6)  # MuJoCo's soft contacts rock a sliding body by up to this, which is not shown
LARGEST_ZOOM = 3.0  # a body that comes nearer than this has left the picture


def screen_transforms(scene: Scene, positions: Array, rotations: Array) -> Array:
    """(T, N, 2, 3) affine transforms, from a pixel of the Scene's picture to where it is in each pose."""
    camera = scene.camera
    seen, zooms = (
        camera.project(positions),
        np.minimum(camera.scale(positions) / camera.scale(positions[0]), LARGEST_ZOOM),
    )
    turns = np.stack([_turn(rotations[:, index], item, camera) for index, item in enumerate(scene.objects)], axis=1)
    linear = turns * zooms[..., None, None]
    return np.concatenate([linear, seen[..., None] - linear @ seen[0, ..., None]], axis=-1)


def _turn(rotations: Array, item: SceneObject, camera: Camera) -> Array:
    """(T, 2, 2). A ball's outline does not turn: its pattern rolls inside it."""
    if item.form == "ball":
        return np.tile(np.eye(2), (len(rotations), 1, 1))
    topple = dead_zone(np.unwrap(np.arctan2(rotations[:, 0, 2], rotations[:, 2, 2])), WOBBLE)
    if item.form == "standing":
        return _leaning(rotations[:, :, 2], item, camera)
    spin = np.arctan2(rotations[:, 1, 0], rotations[:, 1, 1])
    slant = np.diag([1, math.sin(math.radians(camera.pitch))])
    seen_topple = topple * math.cos(math.radians(camera.pitch))
    return np.asarray(_rotation(seen_topple) @ slant @ _rotation(-spin) @ np.linalg.inv(slant))


def _leaning(axes: Array, item: SceneObject, camera: Camera) -> Array:
    """The cut-out turns with its (T, 3) upright axis as that is seen, and shortens as it points at the camera."""
    right, up = axes[:, 0], axes[:, 2] + dead_zone(axes[:, 1], WOBBLE) * math.tan(math.radians(camera.pitch))
    girth = min(1.0, item.silhouette.width / item.silhouette.height)  # seen end on, it is still as long as it is wide
    length = np.hypot(right, up)
    turns = _rotation(dead_zone(np.unwrap(np.arctan2(right, up)), WOBBLE))
    turns[..., 1] *= np.where(np.abs(axes[:, 1]) > WOBBLE, np.maximum(length, girth).clip(0, 1), 1)[:, None]
    return turns


def _rotation(clockwise: Array) -> Array:
    cos, sin = np.cos(clockwise), np.sin(clockwise)
    return np.stack([cos, -sin, sin, cos], axis=-1).reshape(-1, 2, 2)


def dead_zone(values: Array, slack: float) -> Array:
    """Moves each value towards 0 by up to `slack`."""
    return np.asarray(values - values.clip(-slack, slack))
