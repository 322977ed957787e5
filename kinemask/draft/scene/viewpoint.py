"""Guesses the camera from the silhouettes."""

import math
from collections.abc import Sequence

import numpy as np

from ...base.types import Size
from ...physics.camera import Camera
from .silhouettes import Silhouette

SCENE_SIDE = 720  # pixels: the longer side of a Scene's picture, which is taken to span a metre
FOCAL = 1.5  # of the longer side, like a 54 mm lens
LOWEST_PITCH = 20.0  # degrees. From lower still, a pixel's error in an outline would be a wide miss on the floor.
HIGHEST_SIDE_PITCH = 50.0  # degrees: the most that is guessed for a picture that shows the objects' sides
FROM_ABOVE = 60.0  # degrees: from here up, a silhouette is taken for an object's top, not its side
# Degrees. The first guesses for a view from above, for a side view that the surface fills, and for any other.
TOP_PITCH, STEEP_PITCH, USUAL_PITCH = 75.0, 40.0, 22.0
RECTANGULAR = 0.85  # the share of its smallest enclosing rectangle that a rectangle fills
TURNED = 5  # degrees off the picture's axes. An unturned rectangle could as well be a box from the side.
ARC_WIDTH = 0.75  # of a base's radius: the middle part of its lower edge, to which an ellipse is fitted
ARC_PIXELS = 12  # the fewest columns that give a usable fit
ARC_ERROR = 0.5, 0.02  # how far the edge may stray from the ellipse: pixels, plus a share of the radius
ARC_RATIOS = 0.2, 0.8  # the ellipse's height over its width is held to these, so that one odd base counts little


def camera_for(size: Size, pitch: float, silhouettes: Sequence[Silhouette]) -> Camera:
    """The lens is made longer if the horizon would otherwise come near the base of an object."""
    highest = size[1] / 2 - min(silhouette.box[3] for silhouette in silhouettes)
    focal = max(FOCAL * max(size), 2 * highest / math.tan(math.radians(pitch)))
    return Camera(size, pitch, 2 * math.degrees(math.atan(size[0] / 2 / focal)), size[0] / SCENE_SIDE)


def guess_pitch(silhouettes: Sequence[Silhouette], surface: Silhouette | None) -> float:
    """Degrees below the horizon. The further down a camera looks, the more floor it sees and the rounder a base is."""
    fills_picture = surface is not None and all(surface.truncated)
    if fills_picture and 2 * sum(map(_may_be_seen_from_above, silhouettes)) > len(silhouettes):
        return TOP_PITCH
    angles = [angle for silhouette in silhouettes if (angle := _base_angle(silhouette)) is not None]
    return float(
        np.clip(np.mean([STEEP_PITCH if fills_picture else USUAL_PITCH, *angles]), LOWEST_PITCH, HIGHEST_SIDE_PITCH)
    )


def _may_be_seen_from_above(silhouette: Silhouette) -> bool:
    """From above, a circle stays one, and a square or a rectangle has right angles however it is turned."""
    if silhouette.is_round:
        return True
    corners = silhouette.hull
    sides = np.roll(corners, -1, axis=0) - corners
    along = sides / np.linalg.norm(sides, axis=1, keepdims=True)
    boxes = np.ptp(corners @ along.T, axis=0) * np.ptp(corners @ (along[:, ::-1] * (1, -1)).T, axis=0)
    turn = math.degrees(math.atan2(*along[boxes.argmin()])) % 90
    return bool(silhouette.area > RECTANGULAR * boxes.min() and TURNED < turn < 90 - TURNED)


def _base_angle(silhouette: Silhouette) -> float | None:
    """A round base is seen as an ellipse, whose axes are in the ratio of the sine of the angle."""
    across = (silhouette.underside[:, 0] - silhouette.middle) / silhouette.radius
    inner = np.abs(across) < ARC_WIDTH
    if silhouette.truncated[3] or silhouette.is_round or inner.sum() < ARC_PIXELS:
        return None
    arc, rows = np.sqrt(1 - across[inner] ** 2), silhouette.underside[inner, 1]
    terms = np.column_stack([arc, across[inner], np.ones_like(arc)])
    fitted = np.linalg.lstsq(terms, rows, rcond=None)[0]
    if np.std(terms @ fitted - rows) > ARC_ERROR[0] + ARC_ERROR[1] * silhouette.radius:
        return None
    return math.degrees(math.asin(np.clip(fitted[0] / silhouette.radius, *ARC_RATIOS)))
