"""The one rigid-body simulator, on MuJoCo. Metres and seconds; x is right, y is away, z is up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import required

GRAVITY = 9.81
FRICTION = 0.25  # on the floor
BODY_FRICTION = 0.6  # between bodies
TIMESTEP = 0.0005


@dataclass(frozen=True)
class Body:
    """A cylinder that stands on the floor and stays upright. All bodies have one density."""

    position: tuple[float, float]
    radius: float
    height: float
    velocity: tuple[float, float, float] = (0.0, 0.0, 0.0)


def speed_to_slide(distance: float) -> float:
    """The speed that friction brings to rest over this distance."""
    return math.sqrt(2 * FRICTION * GRAVITY * distance)


def simulate(bodies: Sequence[Body], frames: int, frame_seconds: float) -> NDArray[np.float64]:
    """(frames, bodies, 3): how far each body is from where it started."""
    with required("mujoco-core"):
        import mujoco
    steps = math.ceil(frame_seconds / TIMESTEP)
    model = _world(mujoco, bodies, frame_seconds / steps)
    data = mujoco.MjData(model)
    data.qvel[:] = np.ravel([body.velocity for body in bodies])
    offsets = np.zeros((frames, len(bodies), 3))
    for frame in range(1, frames):
        mujoco.mj_step(model, data, nstep=steps)
        offsets[frame] = data.qpos.reshape(-1, 3)
    return offsets


def _world(mujoco: Any, bodies: Sequence[Body], timestep: float) -> Any:
    world = mujoco.MjSpec()
    world.option.timestep = timestep
    world.option.gravity = (0, 0, -GRAVITY)
    world.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC  # the default pyramid bends a slide towards its axes
    # The floor's priority makes its friction and its dead bounce rule wherever a body touches it.
    world.worldbody.add_geom(
        type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), friction=(FRICTION, 0, 0), solref=(0.004, 1), priority=1
    )
    for body in bodies:
        frame = world.worldbody.add_body(pos=(*body.position, body.height / 2))
        for axis in np.eye(3):
            frame.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=axis)
        size = body.radius, body.height / 2, 0
        frame.add_geom(
            type=mujoco.mjtGeom.mjGEOM_CYLINDER, size=size, friction=(BODY_FRICTION, 0, 0), solref=(0.015, 0.25)
        )
    return world.compile()
