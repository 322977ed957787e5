"""Applies a push where it is drawn: high on a tall thing it tips, and off-centre on a flat one it spins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...base.types import Array
from ...physics.camera import Camera
from ...physics.impulses import USUAL_FRICTION, launch_velocity
from ...physics.simulator import GRAVITY, UPRIGHT_TILT, Body, Finger, Launch
from ..scene import SceneObject
from ..scene.cues import ramp
from ..scene.projection import dead_zone

TIPPING_HEIGHT = 0.15, 0.33  # of the way from its centre of mass to its top: from a push that slides to one that tips
TIPPING_ASPECT = 1.1, 1.6  # its height over its base's width: from a thing that slides anyway to one that tips
TIPPING_STRENGTH, LOADED_STRENGTH = 1.3, 20  # in the object's own weights: the most that a finger presses
TIPPING_PATIENCE = 2.0  # a tipping finger presses for this many times as long as a free run to the arrow's head takes
SHORTEST_PRESS = 0.8  # seconds, which is enough to lean it through the next of a row
PAST_BALANCE = 0.3  # radians beyond its point of balance to which it is pressed, or a neighbour would push it back up
STRUCK_ROLLING = 0.12  # a struck ball's resistance, which is low so that a rack scatters on a share of one ball's speed
GRIP, GRIPPING_ASPECT = 0.9, 1.7  # the friction under a thing that is this tall for its width, so that a blow fells it
CENTRED = 0.3  # of a flat thing's half width: a push that passes this near its centre was meant to go through it
STEADY_MARGIN, LEAST_SLIP = 0.7, 0.3  # shares of the friction that would trip a slide, and of the floor's
CLEARING_WIDTHS = 1.1  # a thing under a load is driven for this many of its widths, or the load would hold it back


@dataclass(frozen=True, eq=False)
class Stroke:
    """An arrow in the Scene's pixels and the simulator's seconds."""

    tail: Array
    step: Array
    lift: float
    seconds: float


def pushed(item: SceneObject, strokes: Sequence[Stroke], loaded: bool, camera: Camera) -> Body:
    """A `loaded` object has another resting on it. That, and how its sole meets the floor, go by the first stroke."""
    first, *later = sorted(strokes, key=lambda each: each.seconds)
    launch, body = _launched(item, first, loaded, camera)
    launches = launch, *(_launched(item, each, False, camera)[0] for each in later)
    return replace(body, launches=launches)


def _launched(item: SceneObject, stroke: Stroke, loaded: bool, camera: Camera) -> tuple[Launch, Body]:
    """With the body as this launch needs it."""
    launch = Launch(stroke.seconds, launch_velocity(item.centre, stroke.step, stroke.lift, item.form == "ball", camera))
    along = np.multiply(launch.velocity, (1, 1, 0))
    if (speed := float(np.linalg.norm(along))) < 1e-6:
        return launch, item.body
    seconds = float(np.linalg.norm(stroke.step) / camera.scale(item.centre)) / speed  # to the arrow's head
    if loaded:
        clear = 2 * CLEARING_WIDTHS * item.body.half_size[0] / speed
        return replace(launch, finger=Finger(0, along, min(seconds, clear), LOADED_STRENGTH)), item.body
    if item.form == "standing":
        return _tipped(item, launch, stroke.tail, seconds, camera)
    return _spun(item, launch, stroke.tail, camera) if item.form == "lying" else launch, item.body


def unpushed(item: SceneObject, is_stacked: bool, in_chain: bool) -> Body:
    """What stands alone sleeps until it is touched. A stack stays awake, so that it falls when its support goes.

    `in_chain` says that a push tips something over. Tall things then grip the floor, so that they fall and not slide.
    """
    is_tall = item.form == "standing" and np.ptp(item.points[:, 2]) > GRIPPING_ASPECT * 2 * item.body.half_size[0]
    return replace(item.body, asleep=not is_stacked, grip=GRIP * (is_tall and in_chain), rolling=STRUCK_ROLLING)


def _tipped(item: SceneObject, launch: Launch, tail: Array, seconds: float, camera: Camera) -> tuple[Launch, Body]:
    """The slide is blended with a turn about its front edge."""
    body = item.body
    (radius, _, centre), along = body.half_size, np.multiply(launch.velocity, (1, 1, 0))
    top, ray, speed = centre + item.points[:, 2].max(), camera.rays(tail), float(np.linalg.norm(along))
    height = camera.position[2] + ray[2] * (item.centre[1] - camera.position[1]) / ray[1] - body.elevation
    height = float(np.clip(height, centre, top))
    share = ramp((height - centre) / max(top - centre, 1e-6), *TIPPING_HEIGHT) * ramp(top / radius / 2, *TIPPING_ASPECT)
    # Any faster, and it would leave the floor instead of turning on it.
    spin = np.cross((0, 0, 1), along / speed) * min(speed / height, math.sqrt(GRAVITY / math.hypot(radius, centre)))
    turning = np.cross(spin, np.array([0, 0, centre]) - radius * along / speed)
    launch = replace(launch, velocity=tuple(launch.velocity + share * (turning - along)), spin=tuple(share * spin))
    tilt = max(UPRIGHT_TILT, math.atan2(radius, centre) + PAST_BALANCE)
    finger = Finger(height - centre, along, max(SHORTEST_PRESS, TIPPING_PATIENCE * seconds), TIPPING_STRENGTH, tilt)
    if share > 0.5:
        return replace(launch, finger=finger), replace(body, grip=GRIP)
    return _steadied(launch, body, along / speed)


def _steadied(launch: Launch, body: Body, heading: Array) -> tuple[Launch, Body]:
    """Friction would trip a slender thing as it slides, so it meets less, and sets off more slowly to go as far."""
    sole = body.pieces[0][body.pieces[0][:, 2] < 1e-6 - body.half_size[2]]
    tripping = float((sole @ heading).max()) / body.half_size[2]  # the friction at which it would tip
    slip = float(np.clip(STEADY_MARGIN * tripping / USUAL_FRICTION, LEAST_SLIP, 1))
    right, away, up = launch.velocity
    return replace(launch, velocity=(right * math.sqrt(slip), away * math.sqrt(slip), up)), replace(body, slip=slip)


def _spun(item: SceneObject, launch: Launch, tail: Array, camera: Camera) -> Launch:
    offset = camera.on_floor(tail) - camera.on_floor(camera.project(item.centre))
    speed, size = math.hypot(*launch.velocity[:2]), math.hypot(*item.body.half_size[:2]) / math.sqrt(2)
    arm = float(dead_zone(np.cross(offset, launch.velocity)[2] / speed, CENTRED * size))
    return replace(launch, spin=(0, 0, speed * arm / (size**2 + arm**2)))
