"""The one rigid-body simulator, on MuJoCo. Metres and seconds; x is right, y is away, z is up."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..base.types import Array
from ..errors import required

GRAVITY = 9.81
FLOOR_FRICTION = 0.25  # the datasets' coefficient on the floor
BODY_FRICTION = 0.6  # between boxes and cylinders
HULL_FRICTION = 0.15  # between hulls, and on walls
ROLLING_RESISTANCE = 0.5  # a rolling ball's deceleration, as a share of a sliding body's
TURNING_DRAG = 1.5  # per second: damps a hinged body's rotation, which would otherwise cartwheel
TIMESTEP = 0.0005  # seconds
RESTING_SPEED = 1e-4  # metres or radians a second: below this, stepping stops
FALLEN_FRICTION = 3  # times the table's, on the floor below it, so that what has fallen stays in sight

Shape = Literal["box", "cylinder"]
Vector = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Body:
    """It starts standing on the floor, with its centre of mass `half_size[2]` above it."""

    shape: Shape | Literal["ball", "hull"]
    half_size: Vector  # a cylinder's is (radius, radius, half its height)
    position: tuple[float, float]
    velocity: Vector = (0.0, 0.0, 0.0)
    yaw: float = 0.0
    upright: bool = True  # if not, it can spin, topple and roll
    hinges: tuple[Vector, ...] = ()  # the only axes that an upright body may turn about
    pieces: tuple[Array, ...] = ()  # a hull's convex parts, each as (K, 3) points around the centre of mass
    mass: float | None = None  # by default, that of as much water


@dataclass(frozen=True, eq=False)
class Ground:
    """What bodies move on: an endless floor, or a table above one."""

    friction: float = FLOOR_FRICTION
    damping: float = 0.25  # of a collision, as a share of the damping that leaves no bounce
    table: Array | None = None  # (K, 2): the corners of its convex top, which is at height 0
    drop: float = 0.0  # from the table to the floor
    walls: tuple[Array, ...] = ()  # convex and immovable, each as (K, 3) points


@dataclass(frozen=True, eq=False)
class Trajectory:
    positions: Array  # (T, N, 3): of the centres
    rotations: Array  # (T, N, 3, 3)
    velocities: Array  # (T, N, 3)
    energies: Array  # (T,): kinetic and potential
    contacts: Array  # (K, 4): two bodies, and the times, in frames, at which their touch began and ended


def speed_to_slide(distance: float, friction: float = FLOOR_FRICTION) -> float:
    """The speed that friction brings to rest over this distance."""
    return math.sqrt(2 * friction * GRAVITY * distance)


def damping_for(bounce: float) -> float:
    """The damping at which a spring gives back this share of a speed."""
    decay = -math.log(max(bounce, 1e-3))
    return decay / math.hypot(math.pi, decay)


def rollout(
    bodies: Sequence[Body],
    frames: int,
    frame_seconds: float,
    timestep: float = TIMESTEP,
    ground: Ground | None = None,
    until: Callable[[Array, Array], bool] | None = None,
) -> Trajectory:
    """`until` may end it early, from the positions and rotations so far."""
    with required("mujoco-core"):
        import mujoco
    steps = math.ceil(frame_seconds / timestep)
    model = _world(mujoco, bodies, ground or Ground(), frame_seconds / steps)
    data, log = mujoco.MjData(model), _ContactLog(1 / steps, model.geom_bodyid.tolist())
    linear = model.body_dofadr[1:, None] + np.arange(3)  # a body's first three freedoms are x, y and z
    for body, freedoms in zip(bodies, linear, strict=True):
        data.qvel[freedoms] = body.velocity
        if body.shape == "ball":  # it sets off rolling
            data.qvel[freedoms + 3] = np.cross((0, 0, 1), body.velocity) / body.half_size[2]
    positions, velocities = np.empty((2, frames, len(bodies), 3))
    rotations, energies = np.empty((frames, len(bodies), 3, 3)), np.empty(frames)
    for frame in range(frames):
        # Once everything is at rest it stays so, and most of a clip is spent at rest.
        for step in range(
            steps if frame and max(np.abs(data.qvel).max(), np.abs(data.qacc).max() / 100) > RESTING_SPEED else 0
        ):
            mujoco.mj_step(model, data)
            log.note(data.contact.geom, frame - 1 + step / steps)
        mujoco.mj_forward(model, data)
        positions[frame], rotations[frame] = data.xpos[1:], data.xmat[1:].reshape(-1, 3, 3)
        velocities[frame], energies[frame] = data.qvel[linear], sum(data.energy)
        if until and until(positions[: frame + 1], rotations[: frame + 1]):
            break
    done = slice(frame + 1)
    touches = np.array(log.touches, float).reshape(-1, 4)
    return Trajectory(positions[done], rotations[done], velocities[done], energies[done], touches)


class _ContactLog:
    def __init__(self, step: float, owners: list[int]) -> None:
        self.touches: list[list[float]] = []
        self._latest: dict[tuple[int, int], list[float]] = {}
        self._step = step
        self._owners = owners

    def note(self, pairs: NDArray[np.int32], time: float) -> None:
        for first, second in pairs.tolist():
            a, b = self._owners[first], self._owners[second]
            if a and b:  # body 0 is the ground
                pair = min(a, b) - 1, max(a, b) - 1
                if (
                    pair not in self._latest or time - self._latest[pair][3] > 1
                ):  # contacts within a frame of each other are one touch
                    self._latest[pair] = [*pair, time, time]
                    self.touches.append(self._latest[pair])
                self._latest[pair][3] = time + self._step


def _world(mujoco: Any, bodies: Sequence[Body], ground: Ground, timestep: float) -> Any:
    world = mujoco.MjSpec()
    world.option.timestep = timestep
    world.option.gravity = (0, 0, -GRAVITY)
    world.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC  # the default pyramid bends a slide towards its axes
    world.option.enableflags = mujoco.mjtEnableBit.mjENBL_ENERGY
    # MuJoCo takes a contact's parameters from the geom of higher priority, so nothing bounces on this floor.
    floor = {"friction": (ground.friction, 0, 0), "solref": (8 * timestep, 1), "priority": 1}
    if ground.table is not None:
        _add_hull(mujoco, world, world.worldbody, prism(ground.table, -ground.drop, 0), floor)
        floor["friction"] = FALLEN_FRICTION * ground.friction, 0, 0
    world.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), pos=(0, 0, -ground.drop), **floor)
    springy = {"solref": (7.5 * timestep / ground.damping, ground.damping)}  # the stiffness is then constant
    for wall in ground.walls:
        _add_hull(mujoco, world, world.worldbody, wall, springy | {"friction": (HULL_FRICTION, 0, 0), "priority": 3})
    for body in bodies:
        _add_shape(mujoco, world, _add_frame(mujoco, world, body), body, ground, springy)
    return world.compile()


def prism(corners: Array, bottom: float, top: float) -> Array:
    return np.vstack([np.column_stack([corners, np.full(len(corners), height)]) for height in (bottom, top)])


def _add_frame(mujoco: Any, world: Any, body: Body) -> Any:
    turn = math.cos(body.yaw / 2), 0, 0, math.sin(body.yaw / 2)
    frame = world.worldbody.add_body(pos=(*body.position, body.half_size[2]), quat=turn)
    squares = np.square(body.half_size)
    inertia = (body.mass or 0) * (squares.sum() - squares) / (5 if body.shape == "ball" else 3.5)
    if body.upright:
        cos, sin = math.cos(body.yaw), math.sin(body.yaw)
        for axis in ((cos, -sin, 0), (sin, cos, 0), (0, 0, 1)):  # the world's axes, in the body's frame
            frame.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=axis)
        for hinge in body.hinges:
            frame.add_joint(
                type=mujoco.mjtJoint.mjJNT_HINGE, axis=hinge, damping=TURNING_DRAG * inertia @ np.abs(hinge)
            )
    else:
        frame.add_freejoint()
    if body.mass:
        frame.explicitinertial, frame.mass, frame.ipos = True, body.mass, (0, 0, 0)
        frame.inertia = inertia
    return frame


def _add_shape(mujoco: Any, world: Any, frame: Any, body: Body, ground: Ground, springy: dict[str, Any]) -> None:
    kinds, (x, y, z) = mujoco.mjtGeom, body.half_size
    if body.shape == "hull":
        for piece in body.pieces:
            _add_hull(mujoco, world, frame, piece, springy | {"friction": (HULL_FRICTION, 0, 0)})
    elif body.shape == "ball":  # it outranks the floor, so that it does bounce there
        friction = ground.friction, 0.02 * z, 7 / 5 * ROLLING_RESISTANCE * ground.friction * z
        frame.add_geom(type=kinds.mjGEOM_SPHERE, size=(z, 0, 0), friction=friction, condim=6, priority=2, **springy)
    else:
        kind, size = (kinds.mjGEOM_BOX, (x, y, z)) if body.shape == "box" else (kinds.mjGEOM_CYLINDER, (x, z, 0))
        frame.add_geom(type=kind, size=size, friction=(BODY_FRICTION, 0, 0), **springy)


def _add_hull(mujoco: Any, world: Any, frame: Any, points: Array, contact: dict[str, Any]) -> None:
    mesh = world.add_mesh(name=str(len(world.meshes)), uservert=points.ravel())
    frame.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=mesh.name, **contact)
