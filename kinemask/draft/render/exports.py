"""A draft's motion in the forms that steer video models: masks, velocity masks and point tracks."""

import json
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...base.types import Array, Mask, Signal
from ...guidance import velocity
from ...physics.impulses import THROW_SPEED
from ..scene.geometry import erode, transform_points
from .staging import Stage

POINTS = 6  # tracks on each object that moves
ANCHORS = 8  # tracks on the backdrop, which tell a model to keep the camera still
STOPPED = 0.02  # of full speed: a slower velocity is the simulator's jitter, and is drawn as none
OBJECT_INSET, ANCHOR_INSET = 0.25, 0.04  # how far tracks keep from outlines: of the object's radius, and of the video
ATI_POINTS = 121  # in a track, whatever the video's length


def moving_masks(stage: Stage) -> Mask:
    """(T, H, W): every object that moves at some time, struck ones included."""
    return np.concatenate([[False], stage.motion.started[-1]])[stage.labels]


def velocity_masks(stage: Stage) -> Signal:
    """(3, T, H, W): the paper's control video with every frame filled, as stage 1 sees it. Pushed objects alone."""
    push, count = stage.push, len(stage.push.masks)
    push.check_undelayed()
    arrows = stage.scene.camera.as_arrows(stage.motion.positions[:, :count], stage.motion.velocities[:, :count])
    arrows[..., 0] /= THROW_SPEED
    drawn, simulated = (np.linalg.norm(each[:, 1:], axis=1, keepdims=True) for each in (push.velocities, arrows[0]))
    arrows[..., 1:] *= drawn / np.maximum(simulated, 1e-9)
    video, numbers = velocity.velocity_mask(push, stage.frames), np.arange(1, count + 1)[:, None, None]
    for frame, seen in enumerate(stage.labels[1:], 1):
        stage.check()
        video[:, frame] = velocity.encode(seen == numbers, arrows[frame] * (np.abs(arrows[frame]) > STOPPED))
    return video


@dataclass(frozen=True, eq=False)
class Tracks:
    paths: Array  # (T, K, 2), in the video's pixels
    visible: Mask  # (T, K)
    owners: NDArray[np.int_]  # (K,): n + 1 on object n, whose middle comes first, and 0 on the backdrop

    def as_json(self, points: int | None = None) -> str:
        """The track string of ComfyUI's Wan nodes, with one point a frame or this many over the same time."""
        frames = np.arange(len(self.paths))
        times = np.linspace(0, frames[-1], points or len(frames))
        tracks = np.apply_along_axis(lambda values: np.interp(times, frames, values), 0, self.paths).round(2)
        return json.dumps([[{"x": x, "y": y} for x, y in track] for track in tracks.swapaxes(0, 1).tolist()])


def tracks(stage: Stage) -> Tracks:
    """Points on each object that moves, then points on the backdrop that nothing passes over."""
    seen = stage.labels
    moving = [index for index in stage.silhouettes if stage.motion.started[-1, index]]
    paths, owners = [], []
    for index in moving:
        points = _spread_over(seen[0] == index + 1, POINTS, OBJECT_INSET * stage.silhouettes[index].radius)
        paths.append(transform_points(stage.transforms[:, index], points))
        owners += [index + 1] * len(points)
    anchors = _spread_over(seen.max(axis=0) == 0, ANCHORS, ANCHOR_INSET * max(stage.size))
    path = np.concatenate([*paths, np.broadcast_to(anchors, (stage.frames, *anchors.shape))], axis=1)
    inside = ((path >= 0) & (path < stage.size)).all(axis=2)
    columns, rows = np.moveaxis(path.clip(0, np.subtract(stage.size, 1)).astype(int), 2, 0)
    owned = np.array(owners + [0] * len(anchors), int)
    return Tracks(path, inside & (seen[np.arange(stage.frames)[:, None], rows, columns] == owned), owned)


def _spread_over(mask: Mask, count: int, margin: float) -> Array:
    """(K, 2) points well inside a mask: one in the middle, then each as far as can be from those before."""
    inner = erode(np.pad(mask, 1), round(margin))[1:-1, 1:-1]
    pixels = np.argwhere(inner if inner.any() else mask)[:, ::-1].astype(float) + 0.5
    if not len(pixels):
        return pixels
    pixels = pixels[:: 1 + len(pixels) // 5000]
    chosen = [pixels[np.linalg.norm(pixels - pixels.mean(axis=0), axis=1).argmin()]]
    while len(chosen) < min(count, len(pixels)):
        chosen.append(pixels[np.linalg.norm(pixels[:, None] - chosen, axis=2).min(axis=1).argmax()])
    return np.array(chosen)
