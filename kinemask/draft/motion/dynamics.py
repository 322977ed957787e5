"""Launches a Scene's pushed objects, and simulates until everything has stopped."""

from dataclasses import replace

import numpy as np

from ...arrows import FULL_SCALE
from ...base.types import Array
from ...physics.impulses import launch_velocity
from ...physics.simulator import Ground, damping_for, rollout
from ..scene import Scene
from .cleanup import cleaned
from .records import STEP, Motion

LONGEST_SECONDS = 8
SOLVER_STEP = 0.0008  # seconds
# The simulation ends once nothing has moved by about a quarter of a pixel for a tenth of a second.
SETTLED_STEPS, SETTLED_METRES, SETTLED_RADIANS = 10, 3e-4, 3e-3


def move(scene: Scene, velocities: Array) -> Motion:
    """`velocities` is a Push's (N, 3), for the Scene's first N objects."""
    bodies = [item.body for item in scene.objects]
    arrows = velocities[:, 1:] * FULL_SCALE * scene.picture.width
    for index, (item, arrow, lift) in enumerate(zip(scene.objects, arrows, velocities[:, 0], strict=False)):
        velocity = launch_velocity(item.centre, arrow, lift, item.form == "ball", scene.camera)
        bodies[index] = replace(item.body, velocity=velocity)
    ground = Ground(scene.friction, damping_for(scene.bounce), scene.edges.table, scene.edges.drop, scene.obstacles)
    return cleaned(rollout(bodies, round(LONGEST_SECONDS / STEP), STEP, SOLVER_STEP, ground, _settled), scene)


def _settled(positions: Array, rotations: Array) -> bool:
    shift, turn = (np.ptp(values[-SETTLED_STEPS:], axis=0).max() for values in (positions, rotations))
    return len(positions) >= SETTLED_STEPS and bool(shift < SETTLED_METRES and turn < SETTLED_RADIANS)
