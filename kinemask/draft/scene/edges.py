"""Finds where a surface ends in a drop or a wall.

An object that fell through a floor would look far worse than one that slid on, so a doubtful edge is ignored.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial import HalfspaceIntersection

from ...base.types import Array
from ...physics.camera import Camera
from ...physics.simulator import prism
from .geometry import convex_hull, polygon_contains
from .records import Edges, Plane, Surface
from .silhouettes import Silhouette
from .viewpoint import FROM_ABOVE

UNSEEN_EDGE = 6.0  # metres: an edge that is out of the picture is put this far away
TABLE_HEIGHT = 1.5  # metres, if the floor is out of sight
WALL_FACING = 0.6  # an edge of a floor is a wall if its outward normal points up the picture by more than this
WALL_MARGIN, DROP_MARGIN = 8, 1  # pixels that are kept between an edge and what stands on the surface
RUN_OFF = 2.5  # of an object's depth: the room that is left behind it where the wall's foot is not seen
WALL_THICKNESS = 0.3  # metres, so that a fast object cannot pass through in one step
HORIZON_SLOPE = 0.02  # an edge whose rays fall by less than this is too near the horizon to be placed
STRAIGHT = 3.0  # pixels: a corner that bends an outline by less is dropped
BORDER_SLACK = 0.025  # of the picture's longer side: SAM2's masks fray this near the border, so no edge is taken there
SHORT_EDGE = 0.2  # of the longer side: a shorter edge that cuts a corner of the picture is such fraying too
EDGE_SAMPLES = np.arange(6, 30, 3)  # pixels from an edge at which the colours of its two sides are compared
CLEAR_STEP = 2.5  # in the tolerances of the user's depth: a smaller step up or down is no edge
STEP_REACH = 4  # depth is sampled this many times as far from an edge as colour is, since a wall rises slowly
FLOOR_AREA = 0.03  # of the picture: a level of the user's depth that covers this much is the floor
EDGE_CONTRAST = 18  # levels of 255 by which they must differ

# Of a free-standing surface's width: it has legs if it reaches this far below the object and is mostly open there,
# and it is a solid block if it reaches the second share.
LEG_LENGTH, BLOCK_HEIGHT = 0.2, 0.65
# A lower block is known by how little of it lies behind the object: this share of what lies below.
LOW_BLOCK_HEIGHT, BLOCK_TOP = 0.4, 0.3
LEG_COVER = 0.35  # legs fill less than this share of the space under a seat
TOP_DEPTH = 0.4  # of its width: how far its top is guessed to reach in front of the object, and behind it
# A shelf is this many times as wide as it is thick, fills this share of its box, and has objects on this top share.
LEDGE_ASPECT, LEDGE_FILL, LEDGE_TOP = 4, 0.7, 0.4
WIDEST_LEG = 0.12  # of its width: narrower parts are legs or slats, and not its top


def find_edges(surface: Surface | None, footprints: Sequence[Array], camera: Camera, colours: Array) -> Edges:
    """`footprints` are the (K, 2) outlines in pixels of what stands on the surface, the pushed object's first."""
    foot = footprints[0].mean(axis=0)
    if surface is None or not surface.sure or (drop := _drop(surface, foot, camera)) is None:
        return Edges()
    if surface.plane:
        drop = _floor_depth(surface.plane, camera) or drop
    top, inside = _top(surface, foot, camera), camera.on_floor(foot)[:2]
    lines, planes, walls = list(_lines(surface, top, footprints, camera, colours)), [], []
    for line, is_wall in lines:
        on_floor = camera.on_floor(line)[:, :2]
        outward = _outward(on_floor, inside)
        if is_wall:
            walls.append(prism(np.vstack([on_floor, on_floor + WALL_THICKNESS * outward]), 0, 1))
        else:
            planes.append([*outward, -outward @ on_floor[0]])
    if not planes:
        return Edges(walls=tuple(walls), lines=lines)
    planes += [[x, y, -UNSEEN_EDGE - inside @ (x, y)] for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))]
    return Edges(convex_hull(HalfspaceIntersection(np.array(planes), inside).intersections), drop, tuple(walls), lines)


def _lines(
    surface: Surface, top: Silhouette, footprints: Sequence[Array], camera: Camera, colours: Array
) -> Iterator[tuple[Array, bool]]:
    """Each edge's two pixels, and whether it is a wall."""
    corners, held = _simplified(top.hull), np.vstack(footprints)
    has_walls = not surface.stands_free and camera.pitch < FROM_ABOVE
    # A level camera sees little of a top, so its far outline says nothing but that the wall is behind everything.
    is_level = camera.pitch < FROM_ABOVE and not top.truncated[1] and not surface.plane
    is_level &= any(not polygon_contains(corners, each[each[:, 1].argmin()]) for each in footprints)
    if is_level and has_walls:
        row = min(top.box[1], *(each[:, 1].min() - WALL_MARGIN - RUN_OFF * np.ptp(each[:, 1]) for each in footprints))
        yield np.array([[-top.mask.shape[1], row], [2 * top.mask.shape[1], row]]), True
    for ends in np.stack([corners, np.roll(corners, -1, axis=0)], axis=1):
        normal = _outward(ends, corners.mean(axis=0))
        is_far = normal[1] < -WALL_FACING
        beyond = surface.plane.levels(_beside(ends, STEP_REACH * normal, top.mask.shape), 50) if surface.plane else None
        if beyond is not None and abs(beyond[0]) < CLEAR_STEP:
            continue  # depth shows that the surface goes on
        # What depth does not know is the sky, or is far away.
        is_wall = beyond is not None and bool(beyond[0] > 0) if surface.plane else is_far and has_walls
        # The edge is moved outwards until it clears every footprint, or for a drop their middles, which may overhang.
        kept = held if is_wall else np.vstack([(each + each.mean(axis=0)) / 2 for each in footprints])
        line = ends + normal * max(0, ((kept - ends[0]) @ normal).max() + (WALL_MARGIN if is_wall else DROP_MARGIN))
        if (
            (is_wall and is_level)
            or _on_border(ends, top.mask.shape)
            or np.any(camera.rays(line)[:, 2] > -HORIZON_SLOPE)
        ):
            continue
        if surface.given or surface.stands_free or _is_visible(ends, normal, colours):
            yield line, is_wall


def _drop(surface: Surface, foot: Array, camera: Camera) -> float | None:
    """How far down the floor is, or None if the surface only lies on it, as a mat or a shadow does."""
    silhouette = surface.silhouette
    if surface.given or not surface.stands_free:
        return TABLE_HEIGHT
    below = silhouette.box[3] - int(foot[1])
    if camera.pitch >= FROM_ABOVE or not _reaches_down(silhouette, foot[1]):
        return TABLE_HEIGHT if silhouette.truncated[3] or _is_ledge(silhouette, foot) else None
    sin, cos = math.sin(math.radians(camera.pitch)), math.cos(math.radians(camera.pitch))
    return (
        max(below - TOP_DEPTH * silhouette.width * sin, 0.5 * below) / cos / float(camera.scale(camera.on_floor(foot)))
    )


def _floor_depth(plane: Plane, camera: Camera) -> float | None:
    """How far down the floor is, if much of what is below the surface lies at one level."""
    depths = -plane.heights[plane.heights < -CLEAR_STEP * plane.tolerance]
    if len(depths) < FLOOR_AREA * plane.heights.size:
        return None
    lowest = float(np.median(depths))
    is_level = (
        np.count_nonzero(np.abs(depths - lowest) < CLEAR_STEP * plane.tolerance) > FLOOR_AREA * plane.heights.size
    )
    return lowest * camera.position[2] if is_level else None


def _reaches_down(surface: Silhouette, row: float) -> bool:
    """Whether it has legs or a solid body below this row."""
    below = surface.mask[int(row) : surface.box[3], surface.box[0] : surface.box[2]]
    has_legs = len(below) > LEG_LENGTH * surface.width and below[len(below) // 2 :].mean() < LEG_COVER
    is_on_top = row - surface.box[1] < BLOCK_TOP * len(below)
    return bool(has_legs or len(below) > (LOW_BLOCK_HEIGHT if is_on_top else BLOCK_HEIGHT) * surface.width)


def _is_ledge(surface: Silhouette, foot: Array) -> bool:
    """Whether it is a shelf that is seen edge on: long, straight, and with nothing of it behind the object's foot."""
    is_bar = (
        surface.width > LEDGE_ASPECT * surface.height and surface.area > LEDGE_FILL * surface.width * surface.height
    )
    return bool(is_bar and foot[1] < surface.box[1] + LEDGE_TOP * surface.height)


def is_mat(surface: Surface, thing: Silhouette) -> bool:
    """Whether it only lies on another surface, as a saucer, a tray or a shadow does."""
    mat, foot = surface.silhouette, np.array([thing.middle, thing.box[3]])
    is_raised = mat.truncated[3] or _reaches_down(mat, foot[1]) or _is_ledge(mat, foot)
    return surface.stands_free and not (is_raised and (surface.sure or mat.width > thing.width))


def _top(surface: Surface, foot: Array, camera: Camera) -> Silhouette:
    """The surface without legs, slats or a chair's back."""
    silhouette, mask = surface.silhouette, surface.silhouette.mask
    if surface.given:
        return silhouette
    bar = 1, max(1, int(WIDEST_LEG * silhouette.width))
    top = ndimage.maximum_filter(ndimage.minimum_filter(mask, bar), bar)
    if surface.stands_free and _drop(surface, foot, camera) != TABLE_HEIGHT:
        reach = TOP_DEPTH * silhouette.width * math.sin(math.radians(camera.pitch))
        top &= np.abs(np.arange(len(mask)) - foot[1])[:, None] < reach
    return Silhouette(top) if top.any() else silhouette


def _simplified(corners: Array) -> Array:
    """Drops the corners that hardly bend a convex outline."""
    while len(corners) > 4:
        before = np.roll(corners, 1, axis=0)
        chords, arms = np.roll(corners, -1, axis=0) - before, corners - before
        bends = np.abs(chords[:, 0] * arms[:, 1] - chords[:, 1] * arms[:, 0]) / np.linalg.norm(chords, axis=1)
        if bends.min() > STRAIGHT:
            break
        corners = np.delete(corners, bends.argmin(), axis=0)
    return corners


def _on_border(ends: Array, shape: tuple[int, ...]) -> bool:
    """Whether it runs along the picture's border, or cuts a corner of it, where SAM2's masks fray."""
    margins = np.hstack([ends, shape[::-1] - ends])
    slack = BORDER_SLACK * max(shape)
    short = np.linalg.norm(ends[1] - ends[0]) < SHORT_EDGE * max(shape)
    return bool((margins.max(axis=0) < slack).any() or (short and (margins.min(axis=1) < slack).all()))


def _is_visible(ends: Array, normal: Array, colours: Array) -> bool:
    """Whether the picture differs on the two sides of an edge. It does not at a crack, or between two planks."""
    inner, outer = (colours[_beside(ends, side * normal, colours.shape)] for side in (-1, 1))
    return bool(np.abs(np.median(inner, axis=0) - np.median(outer, axis=0)).max() > EDGE_CONTRAST)


def _beside(ends: Array, normal: Array, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """An index into the picture, of pixels along one side of an edge."""
    pixels = np.linspace(ends[0], ends[1], 16)[:, None] + EDGE_SAMPLES[:, None] * normal
    return tuple(pixels.reshape(-1, 2).astype(int).clip(0, np.subtract(shape[1::-1], 1)).T[::-1])


def _outward(ends: Array, inside: Array) -> Array:
    normal = (ends[1] - ends[0])[::-1] * (1, -1) / np.linalg.norm(ends[1] - ends[0])
    return np.asarray(normal if normal @ (ends[0] - inside) > 0 else -normal)
