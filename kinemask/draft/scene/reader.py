"""Reads a Scene from a picture. What the user gave is used as it is, and SAM2 is asked only about the rest."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import ndimage

from ...base import limits
from ...base.types import Array, Mask, Size
from ...errors import KineMaskError
from ...physics.tuning import Tuning
from ...picture import Fit, bounds, is_panorama
from ...push import Push
from ...runtime import Runtime
from ...selection import Segmenter, View
from .amodal import whole_outlines
from .arrangement import MOSTLY_NEW, Arrangement, arrange
from .bodies import block_for
from .cues import Looks
from .edges import find_edges
from .overlaps import intersect, separated
from .proposals import proposals_among, with_content
from .records import Scene, SceneObject, Surface
from .relief import Relief
from .silhouettes import Silhouette
from .stacks import propped, stacked
from .surface import find_surface
from .viewpoint import FROM_ABOVE, LOWEST_PITCH, SCENE_SIDE, camera_for, guess_pitch

PANORAMA_ZOOM = 8  # a panorama is read at up to this many times the usual length
DAB = 0.005  # of the largest painted patch: a smaller one is a slip of the brush
FULL_WIDTH = 0.9  # of the picture's top row: a surface that covers this much of it may be the wall


def read_scene(push: Push, segmenter: Segmenter | None, tuning: Tuning, runtime: Runtime) -> Scene:
    """It depends on which objects are pushed, and never on how."""
    tuning.check(push.picture.size)
    fit = _scene_fit(push.picture.size)
    given, surface, small = _given_objects(tuning, push, fit), _given_surface(tuning, push, fit), push.fitted(fit)
    relief = None if tuning.points is None else Relief(tuning.points, fit.target)
    looks, masks, regions, proposals = Looks(small.picture, relief), list(small.object_masks), [], []

    @cache
    def view() -> View:
        if segmenter is None:
            raise KineMaskError("A draft needs a Segmenter, unless its Tuning gives both the objects and the surface.")
        return segmenter.view(push.picture, runtime)

    # The user's objects add to those that are found, unless the user has described the whole scene.
    if tuning.objects is None or (len(tuning.objects) and surface is None):
        tails = [(x, y) for x, y in (push.points / push.picture.size).tolist()]
        regions = [*view().regions(tails, runtime.check), *(each for tail in tails for each in view().group_at(tail))]
        certain = [*masks, *(each.mask for each in given)]
        proposals = proposals_among(regions, certain, fit.target)
        others = [*certain, *(each.silhouette.mask for each in proposals)]
        masks = [with_content(mask, regions, others) for mask in masks]

    def surface_under(foot: Silhouette) -> Surface | None:
        if relief and (measured := relief.surface_under(foot, surface.silhouette.mask if surface else None)):
            return measured
        if relief:
            runtime.note("The depth shows no level surface under the pushed object, so the camera is guessed.")
        return surface or find_surface(foot, view(), regions)

    arrangement = arrange([Silhouette(mask) for mask in masks], given, proposals, looks, surface_under)
    return _in_the_world(arrangement, small, looks, tuning)


def _in_the_world(arrangement: Arrangement, push: Push, looks: Looks, tuning: Tuning) -> Scene:
    seen, furniture, surface = arrangement.objects, arrangement.furniture, arrangement.surface
    outlines = whole_outlines(seen, arrangement.supports, looks)
    supports = [tuple(map(seen.index, arrangement.supports.get(each, ()))) for each in seen]
    plane = surface.plane if surface else None
    pitch = tuning.camera_angle or (plane and float(np.clip(plane.pitch, LOWEST_PITCH, 90)))
    pitch = pitch or guess_pitch(outlines, bool(supports[0]), surface.silhouette if surface else None)
    supports = supports if pitch < FROM_ABOVE else [()] * len(seen)
    camera = camera_for(push.picture.size, pitch, outlines, plane.focal if plane else None)
    bodies = separated(stacked(outlines, supports, camera, looks.colours), pitch >= FROM_ABOVE)
    bodies = propped(_weighted(bodies, tuning.masses), len(push.object_masks))
    objects = [
        replace(item, silhouette=own, disc=whole if item.form == "ball" and whole is not own else None)
        for item, own, whole in zip(bodies, seen, outlines, strict=True)
    ]
    grounded = [item for item in objects if not item.body.elevation]
    grounded.sort(key=lambda item: abs(item.centre[1] - objects[0].centre[1]))
    # Furniture counts as standing on the surface, or the floor would seem to end where furniture hides it.
    footprints = [*(item.footprint(camera) for item in grounded), *(each.hull for each in furniture)]
    edges = find_edges(surface, footprints, camera, looks.colours)
    obstacles = _clear_of(objects, [*edges.walls, *(block_for(each, camera) for each in furniture)])
    return Scene(push.picture, camera, objects, furniture, surface, edges, obstacles, tuning.friction, tuning.bounce)


def _scene_fit(source: Size) -> Fit:
    """The whole picture at one size, so that every size of video shows the same motion."""
    scale = SCENE_SIDE / max(source)
    if is_panorama(source):  # it gets the height of a 3:2 picture, or its objects would be a few pixels across
        scale = min(SCENE_SIDE / 1.5 / min(source), PANORAMA_ZOOM * scale)
    width, height = (max(8, round(side * scale)) for side in source)
    return Fit.keeping((0, 0, *source), source, (width, height))


def _given_objects(tuning: Tuning, push: Push, fit: Fit) -> list[Silhouette]:
    """The user's masks, without those that repeat a pushed object or each other."""
    if tuning.objects is None:
        return []
    objects, taken = [], fit.mask(np.asarray(push.masks.any(axis=0)))
    masks = [fit.mask(mask) for mask in tuning.objects]
    for mask in _patches(masks[0]) if len(masks) == 1 else masks:
        if np.count_nonzero(mask & ~taken) > MOSTLY_NEW * np.count_nonzero(mask):
            objects.append(Silhouette(mask & ~taken))
            taken = taken | mask
    return objects


def _patches(layer: Mask) -> list[Mask]:
    """A painter puts several objects on one layer. They are taken from left to right, and stray dabs are dropped."""
    labels, _ = ndimage.label(layer, np.ones((3, 3)))
    areas = np.bincount(labels.ravel())[1:]
    largest = [int(index) + 1 for index in np.argsort(-areas)[: limits.OBJECTS] if areas[index] > DAB * areas.max()]
    return sorted((labels == number for number in largest), key=bounds)


def _given_surface(tuning: Tuning, push: Push, fit: Fit) -> Surface | None:
    if tuning.surface is None or not (top := fit.mask(tuning.surface)).any():
        return None
    pushed = fit.mask(push.masks[0])
    if pushed.any() and top[0].mean() > FULL_WIDTH and not top[bounds(pushed)[3] - 1 :].any():
        raise KineMaskError("The surface's mask looks inverted: the pushed object does not stand on it. Invert it.")
    return Surface(Silhouette(top), sure=True, given=True)


def _weighted(objects: list[SceneObject], factors: Sequence[float]) -> list[SceneObject]:
    scaled = [
        replace(item, body=replace(item.body, mass=(item.body.mass or 0) * factor))
        for item, factor in zip(objects, factors, strict=False)
    ]
    return scaled + objects[len(scaled) :]


def _clear_of(objects: Sequence[SceneObject], obstacles: Sequence[Array]) -> tuple[Array, ...]:
    """Drops any obstacle that an object starts inside, since the simulator would throw that object out."""
    bodies = [np.vstack(item.body.pieces) + item.centre for item in objects]
    return tuple(each for each in obstacles if not any(intersect(each, points) for points in bodies))
