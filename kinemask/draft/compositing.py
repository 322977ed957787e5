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

from ..physics import Array
from ..runtime import Runtime
from .cutouts import LIT, Ball, Layer, as_it_stands
from .plate import Plate
from .staging import Stage
from .things import Thing, hull, polygon_mask

CONTACT_SHADOW = 0.45  # how much of the light a drawn shadow takes


def composite(stage: Stage, runtime: Runtime) -> NDArray[np.uint8]:
    """(T, H, W, 3)."""
    frames = np.empty((stage.frames, *stage.size[::-1], 3), np.uint8)
    frames[0] = np.asarray(stage.picture)

    def paint(painter: _Painter, frame: int) -> None:
        frames[frame] = np.asarray(painter.paint(frame))

    # Pillow and SciPy let go of the interpreter, so frames are painted while the next object is lifted off the plate.
    pool = ThreadPoolExecutor(torch.get_num_threads())
    plate, painter, jobs = Plate(stage, pool), _Painter(stage, stage.picture, {}), {}
    try:
        for frame in filter(stage.changed, range(1, stage.frames)):
            for index in stage.things:
                if stage.poses.started[frame, index] and index not in painter.movers:
                    movers = painter.movers | {index: _lift(stage, plate, index)}
                    painter = _Painter(stage, plate.image.copy(), movers)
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
class _Mover:
    cutout: Layer
    shadow: Layer | None
    ball: Ball | None


def _lift(stage: Stage, plate: Plate, index: int) -> _Mover:
    cutout, shadow = plate.lift(index)
    is_ball = stage.simulation.solids[index].kind == "ball"
    return _Mover(cutout, shadow, Ball(cutout, stage.things[index]) if is_ball else None)


class _Painter:
    """Paints the frames in which these objects have moved, and no others yet."""

    def __init__(self, stage: Stage, plate: Image.Image, movers: dict[int, _Mover]) -> None:
        self.movers, self._stage, self._plate = movers, stage, plate
        self._cutouts: dict[int, tuple[bytes, Layer | None]] = {}  # each mover's latest, which serves while it rests

    def paint(self, frame: int) -> Image.Image:
        stage, canvas = self._stage, self._plate.copy()
        for index in self.movers:
            for shadow, strength in self._shadows(frame, index):
                self._shade(canvas, shadow, strength, clipped=bool(stage.on_table[frame, index]))
        for item in stage.far_to_near(frame):
            if layer := self._cutout(frame, item) if item in self.movers else self._still(item):
                layer.paste(canvas)
        return canvas

    def _still(self, item: int | Thing) -> Layer:
        """What has not moved is laid over whatever passes behind it."""
        return self._stills[self._stage.things[item] if isinstance(item, int) else item]

    @cached_property
    def _stills(self) -> dict[Thing, Layer]:
        stage, pixels = self._stage, np.asarray(self._plate)
        standing = [thing for index, thing in stage.things.items() if index not in self.movers]
        return {thing: as_it_stands(pixels, thing) for thing in (*standing, *stage.scenery)}

    def _cutout(self, frame: int, index: Any) -> Layer | None:
        poses, recent = self._stage.poses, slice(frame - 1, frame + 1)
        pose = poses.maps[recent, index].tobytes() + poses.rotations[frame, index].tobytes()
        latest, layer = self._cutouts.get(index, (b"", None))
        if latest != pose:
            layer = self._posed(frame, index)
            self._cutouts[index] = pose, layer
        return layer

    def _posed(self, frame: int, index: int) -> Layer | None:
        stage, mover = self._stage, self.movers[index]
        axes, layer = stage.simulation.camera.axes, mover.cutout
        if mover.ball:
            layer = mover.ball.rolled(axes @ stage.poses.rotations[frame, index] @ axes.T)
        before, now = stage.project(stage.poses.positions[frame - 1 : frame + 1, index])
        travel = (now - before).clip(-100 * stage.zoom, 100 * stage.zoom)
        warped = layer.warped(stage.maps[frame, index], stage.size, sharp=bool(np.linalg.norm(travel) < 3))
        return warped and warped.blurred(travel)

    def _shadows(self, frame: int, index: int) -> Iterator[tuple[Layer, float]]:
        """Its own shadow while it stands as it stood. That gives way to a drawn one as it tips or leaves the floor."""
        stage, solid = self._stage, self._stage.simulation.solids[index]
        foot, rotation = stage.feet[frame, index], stage.poses.rotations[frame, index]
        level = 0.0 if stage.on_table[frame, index] else -stage.simulation.edges.drop
        height, below = max(0.0, foot[2] - level - 0.002) / max(solid.body.half_size[:2]), np.array([*foot[:2], level])
        tipped = 0.0 if solid.kind == "ball" else math.acos(np.clip(rotation[2, 2], -1, 1))
        own = float(stage.on_table[frame, index]) * max(0.0, 1 - max(0.0, tipped - 0.05) / 0.5 - 2 * height)
        first = stage.feet[0, index] * (1, 1, 0)
        if own and (shadow := self.movers[index].shadow):
            size = stage.simulation.camera.scale(below) / stage.simulation.camera.scale(first)
            start, now = stage.project(np.array([first, below]))
            map_ = np.column_stack([np.eye(2) * size, now - size * start])
            if size < 3 and (warped := shadow.warped(map_, stage.size, outside=(LIT,) * 3)):
                yield warped, own
        plan = (solid.points if solid.kind == "ball" else solid.points @ rotation.T) * (1, 1, 0)
        if own < 1 and (blob := _blob(stage.project(below + plan), stage.size)):
            yield blob, (1 - own) / (1 + height)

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
        if stage.simulation.edges.table is None or stage.surface is None or not stage.surface.any():
            return Image.new("L", stage.size, 255)
        outlines = [Thing(stage.surface).hull, *(stage.footprint(index) for index in stage.things)]
        return Image.fromarray(polygon_mask(hull(np.vstack(outlines)), stage.surface.shape)).convert("L")


def _blob(outline: Array, size: tuple[int, int]) -> Layer | None:
    """A soft shadow over these points on screen."""
    low, high = outline.min(axis=0), outline.max(axis=0)
    rows, columns = np.ogrid[-1:1:48j, -1:1:48j]
    dark = CONTACT_SHADOW * (2.2 * (1 - np.hypot(rows, columns))).clip(0, 1) ** 2
    image = Image.fromarray(np.rint(LIT * (1 - dark)).astype(np.uint8)).convert("RGB")
    extent = 1.6 * np.maximum(high - low, 4)
    map_ = np.column_stack([np.diag(extent / 48), (low + high - extent) / 2])
    return Layer(image, (0, 0)).warped(map_, size, outside=(LIT,) * 3)
