"""Finds what the objects stand on, and where it ends in a drop or a wall.

An object that fell through a floor would be far worse than one that slid on, so a doubtful edge is no edge.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull, HalfspaceIntersection

from ..camera import Camera
from ..physics import Array, prism
from ..picture import Mask
from ..selection import Candidate, View
from .things import Thing, crop, grown, hull
from .viewpoint import FROM_ABOVE

FAR = 6.0  # metres: an edge that is out of the picture is put this far away
TABLE_HEIGHT = 1.5  # if the floor is out of sight


@dataclass(frozen=True, eq=False)
class Surface:
    thing: Thing  # with its legs and back, if it is a chair
    sure: bool  # of its outline
    given: bool = False  # by the user, who marks its top alone

    @property
    def stands_free(self) -> bool:
        return not (self.thing.cut[0] or self.thing.cut[2])


@dataclass(frozen=True, eq=False)
class Edges:
    table: Array | None = None  # (K, 2), on the floor
    drop: float = 0.0
    walls: tuple[Array, ...] = ()
    lines: list[tuple[Array, bool]] = field(default_factory=list)  # on screen: two ends, and whether it is a wall


def find_surface(mover: Thing, view: View) -> Surface | None:
    """The largest crisp region that runs along the underside of the object."""
    box = mover.around(12)
    rim = grown(crop(mover.mask, box), 10) & ~grown(crop(mover.mask, box), 3)
    rim[: max(0, int(mover.box[3] - 0.5 * min(mover.radius, mover.height)) - box[1])] = False
    regions = list(_regions_around(mover, view)) if rim.any() else []
    shares = [float(crop(mask, box)[rim].mean()) for _, mask in regions]
    beneath = [region for region, share in zip(regions, shares, strict=True) if share >= 0.6 * max(0.4, *shares)]
    if not beneath:
        return None
    candidate, mask = max(beneath, key=lambda each: each[0].area * (each[0].stability * each[0].unity) ** 8)
    thing = Thing(mask if candidate.border > 0.1 else _largest(mask))
    overhang = max(thing.box[0] - mover.span[0], mover.span[1] - thing.box[2])
    crisp = candidate.stability > (
        0.8 if any(thing.cut[:3]) or candidate.fullness > 0.7 else 0.65
    )  # thin legs are soft
    return Surface(thing, sure=overhang <= 0.3 * mover.radius and crisp and candidate.unity > 0.5)


def _regions_around(mover: Thing, view: View) -> Iterator[tuple[Candidate, Mask]]:
    """What SAM2 finds just before the object's base and, roughly, on either side of it."""
    height, width = mover.mask.shape
    bottom, gap = mover.box[3], 6 + 0.08 * mover.radius
    beside = bottom - min(0.2 * mover.radius, 0.3 * mover.height)
    points = [(mover.middle, bottom + gap), (mover.span[0] - gap, beside), (mover.span[1] + gap, beside)]
    for index, (x, y) in enumerate((x, y) for x, y in points if 0 <= x < width and y < height):
        for candidate in view.candidates([(x / width, y / height)], rough=index > 0):
            if candidate.stability > 0.6 and candidate.area * mover.mask.size > 0.3 * mover.area:
                mask = candidate.mask((width, height))
                if np.count_nonzero(mask & mover.mask) < 0.3 * mover.area:
                    yield candidate, mask & ~mover.mask


def find_edges(surface: Surface | None, footprints: Sequence[Array], camera: Camera, colours: Array) -> Edges:
    """`footprints` are the (K, 2) outlines, on screen, of what is known to stand on it. The pushed one's is first."""
    foot = footprints[0].mean(axis=0)
    if surface is None or not surface.sure or (drop := _drop(surface, foot, camera)) is None:
        return Edges()
    top, inside = _top(surface, foot, camera), camera.on_floor(foot)[:2]
    corners, lines, planes, walls = _simplified(top.hull), [], [], []
    for ends in np.stack([corners, np.roll(corners, -1, axis=0)], axis=1):
        normal = _outward(ends, corners.mean(axis=0))
        is_wall = normal[1] < -0.6 and not surface.stands_free and camera.pitch < FROM_ABOVE
        # Moved out to hold all that stands on it: the whole of it if this is a wall, else its middle.
        held = np.vstack([each if is_wall else (each + each.mean(axis=0)) / 2 for each in footprints])
        line = ends + normal * max(0, ((held - ends[0]) @ normal).max() + (8 if is_wall else 1))
        if _on_border(ends, top.mask.shape) or np.any(camera.rays(line)[:, 2] > -0.02):
            continue
        if not (surface.given or surface.stands_free or _shows(ends, normal, colours)):
            continue
        lines.append((line, is_wall))
        on_floor = camera.on_floor(line)[:, :2]
        outward = _outward(on_floor, inside)
        if is_wall:
            walls.append(prism(np.vstack([on_floor, on_floor + 0.3 * outward]), 0, 1))
        else:
            planes.append([*outward, -outward @ on_floor[0]])
    if not planes:
        return Edges(walls=tuple(walls), lines=lines)
    planes += [[x, y, -FAR - inside @ (x, y)] for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))]
    return Edges(hull(HalfspaceIntersection(np.array(planes), inside).intersections), drop, tuple(walls), lines)


def _drop(surface: Surface, foot: Array, camera: Camera) -> float | None:
    """How far down the floor is, or None if the surface only lies on it, as a mat or a shadow does."""
    thing = surface.thing
    if surface.given or not surface.stands_free:
        return TABLE_HEIGHT
    below = thing.mask[int(foot[1]) : thing.box[3], thing.box[0] : thing.box[2]]
    has_legs = len(below) > 0.2 * thing.width and below[len(below) // 2 :].mean() < 0.35
    if camera.pitch >= FROM_ABOVE or not (has_legs or len(below) > 0.65 * thing.width):
        return TABLE_HEIGHT if thing.cut[3] else None
    sin, cos = math.sin(math.radians(camera.pitch)), math.cos(math.radians(camera.pitch))
    return (
        max(len(below) - 0.4 * thing.width * sin, 0.5 * len(below)) / cos / float(camera.scale(camera.on_floor(foot)))
    )


def _top(surface: Surface, foot: Array, camera: Camera) -> Thing:
    """The surface without legs, slats or a chair's back."""
    thing, mask = surface.thing, surface.thing.mask
    if surface.given:
        return thing
    bar = 1, max(1, int(0.12 * thing.width))
    top = ndimage.maximum_filter(ndimage.minimum_filter(mask, bar), bar)
    if surface.stands_free and _drop(surface, foot, camera) != TABLE_HEIGHT:
        reach = 0.4 * thing.width * math.sin(math.radians(camera.pitch))
        top &= np.abs(np.arange(len(mask)) - foot[1])[:, None] < reach
    return Thing(top) if top.any() else thing


def _largest(mask: Mask) -> Mask:
    labels, _ = ndimage.label(mask)
    return np.asarray(labels == 1 + np.bincount(labels.ravel(), minlength=2)[1:].argmax())


def _simplified(corners: Array, tolerance: float = 3.0) -> Array:
    """Drops the corners that hardly bend a convex outline."""
    while len(corners) > 4:
        before = np.roll(corners, 1, axis=0)
        chords, arms = np.roll(corners, -1, axis=0) - before, corners - before
        bends = np.abs(chords[:, 0] * arms[:, 1] - chords[:, 1] * arms[:, 0]) / np.linalg.norm(chords, axis=1)
        if bends.min() > tolerance:
            break
        corners = np.delete(corners, bends.argmin(), axis=0)
    return corners


def _on_border(ends: Array, shape: tuple[int, ...]) -> bool:
    """Along the picture's border, or cutting a corner of it, where SAM2's masks fray."""
    margins = np.hstack([ends, shape[::-1] - ends])
    slack = 0.025 * max(shape)
    short = np.linalg.norm(ends[1] - ends[0]) < 0.2 * max(shape)
    return bool((margins.max(axis=0) < slack).any() or (short and (margins.min(axis=1) < slack).all()))


def _shows(ends: Array, normal: Array, colours: Array) -> bool:
    """Whether the picture differs on the two sides of an edge. It does not at a crack, or between two planks."""
    along = np.linspace(ends[0], ends[1], 16)[:, None]
    sides = [(along + side * np.arange(6, 30, 3)[:, None] * normal).reshape(-1, 2).astype(int) for side in (-1, 1)]
    inner, outer = (colours[tuple(side.clip(0, np.subtract(colours.shape[1::-1], 1)).T[::-1])] for side in sides)
    return bool(np.abs(np.median(inner, axis=0) - np.median(outer, axis=0)).max() > 18)


def _outward(ends: Array, inside: Array) -> Array:
    normal = (ends[1] - ends[0])[::-1] * (1, -1) / np.linalg.norm(ends[1] - ends[0])
    return np.asarray(normal if normal @ (ends[0] - inside) > 0 else -normal)


def covers(table: Array, points: Array) -> Mask:
    """Which of these (..., 2) points on the floor are over the table."""
    planes = ConvexHull(table).equations
    return np.asarray((points @ planes[:, :2].T + planes[:, 2] <= 0).all(axis=-1))
