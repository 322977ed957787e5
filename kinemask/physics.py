"""The one rigid-body simulator, on MuJoCo. Metres and seconds; x is right, y is away, z is up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .errors import required

GRAVITY = 9.81
FRICTION = 0.25  # on the floor
BODY_FRICTION = 0.6  # between bodies
TIMESTEP = 0.0005
RESTING = 1e-4  # metres or radians a second

Shape = Literal["box", "cylinder"]
Vector = tuple[float, float, float]
Array = NDArray[np.float64]


@dataclass(frozen=True)
class Body:
    """It starts standing on the floor. All bodies have one density."""

    shape: Shape
    half_size: Vector  # a cylinder's is (radius, radius, half its height)
    position: tuple[float, float]
    velocity: Vector = (0.0, 0.0, 0.0)
    yaw: float = 0.0
    upright: bool = True  # if not, it can spin, topple and roll


@dataclass(frozen=True, eq=False)
class Motion:
    positions: Array  # (T, N, 3): of the centres
    rotations: Array  # (T, N, 3, 3)
    velocities: Array  # (T, N, 3)
    energies: Array  # (T,): kinetic and potential
    contacts: Array  # (K, 4): two bodies, and the times, in frames, at which their touch began and ended


def speed_to_slide(distance: float) -> float:
    """The speed that friction brings to rest over this distance."""
    return math.sqrt(2 * FRICTION * GRAVITY * distance)


def simulate(bodies: Sequence[Body], frames: int, frame_seconds: float, timestep: float = TIMESTEP) -> Motion:
    with required("mujoco-core"):
        import mujoco
    steps = math.ceil(frame_seconds / timestep)
    model = _world(mujoco, bodies, frame_seconds / steps)
    data, log = mujoco.MjData(model), _ContactLog(1 / steps)
    linear = model.body_dofadr[1:, None] + np.arange(3)  # a body's first three freedoms are x, y and z
    data.qvel[linear] = [body.velocity for body in bodies]
    states = []
    for frame in range(frames):
        # Once everything is at rest it stays so, and most of a clip is spent at rest.
        for step in range(
            steps if frame and max(np.abs(data.qvel).max(), np.abs(data.qacc).max() / 100) > RESTING else 0
        ):
            mujoco.mj_step(model, data)
            log.note(data.contact.geom, frame - 1 + step / steps)
        mujoco.mj_forward(model, data)
        states.append(
            (data.xpos[1:].copy(), data.xmat[1:].reshape(-1, 3, 3).copy(), data.qvel[linear], sum(data.energy))
        )
    positions, rotations, velocities, energies = map(np.array, zip(*states, strict=True))
    return Motion(positions, rotations, velocities, energies, np.array(log.touches, float).reshape(-1, 4))


class _ContactLog:
    def __init__(self, step: float) -> None:
        self.touches: list[list[float]] = []
        self._latest: dict[tuple[int, int], list[float]] = {}
        self._step = step

    def note(self, pairs: NDArray[np.int32], time: float) -> None:
        for a, b in pairs.tolist():
            if a and b:  # geometry 0 is the floor
                pair = min(a, b) - 1, max(a, b) - 1
                if pair not in self._latest or time - self._latest[pair][3] > 1:  # a rattle is one touch
                    self._latest[pair] = [*pair, time, time]
                    self.touches.append(self._latest[pair])
                self._latest[pair][3] = time + self._step


def _world(mujoco: Any, bodies: Sequence[Body], timestep: float) -> Any:
    world, kinds = mujoco.MjSpec(), mujoco.mjtGeom
    world.option.timestep = timestep
    world.option.gravity = (0, 0, -GRAVITY)
    world.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC  # the default pyramid bends a slide towards its axes
    world.option.enableflags = mujoco.mjtEnableBit.mjENBL_ENERGY
    # The floor's priority makes its friction and its dead bounce rule wherever a body touches it.
    floor = {"friction": (FRICTION, 0, 0), "solref": (8 * timestep, 1), "priority": 1}
    world.worldbody.add_geom(type=kinds.mjGEOM_PLANE, size=(0, 0, 1), **floor)
    for body in bodies:
        x, y, z = body.half_size
        turn = math.cos(body.yaw / 2), 0, 0, math.sin(body.yaw / 2)
        frame = world.worldbody.add_body(pos=(*body.position, z), quat=turn)
        if body.upright:
            cos, sin = math.cos(body.yaw), math.sin(body.yaw)
            for axis in ((cos, -sin, 0), (sin, cos, 0), (0, 0, 1)):  # the world's axes, in the body's frame
                frame.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=axis)
        else:
            frame.add_freejoint()
        kind, size = (kinds.mjGEOM_BOX, (x, y, z)) if body.shape == "box" else (kinds.mjGEOM_CYLINDER, (x, z, 0))
        frame.add_geom(type=kind, size=size, friction=(BODY_FRICTION, 0, 0), solref=(30 * timestep, 0.25))
    return world.compile()
