"""The fast renderer. The camera is still and bodies are simple solids, so only their own pixels need rays."""

import itertools
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from ...base.types import Array, Bytes
from ...physics.simulator import Body
from ..config import World
from .episodes import Episode, camera_of
from .textures import texture

AMBIENT = 0.45  # the share of light that comes from the sky, and so reaches into shadows
GAMMA = 2.2
CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))

Floats = NDArray[np.float32]
Window = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class _Patch:
    """One body in one pose, in samples."""

    window: Window
    depth: Floats  # infinite off the body
    colour: Bytes
    shadow_window: Window
    shade: Floats  # what the floor's colour is multiplied by


def render(world: World, episode: Episode) -> tuple[Bytes, Bytes]:
    """(T, H, W, 3) frames, and (T, H, W) labels in which 0 is the floor and n is body n - 1."""
    view = _view(world)
    floor = view.floor_colour(texture(episode.pattern, episode.texture_seed))
    frames = np.empty((world.frames, *world.size[::-1], 3), np.uint8)
    labels = np.empty(frames.shape[:3], np.uint8)
    drawn: dict[int, tuple[Array, _Patch]] = {}
    for frame, poses in enumerate(zip(episode.motion.positions, episode.motion.rotations, strict=True)):
        changed = False
        for index, (body, position, rotation) in enumerate(zip(episode.bodies, *poses, strict=True)):
            corners = position + (CORNERS * body.half_size) @ rotation.T
            if index not in drawn or np.abs(corners - drawn[index][0]).max() > view.unseen:
                drawn[index], changed = (corners, view.patch(episode, index, position, rotation, corners)), True
        if changed:
            frames[frame], labels[frame] = view.compose(floor, [patch for _, patch in drawn.values()])
        else:
            frames[frame], labels[frame] = frames[frame - 1], labels[frame - 1]
    return frames, labels


class _View:
    def __init__(self, world: World) -> None:
        self.world, self.camera = world, camera_of(world)
        self.samples = 3 if world.size[0] < 256 else 2  # along each side of a pixel
        self.unseen = 0.05 * world.span / world.size[0]  # a movement too small to draw again
        across, down = ((np.arange(side * self.samples) + 0.5) / self.samples for side in world.size)
        pixels = np.stack(np.meshgrid(across, down), axis=-1)
        self.rays = self.camera.rays(pixels).astype(np.float32)
        self.floor = self.camera.on_floor(pixels).astype(np.float32)

    def floor_colour(self, tile: Bytes) -> Bytes:
        u, v = np.moveaxis(np.floor(self.floor[..., :2] / self.world.span * len(tile)).astype(int) % len(tile), -1, 0)
        return np.asarray(tile[len(tile) - 1 - v, u])

    def window(self, points: Array, margin: float = 1) -> Window:
        pixels = self.camera.project(points) * self.samples
        low, high = pixels.min(axis=0) - margin, pixels.max(axis=0) + margin + 1
        (left, top), (right, bottom) = np.clip([low, high], 0, self.rays.shape[1::-1]).astype(int)
        return slice(top, bottom), slice(left, right)

    def patch(self, episode: Episode, index: int, position: Array, rotation: Array, corners: Array) -> _Patch:
        body, window = episode.bodies[index], self.window(corners)
        to_unit = (rotation / body.half_size).astype(np.float32)  # into the frame in which the body has radius 1
        origin, rays = (self.camera.position - position).astype(np.float32) @ to_unit, self.rays[window] @ to_unit
        depth = _hit(body, origin, rays)
        colour = 255 * episode.colours[index]
        if self.world.plain:
            nothing = slice(0, 0), slice(0, 0)
            return _Patch(window, depth, colour.astype(np.uint8), nothing, np.ones((0, 0), np.float32))
        normals = _normals(body, origin + rays * np.where(np.isinf(depth), 0, depth)[..., None]) @ rotation.T
        light = (
            AMBIENT * (0.75 + 0.25 * normals[..., 2])
            + (1 - AMBIENT) * (normals @ episode.light).clip(0) / episode.light[2]
        )
        lit = (colour * light[..., None] ** (1 / GAMMA)).clip(0, 255).astype(np.uint8)
        return _Patch(window, depth, lit, *self.shadow(body, episode.light, position, to_unit, corners))

    def shadow(
        self, body: Body, light: Array, position: Array, to_unit: Floats, corners: Array
    ) -> tuple[Window, Floats]:
        blur = self.rays.shape[1] / 400
        window = self.window(corners - corners[:, 2:] / light[2] * light, margin=3 * blur)
        origins = (self.floor[window] - position.astype(np.float32)) @ to_unit
        hidden = np.isfinite(_hit(body, origins, light.astype(np.float32) @ to_unit))
        soft = np.asarray(Image.fromarray(hidden).convert("L").filter(ImageFilter.GaussianBlur(blur)), np.float32) / 255
        return window, np.asarray((1 - (1 - AMBIENT) * soft) ** (1 / GAMMA), np.float32)

    def compose(self, floor: Bytes, patches: list[_Patch]) -> tuple[Bytes, Bytes]:
        canvas, labels = floor.copy(), np.zeros(floor.shape[:2], np.uint8)
        nearest = np.full(floor.shape[:2], np.inf, np.float32)
        for patch in patches:
            canvas[patch.shadow_window] = canvas[patch.shadow_window] * patch.shade[..., None]
        for label, patch in enumerate(patches, 1):
            front = patch.depth < nearest[patch.window]
            np.copyto(nearest[patch.window], patch.depth, where=front)
            np.copyto(canvas[patch.window], patch.colour, where=front[..., None])
            labels[patch.window][front] = label
        middle = slice(self.samples // 2, None, self.samples)
        return np.asarray(Image.fromarray(canvas).reduce(self.samples)), labels[middle, middle]


_view = lru_cache(maxsize=1)(_View)


def _hit(body: Body, origins: Floats, rays: Floats) -> Floats:
    """How far each ray goes before it meets the unit box, cylinder or ball."""
    origin, ray = np.moveaxis(origins, -1, 0), np.moveaxis(rays, -1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        slabs = range(3) if body.shape == "box" else [2]
        spans = [(-origin[axis] / ray[axis], np.abs(1 / ray[axis])) for axis in slabs]  # middles and half lengths
        if body.shape == "ball":
            square, along = (rays**2).sum(axis=-1), (origins * rays).sum(axis=-1)
            spans = [(-along / square, np.sqrt(along**2 - square * ((origins**2).sum(axis=-1) - 1)) / square)]
        if body.shape == "cylinder":
            square = ray[0] ** 2 + ray[1] ** 2 + 1e-12
            aside = origin[0] * ray[1] - origin[1] * ray[0]
            spans.append((-(origin[0] * ray[0] + origin[1] * ray[1]) / square, np.sqrt(square - aside**2) / square))
        near, far = spans[0][0] - spans[0][1], spans[0][0] + spans[0][1]
        for middle, half in spans[1:]:
            near, far = np.maximum(near, middle - half), np.minimum(far, middle + half)
        return np.asarray(np.where((near <= far) & (far > 0), near, np.inf), np.float32)


def _normals(body: Body, points: Floats) -> Floats:
    if body.shape == "box":
        return np.asarray(np.sign(points) * (np.abs(points) == np.abs(points).max(axis=-1, keepdims=True)))
    if body.shape == "ball":
        return points
    radius = np.hypot(points[..., :1], points[..., 1:2])
    cap = np.abs(points[..., 2:]) > radius
    return np.asarray(np.where(cap, np.sign(points) * (0, 0, 1), points * (1, 1, 0) / (radius + 1e-9)), np.float32)
