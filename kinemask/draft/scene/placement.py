"""Whether a mask is placed where an object could stand, judged against the surface and the objects already known."""

from collections.abc import Sequence

import numpy as np

from ...base.types import Mask
from .records import Surface
from .relations import inside_hull, is_furniture, is_strip, rides
from .silhouettes import TOUCH_GAP, Silhouette

SMALLEST_AREA = 0.015  # of the smallest pushed object's area: less is a speck
LOWEST_HEIGHT = 0.1  # of that object's height or width: less is a mark on the floor
FLOOR_PATCH_ASPECT = 0.6  # height over width, below which a mask at the picture's bottom is a patch of the floor
# A strip is backdrop if it ends this share of the pushed object's height above that object's base, and is less than
# the second share as tall as it.
STRIP_BEHIND, STRIP_HEIGHT = 0.05, 1.5
WALL_COVER = 0.3  # of a pushed object's area: a truncated mask that wraps around more of it is the wall behind
SURFACE_SHARE = 0.5  # of a mask's area: with more inside the surface's own mask, it is a part of the surface

# A base is level with the first pushed object's if it is within these shares of that object's height: the first where
# the surface's outline is unsure, and the second where only the ground under the base is then tested.
LEVEL_UNSURE, LEVEL = 0.3, 0.35
FOOT = 0.2  # of its height: the lowest part of its underside, under which the ground is looked for
GROUND_DEPTH = 10, 0.12  # how far down that is: pixels, plus a share of its radius to get past its shadow
GROUND_SHARE = 0.15  # of the pixels there must be ground. Shadows and neighbours hide the rest.
IN_FRONT = 0.6  # of another object's height: one whose base is no further down than this may be hiding the ground
SIDE_RISE, SIDE_REACH = 0.3, 12  # ground is sought this share of its radius above its base, within these pixels


def may_stand(
    silhouette: Silhouette,
    pushed: Sequence[Silhouette],
    found: Sequence[Silhouette],
    surface: Surface | None,
    low: Mask,
) -> bool:
    """`low` is the part of the picture where a pushed object could meet it."""
    if any(rides(silhouette, other) for other in (*pushed, *found)):
        return True
    if _is_speck(silhouette, pushed) or _is_room(silhouette, pushed):
        return False
    if surface is None:
        return not is_furniture(silhouette, pushed) and bool((silhouette.mask & low).any())
    left, _, right, _ = surface.silhouette.box
    if surface.sure and surface.stands_free and (any(silhouette.truncated) or not left < silhouette.middle < right):
        return False
    is_part = np.count_nonzero(silhouette.mask & surface.silhouette.mask) > SURFACE_SHARE * silhouette.area
    return not (is_part and surface.sure) and is_grounded(silhouette, pushed, found, surface)


def _is_speck(silhouette: Silhouette, pushed: Sequence[Silhouette]) -> bool:
    smallest = min(pushed, key=lambda each: each.area)
    is_low = silhouette.height < LOWEST_HEIGHT * min(smallest.height, 2 * smallest.radius)
    return silhouette.area < SMALLEST_AREA * smallest.area or is_low


def _is_room(silhouette: Silhouette, pushed: Sequence[Silhouette]) -> bool:
    """Whether it is a part of the floor or the wall."""
    (left, _, right, bottom), smallest = silhouette.truncated, min(pushed, key=lambda each: each.area)
    is_flat = silhouette.height < FLOOR_PATCH_ASPECT * silhouette.width
    if (left and right) or (bottom and (is_furniture(silhouette, pushed) or is_flat)):
        return True
    is_further = silhouette.box[3] < smallest.box[3] - STRIP_BEHIND * smallest.height
    if is_strip(silhouette) and is_further and silhouette.height < STRIP_HEIGHT * smallest.height:
        return True
    return any(silhouette.truncated) and any(inside_hull(each, silhouette) > WALL_COVER * each.area for each in pushed)


def is_grounded(
    silhouette: Silhouette, pushed: Sequence[Silhouette], found: Sequence[Silhouette], surface: Surface
) -> bool:
    """Whether the surface, or an object that hides it, is right under its lowest part."""
    first, bottom = pushed[0], silhouette.box[3]
    if silhouette.truncated[3] or (not surface.sure and bottom > first.box[3] - LEVEL_UNSURE * first.height):
        return True
    in_front = [other.mask for other in (*pushed, *found) if other.box[3] < bottom + IN_FRONT * other.height]
    ground = np.any([surface.silhouette.mask, *in_front], axis=0)
    columns, rows = silhouette.underside[silhouette.underside[:, 1] > bottom - FOOT * silhouette.height].astype(int).T
    depths = np.arange(2, GROUND_DEPTH[0] + round(GROUND_DEPTH[1] * silhouette.radius), 2)[:, None]
    if not ground[(rows + depths).clip(0, len(ground) - 1), columns].mean() > GROUND_SHARE:
        return False
    if bottom > first.box[3] - LEVEL * first.height:
        return True
    # Further back it could be a patch of the backdrop, which has the surface under it but not beside it.
    row = max(0, bottom - TOUCH_GAP - round(SIDE_RISE * min(silhouette.radius, silhouette.height)))
    return all(ground[row, max(0, round(end) - SIDE_REACH) : round(end) + SIDE_REACH].any() for end in silhouette.span)
