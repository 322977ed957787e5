"""Guesses the camera."""

import math
from collections.abc import Sequence

import numpy as np

from ..arrows import Size
from ..camera import Camera
from .things import Thing

SIDE = 720  # pixels to a metre, and the longer side of the picture that is studied
FOCAL = 1.5  # of the longer side, like a 54 mm lens
LOWEST = 20.0  # degrees. From lower still, a pixel's error in an outline would be a wide miss on the floor.
FROM_ABOVE = 60.0  # from here up, an outline is an object's plan, not its side


def camera_for(size: Size, pitch: float, things: Sequence[Thing]) -> Camera:
    """Its lens is made longer if the horizon would come down to where an object stands."""
    highest = size[1] / 2 - min(thing.box[3] for thing in things)
    focal = max(FOCAL * max(size), 2 * highest / math.tan(math.radians(pitch)))
    return Camera(size, pitch, 2 * math.degrees(math.atan(size[0] / 2 / focal)), size[0] / SIDE)


def guess_pitch(things: Sequence[Thing], surface: Thing | None) -> float:
    """Degrees below the horizon. The further down a camera looks, the more floor it sees and the rounder a base is."""
    fills = surface is not None and all(surface.cut)
    if fills and 2 * sum(map(_may_be_a_plan, things)) > len(things):
        return 75.0
    angles = [angle for thing in things if (angle := _base_angle(thing)) is not None]
    return float(np.clip(np.mean([40.0 if fills else 22.0, *angles]), LOWEST, 50.0))


def _may_be_a_plan(thing: Thing) -> bool:
    """From above, a circle stays one, and a square or a rectangle has right angles however it is turned."""
    if thing.is_round:
        return True
    corners = thing.hull
    sides = np.roll(corners, -1, axis=0) - corners
    along = sides / np.linalg.norm(sides, axis=1, keepdims=True)
    boxes = np.ptp(corners @ along.T, axis=0) * np.ptp(corners @ (along[:, ::-1] * (1, -1)).T, axis=0)
    turn = math.degrees(math.atan2(*along[boxes.argmin()])) % 90
    return bool(thing.area > 0.85 * boxes.min() and 5 < turn < 85)


def _base_angle(thing: Thing) -> float | None:
    """A round base is seen as an ellipse, whose axes are in the ratio of the sine of the angle."""
    across = (thing.underside[:, 0] - thing.middle) / thing.radius
    inner = np.abs(across) < 0.75
    if thing.cut[3] or thing.is_round or inner.sum() < 12:
        return None
    arc, rows = np.sqrt(1 - across[inner] ** 2), thing.underside[inner, 1]
    terms = np.column_stack([arc, across[inner], np.ones_like(arc)])
    fitted = np.linalg.lstsq(terms, rows, rcond=None)[0]
    if np.std(terms @ fitted - rows) > 0.5 + 0.02 * thing.radius:
        return None
    return math.degrees(math.asin(np.clip(fitted[0] / thing.radius, 0.2, 0.8)))
