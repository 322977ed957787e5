"""A simulation as one video sees it: at its size, in its window on the picture, at its frames."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..arrows import Size
from ..physics import Array
from ..picture import Mask
from ..video import check_rate, check_shape
from .cutouts import Layer
from .poses import moved
from .simulation import Simulation
from .surface import covers
from .things import Thing, crop, grown

BENEFIT = 40  # pixels of doubt: furniture must be this much nearer to hide an object


class Stage:
    def __init__(
        self, simulation: Simulation, size: Size, frames: int, fps: float, check: Callable[[], None] = lambda: None
    ) -> None:
        """`check` raises if the job has been cancelled. All that draws frames calls it for each."""
        check_shape(size, frames)
        check_rate(fps)
        self.simulation, self.size, self.frames, self.fps = simulation, size, frames, fps
        self.check = check
        self.fit = simulation.push.fit_for(size)
        self.push = simulation.push.fitted(self.fit)
        self.poses = simulation.poses.at(simulation.moments(frames, fps))
        studied = np.array(simulation.solids[0].thing.mask.shape[::-1])
        zoom = self.fit.scale * np.divide(self.fit.source, studied)
        self.zoom = float(zoom.max())
        self._from_study = np.column_stack([np.diag(zoom), self.fit.to_target((0, 0))])
        self._to_study = to_study = np.linalg.inv(np.vstack([self._from_study, (0, 0, 1)]))
        last_row = np.broadcast_to((0, 0, 1), (*self.poses.started.shape, 1, 3))
        self.maps: Array = self._from_study @ np.concatenate([self.poses.maps, last_row], axis=2) @ to_study

    @property
    def picture(self) -> Image.Image:
        return self.push.picture

    @cached_property
    def things(self) -> dict[int, Thing]:
        """By their number in the simulation. One that is outside the window is left out."""
        masks = [self.fit.mask(solid.thing.mask) for solid in self.simulation.solids]
        for index, given in enumerate(self.push.masks):  # these are known more finely, but for what rides on them
            riders = masks[index] & ~grown(given, math.ceil(2 * self.zoom))
            masks[index] = given | masks[index] & grown(riders, math.ceil(4 * self.zoom))
        return {index: Thing(mask) for index, mask in enumerate(masks) if mask.any()}

    @cached_property
    def furniture(self) -> list[tuple[float, Thing]]:
        """Each with its nearness."""
        camera = self.simulation.camera
        masks = [(thing, self.fit.mask(thing.mask)) for thing in self.simulation.furniture]
        feet = [
            (camera.on_floor(np.array([thing.middle, thing.box[3] - BENEFIT])), mask)
            for thing, mask in masks
            if mask.any()
        ]
        return [(float(camera.scale(foot)), Thing(mask)) for foot, mask in feet]

    @cached_property
    def surface(self) -> Mask | None:
        return self.fit.mask(self.simulation.surface.thing.mask) if self.simulation.surface else None

    @cached_property
    def feet(self) -> Array:
        """(T, N, 3): the point under each body's centre at the height of its lowest corner."""
        lowest = [
            np.full(self.frames, -solid.body.half_size[2])
            if solid.kind == "ball"
            else (self.poses.rotations[:, index, 2] @ solid.points.T).min(axis=1)
            for index, solid in enumerate(self.simulation.solids)
        ]
        return np.asarray(self.poses.positions + np.array(lowest).T[..., None] * (0, 0, 1))

    @cached_property
    def nearness(self) -> Array:
        """(T, N): the greater is drawn over the less."""
        return self.simulation.camera.scale(self.feet)

    @cached_property
    def on_table(self) -> Mask:
        table = self.simulation.edges.table
        return np.ones(self.poses.started.shape, bool) if table is None else covers(table, self.feet[..., :2])

    @cached_property
    def table(self) -> Thing | None:
        """The surface, if anything goes over its far edge and is hidden by it."""
        return Thing(self.surface) if self.surface is not None and self._behind_table.any() else None

    @cached_property
    def _behind_table(self) -> Mask:
        table, camera = self.simulation.edges.table, self.simulation.camera
        if table is None or self.surface is None or not self.surface.any():
            return np.zeros_like(self.on_table)
        to_camera = np.linspace(0, 1, 64)[:, None] * (camera.position - self.feet)[..., None, :2]
        crosses = covers(table, self.feet[..., None, :2] + to_camera).any(axis=-1)
        return np.asarray(~self.on_table & (self.feet[..., 2] < 0) & crosses)

    @property
    def scenery(self) -> list[Thing]:
        return [*(thing for _, thing in self.furniture), *([self.table] if self.table else [])]

    def far_to_near(self, frame: int) -> list[int | Thing]:
        """The order of drawing: objects by their number, and scenery that may hide them."""
        fallen = [index for index in self.things if self._behind_table[frame, index]]
        rest: list[tuple[float, int | Thing]] = [*self.furniture]
        rest += [(self.nearness[frame, index], index) for index in self.things if index not in fallen]
        table = [self.table] if fallen and self.table else []
        return [*fallen, *table, *(item for _, item in sorted(rest, key=lambda each: each[0]))]

    @cached_property
    def labels(self) -> NDArray[np.uint8]:
        """(T, H, W): n + 1 where object n is seen, and 0 elsewhere."""
        outlines = {thing: _outline(thing) for thing in (*self.things.values(), *self.scenery)}
        video = np.empty((self.frames, *self.size[::-1]), np.uint8)
        for frame in range(self.frames):
            self.check()
            if frame and not self.changed(frame):
                video[frame] = video[frame - 1]
                continue
            canvas = Image.new("L", self.size)
            for item in self.far_to_near(frame):
                if isinstance(item, Thing):
                    canvas.paste(0, outlines[item].corner, outlines[item].image)
                elif layer := outlines[self.things[item]].warped(self.maps[frame, item], self.size):
                    canvas.paste(item + 1, layer.corner, Image.fromarray(np.asarray(layer.image) > 127))
            video[frame] = np.asarray(canvas)
        return video

    def project(self, points: Array) -> Array:
        """(K, 3) in the world to the video's pixels."""
        return moved(self._from_study, self.simulation.camera.project(points))

    def to_study(self, pixels: Array) -> Array:
        """(..., 2) in the video to the pixels of the picture that was studied."""
        return np.asarray(pixels @ self._to_study[:2, :2].T + self._to_study[:2, 2])

    def footprint(self, index: int) -> Array:
        return moved(self._from_study, self.simulation.solids[index].footprint(self.simulation.camera))

    def changed(self, frame: int) -> bool:
        """Whether it differs from the frame before, blur included."""
        recent = slice(max(0, frame - 2), frame + 1)
        return bool(np.ptp(self.maps[recent], axis=0).any() or np.ptp(self.poses.rotations[recent], axis=0).any())


def _outline(thing: Thing) -> Layer:
    box = thing.around(2)
    return Layer(Image.fromarray(crop(thing.mask, box)).convert("L"), box[:2])
