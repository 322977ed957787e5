"""Stands the things on a floor as rigid bodies, and lets physics move them."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .. import physics
from .things import PITCH, Thing, on_floor

FRAME_SECONDS = 1 / 48  # played at 16 fps, this is slow motion: a real slide is over in a blink
HIGHEST_THROW = 0.3  # metres, at full lift
AT_REST = 0.001  # metres: MuJoCo's soft floor lets a sliding body hover or sink by less than this


def move(things: Sequence[Thing], frames: int) -> NDArray[np.float64]:
    """(frames, things, 3): each thing's offset in pixels (right, away, up). The picture counts as a metre wide."""
    metre = things[0].mask.shape[1]
    feet = [on_floor(thing.foot) for thing in things]
    bodies = [
        physics.Body(
            shape="cylinder",
            half_size=(radius / metre, radius / metre, max(thing.height / math.cos(PITCH) / metre / 2, 0.005)),
            position=(foot[0] / metre, foot[1] / metre),
            velocity=_launch(thing, metre),
        )
        for thing, foot, radius in zip(things, feet, _clear_radii(things, feet), strict=True)
    ]
    positions = physics.simulate(bodies, frames, FRAME_SECONDS).positions
    offsets = positions - positions[0]
    offsets[..., 2] = np.maximum(offsets[..., 2] - AT_REST, 0)
    return offsets * metre


def _launch(thing: Thing, metre: int) -> tuple[float, float, float]:
    slide = on_floor(thing.slide) / metre
    distance = float(np.linalg.norm(slide))
    right, away = slide / distance * physics.speed_to_slide(distance) if distance else (0.0, 0.0)
    return right, away, thing.velocity[0] * math.sqrt(2 * physics.GRAVITY * HIGHEST_THROW)


def _clear_radii(things: Sequence[Thing], feet: Sequence[NDArray[np.float64]]) -> list[float]:
    """Radii shrunk until no two bodies start inside each other, which would throw them apart."""
    radii = [thing.radius for thing in things]
    for a, b in itertools.combinations(range(len(things)), 2):
        shrink = min(1.0, 0.97 * float(np.linalg.norm(feet[a] - feet[b])) / (radii[a] + radii[b] + 1e-9))
        radii[a], radii[b] = radii[a] * shrink, radii[b] * shrink
    return [max(radius, 0.5) for radius in radii]
