"""Parts bodies that overlap at the start, which the simulator would throw apart."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...base.types import Array
from .cues import inside_hull
from .records import SceneObject

MOST_STEPS = 80  # for one pair
SHRINKING_STEPS = 5  # these mend a slight overlap. After them, one of a pair on the ground is moved behind the other.
NARROWING, FLATTENING = 0.98, 0.92  # one step's factors on width, and on depth, which is only guessed
ABREAST = 0.3  # a pair whose depths differ by less than this share of their distance sideways keeps its depth
SETBACK = 0.1  # of its half depth: one step backwards
DENT = 0.03  # of its area: an object whose convex hull holds this much of another is behind that one
CLEARANCE = 1e-3  # metres between two bodies at the start
_AXES = np.array([*((math.cos(turn), math.sin(turn), 0) for turn in np.arange(12) * math.pi / 12), (0, 0, 1)])


def separated(objects: Sequence[SceneObject], from_above: bool) -> list[SceneObject]:
    objects = list(objects)
    stacked = {each for index, item in enumerate(objects) if item.supports for each in (index, *item.supports)}
    order = sorted(range(len(objects)), key=lambda index: objects[index].centre[1])
    # The second pass only shrinks, and mends what the first one moved into something else.
    for may_move, (a, b) in itertools.product((not from_above, False), itertools.combinations(order, 2)):
        for step in range(MOST_STEPS):
            if not _overlap(objects[a], objects[b]):
                break
            if may_move and step >= SHRINKING_STEPS and not stacked & {a, b}:
                far = a if _is_hidden(objects[a], objects[b]) else b
                objects[far] = _set_back(objects[far])
            else:
                aside, away, _ = np.abs(objects[a].centre - objects[b].centre)
                depth = 1.0 if away < ABREAST * aside else FLATTENING
                objects[a], objects[b] = _shrunk(objects[a], depth), _shrunk(objects[b], depth)
    return objects


def intersect(a: Array, b: Array) -> bool:
    """Whether two convex sets of points may meet: no upright or level plane separates them by CLEARANCE."""
    first, second = a @ _AXES.T, b @ _AXES.T
    return bool(
        np.maximum(first.min(axis=0) - second.max(axis=0), second.min(axis=0) - first.max(axis=0)).max() < CLEARANCE
    )


def _overlap(a: SceneObject, b: SceneObject) -> bool:
    # Those that only meet from above and below are of a stack, and are left as they are.
    slack = np.array([CLEARANCE, CLEARANCE, -CLEARANCE])
    if (a.extent[0] > b.extent[1] + slack).any() or (b.extent[0] > a.extent[1] + slack).any():
        return False
    if a.form == b.form == "ball":
        return math.dist(a.centre, b.centre) < a.body.half_size[0] + b.body.half_size[0] + CLEARANCE
    pairs = itertools.product(a.body.pieces, b.body.pieces)
    return any(intersect(first + a.centre, second + b.centre) for first, second in pairs)


def _is_hidden(item: SceneObject, by: SceneObject) -> bool:
    dent = inside_hull(by.silhouette, item.silhouette) - inside_hull(item.silhouette, by.silhouette)
    return dent > DENT * item.silhouette.area


def _set_back(item: SceneObject) -> SceneObject:
    x, y = item.body.position
    return replace(item, body=replace(item.body, position=(x, y + SETBACK * item.body.half_size[1])))


def _shrunk(item: SceneObject, depth: float) -> SceneObject:
    body = item.body
    scale = np.array([NARROWING] * 3 if item.form == "ball" else [NARROWING, depth, 1.0])
    x, y, z = body.half_size * scale
    return replace(item, body=replace(body, half_size=(x, y, z), pieces=tuple(piece * scale for piece in body.pieces)))
