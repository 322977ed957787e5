"""The one rigid-body simulator, on MuJoCo. Metres and seconds; x is right, y is away, z is up."""

import itertools
import math
from collections import defaultdict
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
PROP_HALF_HEIGHT = 0.01  # metres
UPRIGHT_TILT = 0.6  # radians: a launch does not spin a body that leans further
FINGER_LAG = 0.25  # of its speed: a finger presses with all of its strength on a body that is this much slower
FALLEN_FRICTION = 3  # times the table's, on the floor below it, so that what has fallen stays in sight

Shape = Literal["box", "cylinder"]
Vector = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Finger:
    """It follows a body after the launch, and presses whenever that lags."""

    height: float  # above the body's centre of mass
    velocity: Array  # (3,)
    seconds: float
    strength: float  # its greatest force, in the body's weights
    tilt: float = UPRIGHT_TILT  # radians: it slips off a body that leans further


@dataclass(frozen=True, eq=False)
class Launch:
    """At this time a body takes this velocity, whatever it had."""

    seconds: float
    velocity: Vector
    spin: Vector = (0.0, 0.0, 0.0)  # radians a second, about its hinges
    finger: Finger | None = None


@dataclass(frozen=True, eq=False)
class Body:
    """Its base starts `elevation` above the floor, and its centre of mass `half_size[2]` above that."""

    shape: Shape | Literal["ball", "hull"]
    half_size: Vector  # a cylinder's is (radius, radius, half its height)
    position: tuple[float, float]
    velocity: Vector = (0.0, 0.0, 0.0)
    yaw: float = 0.0
    upright: bool = True  # if not, it can spin, topple and roll
    hinges: tuple[Vector, ...] = ()  # the only axes that an upright body may turn about
    pieces: tuple[Array, ...] = ()  # a hull's convex parts, each as (K, 3) points around the centre of mass
    mass: float | None = None  # by default, that of as much water
    elevation: float = 0.0
    launches: tuple[Launch, ...] = ()
    rolling: float = ROLLING_RESISTANCE
    lively: bool = False  # two such bodies, which are balls or pucks, collide with `ball_damping`
    propped: bool = False  # it stands on a fixed plate of its own, which nothing else touches
    grip: float = 0.0  # the friction of its lowest piece, if that is more than the floor's
    slip: float = 1.0  # the share of the floor's friction that its lowest piece meets there, if it has no grip
    asleep: bool = False  # it stays as it is, at no cost, until a moving body touches it


@dataclass(frozen=True, eq=False)
class Ground:
    """What bodies move on: an endless floor, or a table above one."""

    friction: float = FLOOR_FRICTION
    damping: float = 0.25  # of a collision, as a share of the damping that leaves no bounce
    table: Array | None = None  # (K, 2): the corners of its convex top, which is at height 0
    drop: float = 0.0  # from the table to the floor
    walls: tuple[Array, ...] = ()  # convex and immovable, each as (K, 3) points
    ball_damping: float = 0.25  # of a collision between two lively bodies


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
    logs_contacts: bool = True,
) -> Trajectory:
    """`until` may end it early, from the positions and rotations since the last launch."""
    with required("mujoco-core"):
        import mujoco
    steps = math.ceil(frame_seconds / timestep)
    model = _world(mujoco, bodies, ground or Ground(), frame_seconds / steps)
    data, log = mujoco.MjData(model), _ContactLog(1 / steps, model.geom_bodyid.tolist())
    linear = model.body_dofadr[1:, None] + np.arange(3)  # a body's first three freedoms are x, y and z
    mujoco.mj_kinematics(model, data)
    fingers: dict[int, tuple[Finger, float]] = {}  # by the body's number, with the time at which it lets go
    launches = defaultdict(list)  # by frame
    for number, body in enumerate(bodies, 1):
        _launch(model, data, number, body, Launch(0, body.velocity))
        for launch in body.launches:
            launches[round(launch.seconds / frame_seconds)].append((number, launch))
    last_launch = max(launches, default=0)
    positions, velocities = np.empty((2, frames, len(bodies), 3))
    rotations, energies = np.empty((frames, len(bodies), 3, 3)), np.empty(frames)
    for frame in range(frames):
        # Once everything is at rest it stays so, and most of a clip is spent at rest.
        for step in range(
            steps if frame and max(np.abs(data.qvel).max(), np.abs(data.qacc).max() / 100) > RESTING_SPEED else 0
        ):
            for number, (finger, end) in fingers.items():
                _press(mujoco, model, data, number, finger, end)
            mujoco.mj_step(model, data)
            if logs_contacts:
                log.note(data.contact.geom, frame - 1 + step / steps)
        for number, launch in launches.pop(frame, ()):
            _launch(model, data, number, bodies[number - 1], launch)
            fingers.pop(number, None)
            data.xfrc_applied[number] = 0
            fingers |= {number: (launch.finger, data.time + launch.finger.seconds)} if launch.finger else {}
        mujoco.mj_forward(model, data)
        positions[frame], rotations[frame] = data.xpos[1:], data.xmat[1:].reshape(-1, 3, 3)
        velocities[frame], energies[frame] = data.qvel[linear], sum(data.energy)
        if (
            until
            and frame > last_launch
            and until(positions[last_launch : frame + 1], rotations[last_launch : frame + 1])
        ):
            break
    done = slice(frame + 1)
    touches = np.array(log.touches, float).reshape(-1, 4)
    return Trajectory(positions[done], rotations[done], velocities[done], energies[done], touches)


def _launch(model: Any, data: Any, number: int, body: Body, launch: Launch) -> None:
    first = model.body_dofadr[number]
    data.qvel[first : first + 3] = launch.velocity
    for freedom, hinge in enumerate(body.hinges, first + 3):
        data.qvel[freedom] = np.dot(launch.spin, hinge) * (data.xmat[number, 8] > math.cos(UPRIGHT_TILT))
    if body.shape == "ball":  # it sets off rolling. MuJoCo takes that spin in the body's own axes.
        spin = np.cross((0, 0, 1), launch.velocity) / body.half_size[2]
        data.qvel[first + 3 : first + 6] = spin @ data.xmat[number].reshape(3, 3)


def _press(mujoco: Any, model: Any, data: Any, number: int, finger: Finger, end: float) -> None:
    data.xfrc_applied[number] = 0
    if data.time < end and data.xmat[number, 8] > math.cos(finger.tilt):
        twist, arm = np.empty(6), finger.height * data.xmat[number, 2::3]
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_BODY, number, twist, False)
        speed = float(np.linalg.norm(finger.velocity))
        lag = 1 - (twist[3:] + np.cross(twist[:3], arm)) @ finger.velocity / speed**2
        force = np.clip(lag / FINGER_LAG, 0, 1) * finger.strength * model.body_mass[number] * GRAVITY
        data.xfrc_applied[number] = np.hstack([finger.velocity, np.cross(arm, finger.velocity)]) * force / speed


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
    if any(body.asleep for body in bodies):
        world.option.enableflags |= mujoco.mjtEnableBit.mjENBL_SLEEP
    # MuJoCo takes a contact's parameters from the geom of higher priority, so nothing bounces on this floor.
    floor = {"friction": (ground.friction, 0, 0), "solref": (8 * timestep, 1), "priority": 1}
    if ground.table is not None:
        _add_hull(mujoco, world, world.worldbody, prism(ground.table, -ground.drop, 0), floor)
        floor["friction"] = FALLEN_FRICTION * ground.friction, 0, 0
    world.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), pos=(0, 0, -ground.drop), **floor)
    springy = {"solref": _spring(timestep, ground.damping)}
    for wall in ground.walls:
        _add_hull(mujoco, world, world.worldbody, wall, springy | {"friction": (HULL_FRICTION, 0, 0), "priority": 3})
    for body in bodies:
        _add_shape(mujoco, world, _add_frame(mujoco, world, body), body, ground, springy)
    balls = []
    world.worldbody.geoms[0].name = "surface"
    for number, (frame, body) in enumerate(zip(world.bodies[1:], bodies, strict=True)):
        frame.geoms[0].name = f"body {number}"
        balls += frame.geoms[:1] * body.lively
        if body.slip < 1:
            friction = [body.slip * ground.friction] * 2 + [0] * 3
            world.add_pair(geomname1=f"body {number}", geomname2="surface", friction=friction, solref=floor["solref"])
        if body.propped:
            _add_prop(mujoco, world, body, frame.geoms[0].name, floor["solref"])
    for a, b in itertools.combinations(balls, 2):  # they hardly grip each other, or a rolling one would climb the next
        world.add_pair(geomname1=a.name, geomname2=b.name, condim=1, solref=_spring(timestep, ground.ball_damping))
    return world.compile()


def _add_prop(mujoco: Any, world: Any, body: Body, geom: str, solref: object) -> None:
    size, place = (*body.half_size[:2], PROP_HALF_HEIGHT), (*body.position, body.elevation - PROP_HALF_HEIGHT)
    box = {"type": mujoco.mjtGeom.mjGEOM_BOX, "size": size, "pos": place, "contype": 0, "conaffinity": 0}
    world.add_pair(geomname1=geom, geomname2=world.worldbody.add_geom(name=f"under {geom}", **box).name, solref=solref)


def _spring(timestep: float, damping: float) -> tuple[float, float]:
    """MuJoCo's `solref` for a contact of this damping, whose stiffness is the same at any damping."""
    return 7.5 * timestep / damping, damping


def prism(corners: Array, bottom: float, top: float) -> Array:
    return np.vstack([np.column_stack([corners, np.full(len(corners), height)]) for height in (bottom, top)])


def _add_frame(mujoco: Any, world: Any, body: Body) -> Any:
    turn = math.cos(body.yaw / 2), 0, 0, math.sin(body.yaw / 2)
    frame = world.worldbody.add_body(pos=(*body.position, body.elevation + body.half_size[2]), quat=turn)
    frame.sleep = mujoco.mjtSleepPolicy.mjSLEEP_INIT if body.asleep else mujoco.mjtSleepPolicy.mjSLEEP_NEVER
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
        # At the floor's own priority, the greater of the two frictions counts.
        sole = {"friction": (body.grip, 0, 0), "solref": (8 * world.option.timestep, 1), "priority": 1}
        for index, piece in enumerate(body.pieces):
            contact = sole if body.grip and not index else springy | {"friction": (HULL_FRICTION, 0, 0)}
            _add_hull(mujoco, world, frame, piece, contact)
    elif body.shape == "ball":  # it outranks the floor, so that it does bounce there
        friction = ground.friction, 0.02 * z, 7 / 5 * body.rolling * ground.friction * z
        frame.add_geom(type=kinds.mjGEOM_SPHERE, size=(z, 0, 0), friction=friction, condim=6, priority=2, **springy)
    else:
        kind, size = (kinds.mjGEOM_BOX, (x, y, z)) if body.shape == "box" else (kinds.mjGEOM_CYLINDER, (x, z, 0))
        frame.add_geom(type=kind, size=size, friction=(BODY_FRICTION, 0, 0), **springy)


def _add_hull(mujoco: Any, world: Any, frame: Any, points: Array, contact: dict[str, Any]) -> None:
    mesh = world.add_mesh(name=str(len(world.meshes)), uservert=points.ravel())
    frame.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=mesh.name, **contact)
