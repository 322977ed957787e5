"""Draws the frames. A pixel that no object or shadow has left or reached keeps its value."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from ...base.types import Array
from ...runtime import Runtime
from ..scene.geometry import convex_hull, polygon_mask
from ..scene.projection import LARGEST_ZOOM
from ..scene.silhouettes import Silhouette
from .cutouts import LIT, Ball, Layer, in_place
from .plate import Plate
from .staging import Stage

CONTACT_SHADOW = 0.45  # the share of the light that a drawn shadow takes
SHADOW_SPREAD = 1.6  # a drawn shadow's size, beside the footprint that casts it
LONGEST_BLUR = 100  # pixels of the Scene a frame: faster objects are blurred no further, to bound the work
SHARP_TRAVEL = 3  # pixels a frame: a slower object is resampled bicubically, since no blur hides its softness
AIRBORNE = 0.002  # metres above the ground, past which an object's own shadow starts to fade
FADE_TILTS = 0.05, 0.5  # radians: it also starts to fade at the first tilt, and is gone after the second more


def composite(stage: Stage, runtime: Runtime) -> NDArray[np.uint8]:
    """(T, H, W, 3)."""
    frames = np.empty((stage.frames, *stage.size[::-1], 3), np.uint8)
    frames[0] = np.asarray(stage.picture)

    def paint(painter: _Painter, frame: int) -> None:
        frames[frame] = np.asarray(painter.paint(frame))
        if stage.bars.any():
            frames[frame][stage.bars] = 0

    # Pillow and SciPy release the GIL, so frames are painted while the next object is lifted off the plate.
    pool = ThreadPoolExecutor(torch.get_num_threads())
    plate, painter, jobs = Plate(stage, pool), _Painter(stage, stage.picture, {}), {}
    try:
        for frame in filter(stage.changed, range(1, stage.frames)):
            for index in stage.silhouettes:
                if stage.motion.started[frame, index] and index not in painter.sprites:
                    sprites = painter.sprites | {index: _lift(stage, plate, index)}
                    painter = _Painter(stage, plate.image.copy(), sprites)
                    runtime.check()
            jobs[frame] = pool.submit(paint, painter, frame)
        for frame in range(1, stage.frames):
            if frame in jobs:
                jobs[frame].result()
            else:
                frames[frame] = frames[frame - 1]
            runtime.report("Drawing", frame + 1, stage.frames)
    finally:
        pool.shutdown(cancel_futures=True)
    return frames


@dataclass(frozen=True, eq=False)
class _Sprite:
    """An object that has been lifted off the plate."""

    cutout: Layer
    shadow: Layer | None
    ball: Ball | None


def _lift(stage: Stage, plate: Plate, index: int) -> _Sprite:
    cutout, shadow = plate.lift(index)
    is_ball = stage.scene.objects[index].form == "ball"
    return _Sprite(cutout, shadow, Ball(cutout, stage.disc(index) or stage.silhouettes[index]) if is_ball else None)


class _Painter:
    """Paints the frames in which these objects have moved, and no others yet."""

    def __init__(self, stage: Stage, plate: Image.Image, sprites: dict[int, _Sprite]) -> None:
        self.sprites, self._stage, self._plate = sprites, stage, plate
        self._cutouts: dict[int, tuple[bytes, Layer | None]] = {}  # each sprite's last pose and its drawing

    def paint(self, frame: int) -> Image.Image:
        stage, canvas = self._stage, self._plate.copy()
        for index in self.sprites:
            for shadow, strength in self._shadows(frame, index):
                self._shade(canvas, shadow, strength, clipped=bool(stage.on_table[frame, index]))
        for item in stage.far_to_near(frame):
            if layer := self._cutout(frame, item) if item in self.sprites else self._occluder(item):
                layer.paste(canvas)
        return canvas

    def _occluder(self, item: int | Silhouette) -> Layer:
        """The pixels of something that has not moved, to be drawn over what passes behind it."""
        return self._occluders[self._stage.silhouettes[item] if isinstance(item, int) else item]

    @cached_property
    def _occluders(self) -> dict[Silhouette, Layer]:
        stage, pixels = self._stage, np.asarray(self._plate)
        standing = [silhouette for index, silhouette in stage.silhouettes.items() if index not in self.sprites]
        return {silhouette: in_place(pixels, silhouette) for silhouette in (*standing, *stage.occluders)}

    def _cutout(self, frame: int, index: Any) -> Layer | None:
        stage, recent = self._stage, slice(frame - 1, frame + 1)
        pose = stage.transforms[recent, index].tobytes() + stage.motion.rotations[frame, index].tobytes()
        latest, layer = self._cutouts.get(index, (b"", None))
        if latest != pose:
            layer = self._posed(frame, index)
            self._cutouts[index] = pose, layer
        return layer

    def _posed(self, frame: int, index: int) -> Layer | None:
        stage, sprite = self._stage, self.sprites[index]
        axes, layer = stage.scene.camera.axes, sprite.cutout
        if sprite.ball:
            layer = sprite.ball.rolled(axes @ stage.motion.rotations[frame, index] @ axes.T)
        before, now = stage.project(stage.motion.positions[frame - 1 : frame + 1, index])
        travel = (now - before).clip(-LONGEST_BLUR * stage.zoom, LONGEST_BLUR * stage.zoom)
        warped = layer.warped(
            stage.transforms[frame, index], stage.size, sharp=bool(np.linalg.norm(travel) < SHARP_TRAVEL)
        )
        return warped and warped.blurred(travel)

    def _shadows(self, frame: int, index: int) -> Iterator[tuple[Layer, float]]:
        """Each with its strength. An object's photographed shadow fades into a drawn one as it tips or rises."""
        stage, item = self._stage, self._stage.scene.objects[index]
        foot, rotation = stage.feet[frame, index], stage.motion.rotations[frame, index]
        level = 0.0 if stage.on_table[frame, index] else -stage.scene.edges.drop
        height, below = (
            max(0.0, foot[2] - level - AIRBORNE) / max(item.body.half_size[:2]),
            np.array([*foot[:2], level]),
        )
        tipped = 0.0 if item.form == "ball" else math.acos(np.clip(rotation[2, 2], -1, 1))
        own = float(stage.on_table[frame, index]) * max(
            0.0, 1 - max(0.0, tipped - FADE_TILTS[0]) / FADE_TILTS[1] - 2 * height
        )
        first = stage.feet[0, index] * (1, 1, 0)
        if own and (shadow := self.sprites[index].shadow):
            size = stage.scene.camera.scale(below) / stage.scene.camera.scale(first)
            start, now = stage.project(np.array([first, below]))
            transform = np.column_stack([np.eye(2) * size, now - size * start])
            if size < LARGEST_ZOOM and (warped := shadow.warped(transform, stage.size, outside=(LIT,) * 3)):
                yield warped, own
        plan = (item.points if item.form == "ball" else item.points @ rotation.T) * (1, 1, 0)
        if own < 1 and (blob := _blob_shadow(stage.project(below + plan), stage.size)):
            # What starts on top of a stack has no shadow of its own on the ground until it comes down.
            descent = 1 - np.clip(foot[2] / item.body.elevation, 0, 1) if item.body.elevation else 1
            yield blob, descent * (1 - own) / (1 + height)

    def _shade(self, canvas: Image.Image, shadow: Layer, strength: float, clipped: bool) -> None:
        light = np.asarray(shadow.image, np.int16)
        if strength < 1:
            light = LIT + ((light - LIT) * round(strength * 64) >> 6)
        shaded = np.asarray(canvas.crop(shadow.box)) * light.astype(np.uint16) // LIT
        mask = self._lit_ground.crop(shadow.box) if clipped else None
        canvas.paste(Image.fromarray(np.minimum(shaded, 255).astype(np.uint8)), shadow.corner, mask)

    @cached_property
    def _lit_ground(self) -> Image.Image:
        """Where a shadow on the surface can fall: not on the air beside a table."""
        stage = self._stage
        if stage.scene.edges.table is None or stage.surface is None or not stage.surface.any():
            return Image.new("L", stage.size, 255)
        outlines = [Silhouette(stage.surface).hull, *(stage.footprint(index) for index in stage.silhouettes)]
        return Image.fromarray(polygon_mask(convex_hull(np.vstack(outlines)), stage.surface.shape)).convert("L")


def _blob_shadow(outline: Array, size: tuple[int, int]) -> Layer | None:
    """A soft shadow over these points on screen."""
    low, high = outline.min(axis=0), outline.max(axis=0)
    rows, columns = np.ogrid[-1:1:48j, -1:1:48j]
    dark = CONTACT_SHADOW * (2.2 * (1 - np.hypot(rows, columns))).clip(0, 1) ** 2
    image = Image.fromarray(np.rint(LIT * (1 - dark)).astype(np.uint8)).convert("RGB")
    extent = SHADOW_SPREAD * np.maximum(high - low, 4)
    transform = np.column_stack([np.diag(extent / 48), (low + high - extent) / 2])
    return Layer(image, (0, 0)).warped(transform, size, outside=(LIT,) * 3)
