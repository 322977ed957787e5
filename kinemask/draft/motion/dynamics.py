"""Launches a Scene's pushed objects, and simulates until everything has stopped."""

from dataclasses import replace

import numpy as np

from ...arrows import FULL_SCALE
from ...base.types import Array
from ...physics.simulator import Body, Ground, damping_for, rollout
from ...push import Push
from ..scene import Scene
from .cleanup import cleaned
from .pushes import Stroke, pushed, unpushed
from .records import SLOW_MOTION, STEP, Motion

LONGEST_SECONDS = 8
SOLVER_STEP = 0.0008  # seconds
# The simulation ends once nothing has moved by about a quarter of a pixel for a tenth of a second.
SETTLED_STEPS, SETTLED_METRES, SETTLED_RADIANS = 10, 3e-4, 3e-3
BALL_LIVELINESS = 0.1  # two balls part at the Scene's bounce to this power, which is 0.9 by default
TIP = (1.0, 0.0, 0.0)  # the axis about which a thing falls towards the camera or away
INTO_DEPTH = 0.45  # of a push's speed: with more along the line of sight, standing things may fall that way too


def move(scene: Scene, push: Push) -> Motion:
    """The pushed objects are the Scene's first ones."""
    bearers = {lower for item in scene.objects for lower in item.supports}
    bodies = [
        pushed(scene.objects[index], strokes, index in bearers, scene.camera)
        for index, strokes in enumerate(_strokes(push, scene))
    ]
    in_chain = any(body.grip for body in bodies)
    for index, item in list(enumerate(scene.objects))[len(bodies) :]:
        bodies.append(unpushed(item, bool(item.supports) or index in bearers, in_chain))
    velocities = [launch.velocity for body in bodies for launch in body.launches]
    if any(abs(away) > INTO_DEPTH * np.hypot(right, away) for right, away, _ in velocities):
        bodies = [
            _tippable(body) if item.form == "standing" else body
            for body, item in zip(bodies, scene.objects, strict=True)
        ]
    ground = Ground(
        scene.friction,
        damping_for(scene.bounce),
        scene.edges.table,
        scene.edges.drop,
        scene.obstacles,
        damping_for(scene.bounce**BALL_LIVELINESS),
    )
    steps = round((LONGEST_SECONDS + push.delays.max() / SLOW_MOTION) / STEP)
    return cleaned(rollout(bodies, steps, STEP, SOLVER_STEP, ground, _settled, logs_contacts=False), scene)


def _strokes(push: Push, scene: Scene) -> list[list[Stroke]]:
    """Those of each pushed object."""
    steps = push.velocities[:, 1:] * push.overdrives[:, None] * FULL_SCALE * scene.picture.width
    tails = push.points / push.picture.size * scene.picture.size
    strokes: list[list[Stroke]] = [[] for _ in set(push.targets)]
    for target, *stroke in zip(
        push.targets, tails, steps, push.velocities[:, 0], push.delays / SLOW_MOTION, strict=True
    ):
        strokes[target].append(Stroke(*stroke))
    return strokes


def _tippable(body: Body) -> Body:
    return replace(body, hinges=(*body.hinges, TIP))


def _settled(positions: Array, rotations: Array) -> bool:
    shift, turn = (np.ptp(values[-SETTLED_STEPS:], axis=0).max() for values in (positions, rotations))
    return len(positions) >= SETTLED_STEPS and bool(shift < SETTLED_METRES and turn < SETTLED_RADIANS)
