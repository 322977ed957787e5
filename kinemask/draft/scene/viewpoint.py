"""Guesses the camera from the silhouettes."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.stats import theilslopes

from ...base.types import Size
from ...physics.camera import Camera
from .cues import ramp
from .geometry import crop
from .silhouettes import Silhouette

SCENE_SIDE = 720  # pixels: the longer side of a Scene's picture, which is taken to span a metre
FOCAL = 1.5  # of the longer side, like a 54 mm lens
LOWEST_PITCH = 20.0  # degrees. From lower still, a pixel's error in an outline would be a wide miss on the floor.
FROM_ABOVE = 60.0  # degrees: from here up, a silhouette is taken for an object's top, not its side
# Degrees. The first guesses for a view from above, for a side view that the surface fills, and for any other.
TOP_PITCH, STEEP_PITCH, USUAL_PITCH = 75.0, 40.0, 22.0
ROUND_VOTE, TURNED_VOTE = 0.6, 3.0  # the weights of a circle and of a turned rectangle as votes for a view from above
COIN_ASPECT = 0.85  # height over width, as of a disc from 58 degrees
FEWEST_BALLS, BALL_ROWS = 4, 0.12  # to tell the angle by their sizes, and the share of the picture that they must span
BALL_SIZE_ERROR = 0.08  # in log width: a ball that is further from the fitted line is of another size
RECTANGULAR = 0.85  # the share of its smallest enclosing rectangle that a rectangle fills
TURNED = 6, 14  # degrees off the picture's axes: from a box that leans in a side view's perspective to a turned one
LEANING_VOTE = 2.0  # the weight of a long thing that is aslant, as a vote for a view from above
LONG, ASLANT = (1.4, 2.0), (12, 25)  # its length over its width, and its degrees off the picture's axes
ARC_WIDTH = 0.75  # of a base's radius: the middle part of its lower edge, to which an ellipse is fitted
ARC_PIXELS = 12  # the fewest columns that give a usable fit
ARC_ERROR = 0.5, 0.02  # how far the edge may stray from the ellipse: pixels, plus a share of the radius
ARC_RATIOS = 0.2, 0.8  # the ellipse's height over its width is held to these, so that one odd base counts little


def camera_for(size: Size, pitch: float, silhouettes: Sequence[Silhouette], lens: float | None = None) -> Camera:
    """`lens` is the focal length in pixels, if known. It is lengthened if the horizon would come near a base."""
    highest = size[1] / 2 - min(silhouette.box[3] for silhouette in silhouettes)
    focal = max(lens or FOCAL * max(size), 2 * highest / math.tan(math.radians(pitch)))
    return Camera(size, pitch, 2 * math.degrees(math.atan(size[0] / 2 / focal)), size[0] / SCENE_SIDE)


def guess_pitch(silhouettes: Sequence[Silhouette], is_stacked: bool, surface: Silhouette | None) -> float:
    """Degrees below the horizon, as a weighted mean of votes, so that one more object changes it little."""
    fills_picture = surface is not None and all(surface.truncated) and not is_stacked
    votes = [(STEEP_PITCH if fills_picture else USUAL_PITCH, 1.0)]
    coins = [each for each in silhouettes if fills_picture and _is_coin(each)]
    votes += [(angle, 1.0) for each in silhouettes if each not in coins and (angle := _base_angle(each)) is not None]
    if fills_picture:
        votes += [(TOP_PITCH, ROUND_VOTE if each in coins else TURNED_VOTE * _turned(each)) for each in silhouettes]
    if surface is not None and surface.truncated[1] and not is_stacked:
        votes += [(TOP_PITCH, LEANING_VOTE * _leaning(each)) for each in silhouettes]
    votes += _ball_size_votes([each for each in silhouettes if each.is_round])
    angles, weights = np.array(votes).T
    return float(np.clip(np.average(angles, weights=weights), LOWEST_PITCH, TOP_PITCH))


def _ball_size_votes(balls: Sequence[Silhouette]) -> list[tuple[float, float]]:
    """Equal balls look larger further down the picture, and the more so the lower the camera is."""
    if len(balls) < FEWEST_BALLS:
        return []
    side = max(balls[0].mask.shape)
    rows, sizes = np.array([((each.box[1] + each.box[3]) / 2 / side, math.log(each.width)) for each in balls]).T
    if np.ptp(rows) < BALL_ROWS:
        return []
    slope, intercept, *_ = theilslopes(sizes, rows)
    alike = int(np.sum(np.abs(sizes - slope * rows - intercept) < BALL_SIZE_ERROR))
    return [(math.degrees(math.atan2(1, FOCAL * max(slope, 0))), 2.0 * alike)] * (alike >= FEWEST_BALLS)


def _is_coin(silhouette: Silhouette) -> bool:
    """Whether it could be a disc that is seen from nearly above."""
    return silhouette.is_round or (silhouette.is_oval and COIN_ASPECT < silhouette.height / silhouette.width < 1)


def _turned(silhouette: Silhouette) -> float:
    """How surely it is a turned rectangle. Only from above does a box keep its right angles when it is turned."""
    corners = silhouette.hull
    sides = np.roll(corners, -1, axis=0) - corners
    along = sides / np.linalg.norm(sides, axis=1, keepdims=True)
    boxes = np.ptp(corners @ along.T, axis=0) * np.ptp(corners @ (along[:, ::-1] * (1, -1)).T, axis=0)
    turn = math.degrees(math.atan2(*along[boxes.argmin()])) % 90
    return ramp(min(turn, 90 - turn), *TURNED) if silhouette.area > RECTANGULAR * boxes.min() else 0.0


def _leaning(silhouette: Silhouette) -> float:
    """How surely it is long and aslant. It could not stand so, but may lie on a surface that faces the camera."""
    spreads, axes = np.linalg.eigh(np.cov(np.argwhere(crop(silhouette.mask, silhouette.box)).T, bias=True))
    slant = math.degrees(math.atan2(abs(axes[1, 1]), abs(axes[0, 1])))
    return ramp(math.sqrt(spreads[1] / (spreads[0] + 1)), *LONG) * ramp(min(slant, 90 - slant), *ASLANT)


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
