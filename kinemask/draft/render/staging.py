"""A simulation resampled for one video: to its size, its window on the picture, and its frames."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...base.types import Array, Mask, Size
from ...base.video import check_rate, check_shape
from ...errors import KineMaskError
from ..motion.records import SLOW_MOTION, STEP, resample
from ..scene.geometry import crop, dilate, polygon_contains, transform_points
from ..scene.projection import screen_transforms
from ..scene.silhouettes import Silhouette
from ..simulation import Simulation
from .cutouts import Layer

CUT_SLACK = 3  # pixels of the Scene by which an object that fits the video may seem to overhang it
FURNITURE_SETBACK = 40  # pixels that furniture's base is moved back, so it hides only what is clearly behind it
# In pixels of the Scene: what lies this far outside a pushed object's mask is a rider, and is kept with this margin.
RIDER_GAP, RIDER_MARGIN = 2, 4


class Stage:
    def __init__(
        self, simulation: Simulation, size: Size, frames: int, fps: float, check: Callable[[], None] = lambda: None
    ) -> None:
        """`check` raises if the job has been cancelled. Every renderer calls it once a frame."""
        check_shape(size, frames)
        check_rate(fps)
        _check_delays(simulation.push.delays, (frames - 1) / fps)
        self.simulation, self.scene = simulation, simulation.scene
        self.size, self.frames, self.fps, self.check = size, frames, fps, check
        self.fit = simulation.push.fit_for(size)
        self.push = simulation.push.fitted(self.fit)
        zoom = self.fit.scale * np.divide(self.fit.source, self.scene.picture.size)
        self.zoom = float(zoom.max())  # the video's pixels to one of the Scene's
        self._from_scene = np.column_stack([np.diag(zoom), self.fit.to_target((0, 0))])
        self._to_scene = np.linalg.inv(np.vstack([self._from_scene, (0, 0, 1)]))
        steps = np.arange(frames) / fps / SLOW_MOTION / STEP
        self.motion = simulation.motion.at(steps)  # one pose for each frame
        self.transforms = self._transforms(steps)

    def _transforms(self, steps: Array) -> Array:
        """(T, N, 2, 3): from a pixel of the video's first frame to where each object has carried it."""
        motion = self.simulation.motion
        transforms = screen_transforms(self.scene, motion.positions, motion.rotations)
        transforms[~motion.started] = np.eye(2, 3)  # exactly, so that rounding does not resample a still object
        last_row = np.broadcast_to((0, 0, 1), (*self.motion.started.shape, 1, 3))
        square = np.concatenate([resample(transforms, steps), last_row], axis=2)
        return np.asarray(self._from_scene @ square @ self._to_scene)

    @property
    def picture(self) -> Image.Image:
        return self.push.picture

    @cached_property
    def silhouettes(self) -> dict[int, Silhouette]:
        """The objects' masks in the video, by their index in the Scene. One outside the window is left out."""
        masks = [self.fit.mask(item.silhouette.mask) for item in self.scene.objects]
        # A pushed object's own mask has the picture's full resolution. Only its riders come from the Scene's.
        for index, given in enumerate(self.push.object_masks):
            riders = masks[index] & ~dilate(given, math.ceil(RIDER_GAP * self.zoom))
            masks[index] = given | masks[index] & dilate(riders, math.ceil(RIDER_MARGIN * self.zoom))
        return {index: Silhouette(mask) for index, mask in enumerate(masks) if mask.any()}

    @cached_property
    def bars(self) -> Mask:
        """(H, W): where the video overhangs the picture."""
        return ~self.fit.mask(np.ones((1, 1), bool))

    def cut_sides(self, index: int) -> Mask:
        """Whether an object goes on beyond the video on the left, top, right and bottom, and does not only touch it."""
        whole = self.scene.objects[index].silhouette
        low, high = transform_points(self._from_scene, np.reshape(whole.box, (2, 2)))
        return np.asarray((np.hstack([-low, high - self.size]) > CUT_SLACK * self.zoom) | whole.truncated)

    def disc(self, index: int) -> Silhouette | None:
        """The whole outline of a ball that is partly hidden."""
        disc = self.scene.objects[index].disc
        return Silhouette(mask) if disc and (mask := self.fit.mask(disc.mask)).any() else None

    @cached_property
    def furniture(self) -> list[tuple[float, Silhouette]]:
        """Each piece's nearness, and its mask in the video."""
        camera = self.scene.camera
        masks = [(silhouette, self.fit.mask(silhouette.mask)) for silhouette in self.scene.furniture]
        feet = [
            (camera.on_floor(np.array([silhouette.middle, silhouette.box[3] - FURNITURE_SETBACK])), mask)
            for silhouette, mask in masks
            if mask.any()
        ]
        return [(float(camera.scale(foot)), Silhouette(mask)) for foot, mask in feet]

    @cached_property
    def surface(self) -> Mask | None:
        return self.fit.mask(self.scene.surface.silhouette.mask) if self.scene.surface else None

    @cached_property
    def feet(self) -> Array:
        """(T, N, 3): the point under each body's centre at the height of its lowest corner."""
        lowest = [
            np.full(self.frames, -item.body.half_size[2])
            if item.form == "ball"
            else (self.motion.rotations[:, index, 2] @ item.points.T).min(axis=1)
            for index, item in enumerate(self.scene.objects)
        ]
        return np.asarray(self.motion.positions + np.array(lowest).T[..., None] * (0, 0, 1))

    @cached_property
    def nearness(self) -> Array:
        """(T, N): the pixels to a metre at each object's base. A nearer object is drawn over a further one."""
        return self.scene.camera.scale(self.feet)

    @cached_property
    def on_table(self) -> Mask:
        table = self.scene.edges.table
        return (
            np.ones(self.motion.started.shape, bool) if table is None else polygon_contains(table, self.feet[..., :2])
        )

    @cached_property
    def table(self) -> Silhouette | None:
        """The surface, if anything goes over its far edge and is hidden by it."""
        return Silhouette(self.surface) if self.surface is not None and self._behind_table.any() else None

    @cached_property
    def _behind_table(self) -> Mask:
        table, camera = self.scene.edges.table, self.scene.camera
        if table is None or self.surface is None or not self.surface.any():
            return np.zeros_like(self.on_table)
        to_camera = np.linspace(0, 1, 64)[:, None] * (camera.position - self.feet)[..., None, :2]
        crosses = polygon_contains(table, self.feet[..., None, :2] + to_camera).any(axis=-1)
        return np.asarray(~self.on_table & (self.feet[..., 2] < 0) & crosses)

    @property
    def occluders(self) -> list[Silhouette]:
        """The parts of the picture that never move, but may hide an object."""
        return [*(silhouette for _, silhouette in self.furniture), *([self.table] if self.table else [])]

    def far_to_near(self, frame: int) -> list[int | Silhouette]:
        """The order of drawing: objects by their number, and occluders that may hide them."""
        fallen = [index for index in self.silhouettes if self._behind_table[frame, index]]
        rest: list[tuple[float, int | Silhouette]] = [*self.furniture]
        rest += [(self.nearness[frame, index], index) for index in self.silhouettes if index not in fallen]
        table = [self.table] if fallen and self.table else []
        return [*fallen, *table, *(item for _, item in sorted(rest, key=lambda each: each[0]))]

    @cached_property
    def labels(self) -> NDArray[np.uint8]:
        """(T, H, W): n + 1 where object n is seen, and 0 elsewhere."""
        outlines = {silhouette: _outline(silhouette) for silhouette in (*self.silhouettes.values(), *self.occluders)}
        video = np.empty((self.frames, *self.size[::-1]), np.uint8)
        for frame in range(self.frames):
            self.check()
            if frame and not self.changed(frame):
                video[frame] = video[frame - 1]
                continue
            canvas = Image.new("L", self.size)
            for item in self.far_to_near(frame):
                if isinstance(item, Silhouette):
                    canvas.paste(0, outlines[item].corner, outlines[item].image)
                elif layer := outlines[self.silhouettes[item]].warped(self.transforms[frame, item], self.size):
                    canvas.paste(item + 1, layer.corner, Image.fromarray(np.asarray(layer.image) > 127))
            video[frame] = np.asarray(canvas) * ~self.bars
        return video

    def project(self, points: Array) -> Array:
        """(K, 3) in the world to the video's pixels."""
        return transform_points(self._from_scene, self.scene.camera.project(points))

    def to_scene(self, pixels: Array) -> Array:
        """(..., 2) in the video to the pixels of the Scene's picture."""
        return np.asarray(pixels @ self._to_scene[:2, :2].T + self._to_scene[:2, 2])

    def footprint(self, index: int) -> Array:
        return transform_points(self._from_scene, self.scene.objects[index].footprint(self.scene.camera))

    def changed(self, frame: int) -> bool:
        """Whether this frame differs from the one before. Motion blur makes it depend on two earlier poses."""
        recent = slice(max(0, frame - 2), frame + 1)
        return bool(
            np.ptp(self.transforms[recent], axis=0).any() or np.ptp(self.motion.rotations[recent], axis=0).any()
        )


def _check_delays(delays: Array, seconds: float) -> None:
    if delays.max() >= seconds:
        raise KineMaskError(
            f"Arrow {delays.argmax() + 1} starts after {delays.max():g} seconds, and the video ends after "
            f"{seconds:.3g}. Give it more frames, or shorten the delay."
        )


def _outline(silhouette: Silhouette) -> Layer:
    box = silhouette.around(2)
    return Layer(Image.fromarray(crop(silhouette.mask, box)).convert("L"), box[:2])
