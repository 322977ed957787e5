"""Turns an arrow on the picture into a body's starting velocity."""

import math

import numpy as np

from ..base.types import Array
from .camera import Camera
from .simulator import GRAVITY, Vector, speed_to_slide

SLIDE_LENGTHS = 2.0  # an object that meets nothing slides this many arrow lengths
USUAL_FRICTION = 0.3  # the friction at which it does so
BALL_SPEED = 0.87  # as a share of a sliding body's speed, since a ball rolls further
HIGHEST_THROW = 0.3  # metres, at full lift
THROW_SPEED = math.sqrt(2 * GRAVITY * HIGHEST_THROW)  # metres a second
HIGHEST_START = 0.3  # of the camera's height: nearer the horizon, a pixel would stand for a vast distance


def launch_velocity(centre: Array, arrow: Array, lift: float, rolls: bool, camera: Camera) -> Vector:
    """`arrow` is in pixels. It is measured at the body's centre, so that the object follows it on screen."""
    start = centre * (1, 1, 0) + np.array([0, 0, min(centre[2], HIGHEST_START * camera.position[2])])
    first, last = camera.rays(camera.project(start) + np.outer([0, SLIDE_LENGTHS], arrow))
    # A slide towards the horizon is cut short where it would be twice as far from the camera.
    last = first + (last - first) * min(1.0, 0.5 * -first[2] / max(last[2] - first[2], 1e-9))
    travel = (last / last[2] - first / first[2])[:2] * (start[2] - camera.position[2])
    distance = float(np.linalg.norm(travel))
    speed = speed_to_slide(distance, USUAL_FRICTION) * (BALL_SPEED if rolls else 1)
    right, away = travel / max(distance, 1e-9) * speed
    return right, away, lift * THROW_SPEED
