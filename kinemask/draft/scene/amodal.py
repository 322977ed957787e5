"""Completes outlines: of an object or a surface that a nearer object hides, and of a cup around its content."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares

from ...base.types import Array, Mask
from .cues import Looks
from .geometry import crop, dilate, polygon_mask
from .records import Surface
from .silhouettes import TOUCH_GAP, Silhouette
from .supports import Supports, contact

LEAST_ARC = 0.15  # of a circle must be seen for a hidden ball to be known by it
ARC_ERROR = 0.8, 0.06  # how far that arc may stray: pixels, plus a share of the radius
FIT_TOLERANCE = 1e-3  # relative: a closer fit would change no pixel
BALL_SIZES = 2.0  # its radius is within this factor of that of a ball that is seen whole
IN_DISC, DISC_ACCOUNTED = 0.82, 0.85  # the least shares: of its mask in the disc, and of the disc in some object's mask
HIDDEN_BASE = 0.5  # of a base's columns must meet nearer objects for it to count as hidden
SMALLEST_CONTENT = 0.02  # of an object's area: a smaller hole is left as it is
BACKDROP_SHARE = 0.1  # of an object's surroundings: if more have a hole's colour, the backdrop shows through the hole
PEER_WIDTH = 1.6  # an object of the same colour that is no more than this many times as wide is taken to be its like


def discs(objects: Sequence[Silhouette]) -> dict[Silhouette, Silhouette]:
    """The whole outline of each ball. One that is seen whole is the evidence for those that are partly hidden."""
    whole = {each: each for each in objects if each.is_round}
    if not whole:
        return {}
    radii, covered = np.array([each.width / 2 for each in whole]), np.any([each.mask for each in objects], axis=0)
    return whole | {each: disc for each in objects if each not in whole and (disc := _disc(each, covered, radii))}


def _disc(it: Silhouette, covered: Mask, radii: Array) -> Silhouette | None:
    size = max(it.width, it.height) / 2
    box = it.around(size + TOUCH_GAP)
    mask, covered = crop(it.mask, box), crop(covered, box)
    # Its own outline is free of other objects, or bulges towards them. Where they hide it, it is hollow.
    hollow = dilate(polygon_mask(it.hull - box[:2], mask.shape) & ~dilate(mask, 1), TOUCH_GAP)
    hidden = dilate(covered & ~mask, TOUCH_GAP) & hollow
    rim = np.argwhere(mask & ~ndimage.binary_erosion(mask, border_value=1) & ~hidden)
    if len(rim) < LEAST_ARC * 2 * np.pi * size or np.abs(np.log(radii / size)).min() > np.log(BALL_SIZES):
        return None
    start = np.array([it.box[1] - box[1] + size, (it.box[0] + it.box[2]) / 2 - box[0], size])

    def errors(circle: Array) -> Array:
        return np.asarray(np.linalg.norm(rim - circle[:2], axis=1) - circle[2])

    fit = least_squares(errors, start.astype(float), loss="cauchy", xtol=FIT_TOLERANCE, ftol=FIT_TOLERANCE)
    (rows, columns), (row, column, radius) = np.indices(mask.shape), fit.x
    disc = np.asarray(np.hypot(rows - row, columns - column) < radius + 0.5)
    fits = np.percentile(np.abs(fit.fun), 65) < ARC_ERROR[0] + ARC_ERROR[1] * radius and radius < BALL_SIZES * size
    if not fits or disc[mask].mean() < IN_DISC or dilate(covered, 2)[disc].mean() < DISC_ACCOUNTED:
        return None
    outline = np.zeros_like(it.mask)
    crop(outline, box)[:] = disc
    return ball if (ball := Silhouette(outline)).is_round else None


def whole_outlines(objects: Sequence[Silhouette], supports: Supports, looks: Looks) -> list[Silhouette]:
    covers = {it: [each for each in objects if each.box[3] > it.box[3] and it.touches(each)] for it in objects}
    hidden = {it for it in objects if it not in supports and _base_is_hidden(it, covers[it])}
    whole, balls = [each for each in objects if each not in hidden], discs(objects)
    return [balls.get(it) or (_extended(it, covers[it], whole, looks) if it in hidden else it) for it in objects]


def with_holes_filled(it: Silhouette, objects: Sequence[Silhouette], looks: Looks) -> Silhouette:
    """A hole whose colour is rare around the object shows its content, such as coffee, and not the backdrop."""
    part, filled = crop(it.mask, it.box), it
    holes, _ = ndimage.label(ndimage.binary_fill_holes(part) & ~part)
    for number in np.flatnonzero(np.bincount(holes.ravel())[1:] > SMALLEST_CONTENT * it.area) + 1:
        hole = np.zeros_like(it.mask)
        crop(hole, it.box)[:] = holes == number
        is_free, both = not any(each.mask[hole].any() for each in objects), Silhouette(filled.mask | hole)
        if is_free and looks.blend(both, colour=looks.colour(Silhouette(hole))) < BACKDROP_SHARE:
            filled = both
    return filled


def to_the_border(surface: Surface | None, objects: Sequence[Silhouette]) -> Surface | None:
    """It goes on behind an object that leaves the picture sideways, or it would seem to end along that object."""
    if surface is None or surface.given:
        return surface
    top, mask = surface.silhouette, surface.silhouette.mask.copy()
    for each in objects:
        if (each.truncated[0] and top.truncated[0]) or (each.truncated[2] and top.truncated[2]):
            mask[top.box[1] : top.box[3]] |= each.mask[top.box[1] : top.box[3]]
    return replace(surface, silhouette=Silhouette(mask))


def _base_is_hidden(it: Silhouette, covers: Sequence[Silhouette]) -> bool:
    return sum(len(contact(it, each)) for each in covers) > HIDDEN_BASE * len(it.base)


def _extended(it: Silhouette, covers: Sequence[Silhouette], whole: Sequence[Silhouette], looks: Looks) -> Silhouette:
    """It is taken to be as tall as its likes, though it must stand behind what hides it."""
    peers = [each for each in whole if 1 / PEER_WIDTH < each.width / it.width < PEER_WIDTH]
    heights = [each.height for each in peers if looks.difference(it, each) < 1]
    if not heights:
        return it
    bottom = min(it.box[1] + round(float(np.median(heights))), max(each.box[3] for each in covers) - TOUCH_GAP)
    mask = it.mask.copy()
    mask[it.box[3] - 1 : bottom, round(it.span[0]) : round(it.span[1])] = True
    return Silhouette(mask)
