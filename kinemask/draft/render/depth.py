"""A draft's motion as a depth video: inverse depth with white nearest, as Depth Anything gives it."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from ...base.types import Array
from ...errors import KineMaskError
from ..scene.geometry import convex_hull, crop, dilate, polygon_mask
from ..scene.silhouettes import Silhouette
from .inpainting import inpaint
from .staging import Stage

HALO = 6  # pixels of the Scene's picture: an estimated depth map blurs an outline by about this much
ASPECT_TOLERANCE = 0.03  # depth models round a picture's sides, which changes its shape by up to this share
FARTHEST = 2.5  # times the distance to the middle of the scene: an endless floor ends in a wall here
BRIGHTEST_FLOOR = 0.85  # leaves room for what comes nearer than all of the first frame


def moved_depth(stage: Stage, depth: Image.Image) -> NDArray[np.uint8]:
    """(T, H, W, 3), from the picture's own depth map. Each object takes its values along, brighter as it nears."""
    (width, height), source = depth.size, stage.fit.source
    if abs(width / height * source[1] / source[0] - 1) > ASPECT_TOLERANCE:
        raise KineMaskError(
            f"The depth map is {width}x{height} and the picture is {source[0]}x{source[1]}. Make it from the same "
            "picture as the arrows are on, at any resolution."
        )
    first = np.asarray(stage.fit.image(depth.convert("L"), Image.Resampling.BILINEAR), np.float32)
    plate, video = first.copy(), np.empty((stage.frames, *first.shape), np.uint8)
    waiting, halo = dict(stage.silhouettes), round(HALO * max(1.0, stage.zoom))
    for frame, seen in enumerate(stage.labels):
        stage.check()
        for index in [index for index in waiting if stage.motion.started[frame, index]]:
            _fill_behind(plate, waiting.pop(index), [*waiting.values()], halo)
        values = plate.copy()
        for index, box in enumerate(ndimage.find_objects(seen)):
            if box and index not in waiting:
                here = np.argwhere(seen[box] == index + 1) + [side.start for side in box]
                linear, shift = stage.transforms[frame, index, :, :2], stage.transforms[frame, index, :, 2]
                origin = (here[:, ::-1] + 0.5 - shift) @ np.linalg.inv(linear).T - 0.5
                own = ndimage.map_coordinates(first, origin.T[::-1], order=1, mode="nearest")
                values[*here.T] = own * np.sqrt(np.linalg.det(linear))  # inverse depth grows as size on screen does
        video[frame] = np.rint(values).clip(0, 255)
    return np.repeat(video[..., None], 3, axis=3)


def _fill_behind(plate: NDArray[np.float32], silhouette: Silhouette, standing: list[Silhouette], halo: int) -> None:
    box = silhouette.around(silhouette.width + 2 * halo)
    part, others = crop(plate, box), np.zeros_like(crop(silhouette.mask, box))
    for other in standing:
        others |= crop(other.mask, box)
    hole = dilate(crop(silhouette.mask, box), halo) & ~others
    part[hole] = inpaint(np.repeat(part[..., None], 3, axis=2), hole, dilate(others, halo) | hole)[hole, 0]


def simulated_depth(stage: Stage) -> NDArray[np.uint8]:
    """(T, H, W, 3), from what the simulation knows: planes, and the bodies upon them."""
    rays, seen = _rays(stage), stage.labels
    backdrop = _backdrop(stage, rays)
    first = _with_bodies(stage, 0, seen[0], backdrop, rays)
    far, near = 1 / first.max(), 1 / first.min()
    video = np.empty(seen.shape, np.uint8)
    for frame in range(stage.frames):
        stage.check()
        if frame and not stage.changed(frame):
            video[frame] = video[frame - 1]
            continue
        nearness = (1 / _with_bodies(stage, frame, seen[frame], backdrop, rays) - far) / max(near - far, 1e-9)
        video[frame] = np.rint(255 * (BRIGHTEST_FLOOR * nearness).clip(0, 1))
    return np.repeat(video[..., None], 3, axis=3)


def _rays(stage: Stage) -> Array:
    """(H, W, 3), each of depth 1."""
    pixels = np.stack(np.meshgrid(*map(np.arange, stage.size)), axis=-1).astype(float) + 0.5
    return stage.scene.camera.rays(stage.to_scene(pixels))


def _to_plane(stage: Stage, rays: Array, axis: int, place: float | Array) -> Array:
    """The depth at which each ray meets a level plane (axis 2), or a wall that faces the camera (axis 1)."""
    with np.errstate(divide="ignore"):
        depth = (place - stage.scene.camera.position[axis]) / rays[..., axis]
    return np.where(depth > 0, depth, np.inf)


def _backdrop(stage: Stage, rays: Array) -> Array:
    """The surface, the floor below a table, a wall behind, and the furniture."""
    camera, edges = stage.scene.camera, stage.scene.edges
    depth, farthest = _to_plane(stage, rays, 2, 0), FARTHEST * np.linalg.norm(camera.position)
    if edges.lines and stage.surface is not None and stage.surface.any():
        outlines = [Silhouette(stage.surface).hull, *(stage.footprint(index) for index in stage.silhouettes)]
        top = polygon_mask(convex_hull(np.vstack(outlines)), depth.shape)
        beyond = depth if edges.table is None else _to_plane(stage, rays, 2, -edges.drop)
        if edges.walls:
            # Each column's wall rises from the surface's far edge in that column.
            edge, columns = top.argmax(axis=0), np.arange(depth.shape[1])
            away = camera.position[1] + np.minimum(depth[edge, columns], farthest) * rays[edge, columns, 1]
            away = np.interp(columns, columns[top.any(axis=0)], away[top.any(axis=0)])
            beyond = np.minimum(beyond, _to_plane(stage, rays, 1, away))
        depth = np.where(top, depth, beyond)
    for nearness, silhouette in sorted(stage.furniture, key=lambda each: each[0]):
        depth[silhouette.mask] = np.minimum(depth[silhouette.mask], camera.focal / nearness)
    return np.asarray(np.minimum(depth, farthest))


def _with_bodies(stage: Stage, frame: int, seen: NDArray[np.uint8], backdrop: Array, rays: Array) -> Array:
    """Each outline stands at its body's centre, and bulges towards the camera as a round body would."""
    camera, depth = stage.scene.camera, backdrop.copy()
    for index, box in enumerate(ndimage.find_objects(seen)):
        if box is None:
            continue
        inside, centre = seen[box] == index + 1, stage.motion.positions[frame, index]
        item, scale = stage.scene.objects[index], float(camera.scale(centre))
        inset = ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1] / (scale * stage.zoom)
        bulge = np.sqrt(inset * (2 * inset.max() - inset))
        if item.form == "lying":
            body = _to_plane(stage, rays[box], 2, centre[2] + item.body.half_size[2])
        elif item.form == "standing":
            body = _to_plane(stage, rays[box], 1, centre[1]) - bulge
        else:
            body = camera.focal / scale - bulge
        # What is seen is in front of the backdrop, whatever the guess at its shape says.
        depth[box] = np.where(inside, np.minimum(body, backdrop[box]).clip(1e-3), depth[box])
    return depth
