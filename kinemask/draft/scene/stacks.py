"""Lifts each object that rests on another to its place, so that a stack stands still until it is disturbed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...base.types import Array
from ...physics.camera import Camera
from ...physics.simulator import rollout
from .bodies import are_shaded, object_for, with_flat_top
from .records import SceneObject
from .silhouettes import Silhouette
from .supports import ABOVE_FOOT

TRIAL_SECONDS, TRIAL_STEP = 0.25, 0.0008  # a stack is left alone for this long, in steps of this many seconds
UNSTEADY = 0.005  # metres: a member that moves further in that time is falling, and not just settling
PROPPING_ROUNDS = 3
THINNEST = 0.004  # metres: no member of a stack is made thinner


def stacked(
    outlines: Sequence[Silhouette], supports: Sequence[tuple[int, ...]], camera: Camera, colours: Array
) -> list[SceneObject]:
    """`supports` gives, for each outline, the numbers of those that it rests on."""
    bearers = {lower for under in supports for lower in under}
    shaded = are_shaded([each for each in outlines if each.is_round], colours)
    objects = [
        replace(object_for(outline, camera, shaded, bool(under), index in bearers), supports=under)
        for index, (outline, under) in enumerate(zip(outlines, supports, strict=True))
    ]
    stacks = _components(len(objects), [(upper, lower) for upper, under in enumerate(supports) for lower in under])
    for stack in {stacks[index] for index in bearers}:
        members = np.flatnonzero(stacks == stack).tolist()
        # All of a stack stands in one upright plane, which passes through its lowest member.
        away = min(objects[index].body.position[1] for index in members if not supports[index])
        foot = max(outlines[index].box[3] for index in members)
        for index in members:
            is_raised = foot - outlines[index].box[3] > ABOVE_FOOT * outlines[index].height
            objects[index] = _slid_to(objects[index], away, bool(supports[index]) or is_raised, camera)
    return _levelled(objects) if bearers else objects


def propped(objects: Sequence[SceneObject], pushed: int) -> list[SceneObject]:
    """The picture shows a scene at rest, so what would fall by itself has a support that was missed, and gets a prop.

    What rests on the first `pushed` objects gets none, since it has to come down.
    """
    free = set(range(pushed))
    for index in sorted(range(len(objects)), key=lambda each: objects[each].body.elevation):
        free |= {index} if free & set(objects[index].supports) else set()
    bodies = [replace(item.body, propped=bool(item.body.elevation) and not item.supports) for item in objects]
    members = sorted({each for index, item in enumerate(objects) if item.supports for each in (index, *item.supports)})
    for _ in range(PROPPING_ROUNDS if members else 0):
        stack = [bodies[index] for index in members]
        start, end = rollout(stack, 2, TRIAL_SECONDS, TRIAL_STEP, logs_contacts=False).positions
        moved = {index for index, shift in zip(members, end - start, strict=True) if np.linalg.norm(shift) > UNSTEADY}
        loose = [index for index in moved - free if objects[index].supports and not bodies[index].propped]
        # Only the lowest are propped, since those above them may have moved for that reason alone.
        lowest = [index for index in loose if not set(loose) & set(objects[index].supports)]
        if not lowest:
            break
        for index in lowest:
            bodies[index] = replace(bodies[index], propped=True)
    return [replace(item, body=body) for item, body in zip(objects, bodies, strict=True)]


def _components(count: int, links: Sequence[tuple[int, int]]) -> Array:
    ends = np.array(links, int).reshape(-1, 2).T
    return np.asarray(connected_components(coo_array((np.ones(len(links)), ends), (count, count)), directed=False)[1])


def _slid_to(item: SceneObject, away: float, is_raised: bool, camera: Camera) -> SceneObject:
    """Moved along the line of sight to this depth, and scaled so that it looks the same."""
    body, eye = item.body, camera.position
    scale = (away - eye[1]) / (body.position[1] - eye[1])
    x, y, z = np.multiply(body.half_size, scale)
    moved = replace(
        body,
        half_size=(x, y, z),
        position=(body.position[0] * scale, away),
        elevation=eye[2] * (1 - scale) if is_raised else 0.0,
        pieces=tuple(piece * scale for piece in body.pieces),
        mass=(body.mass or 0) * scale**3,
    )
    return replace(item, body=moved)


def _levelled(objects: list[SceneObject]) -> list[SceneObject]:
    """Gives every base and top that meet one height. Number 2n is the base of object n, and 2n + 1 its top."""
    links = [(2 * upper, 2 * lower + 1) for upper, item in enumerate(objects) for lower in item.supports]
    levels, heights = _components(2 * len(objects), links), np.repeat([item.body.elevation for item in objects], 2)
    for level in {levels[base] for base, _ in links}:
        bases = [base for base in np.flatnonzero(levels == level) if base % 2 == 0]
        heights[levels == level] = np.mean([objects[base // 2].body.elevation for base in bases])
    bearers = sorted({top // 2 for _, top in links}, key=lambda index: objects[index].body.elevation)
    for index in bearers:
        top = levels == levels[2 * index + 1]
        heights[top] = np.maximum(heights[top], heights[2 * index] + THINNEST)
    placed = [replace(item, body=replace(item.body, elevation=heights[2 * n])) for n, item in enumerate(objects)]
    for index in bearers:
        placed[index] = with_flat_top(placed[index], max(THINNEST, heights[2 * index + 1] - heights[2 * index]))
    return placed
