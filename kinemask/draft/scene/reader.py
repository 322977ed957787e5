"""Reads a Scene from a picture. What the user gave is used as it is, and SAM2 is asked only about the rest."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...base.types import Array, Mask, Size
from ...errors import KineMaskError
from ...physics.tuning import Tuning
from ...picture import Fit, bounds, is_panorama
from ...push import Push
from ...runtime import Runtime
from ...selection import Segmenter, View
from .bodies import block_for, intersect, object_for, separated
from .edges import find_edges
from .records import Scene, SceneObject, Surface
from .relations import is_furniture
from .search import Search
from .silhouettes import Silhouette
from .surface import find_surface
from .viewpoint import SCENE_SIDE, camera_for, guess_pitch

PANORAMA_ZOOM = 8  # a panorama is read at up to this many times the usual length
MOSTLY_NEW = 0.5  # the share of a given mask that must lie outside the earlier ones, or it repeats one of them
FULL_WIDTH = 0.9  # of the picture's top row: a surface that covers this much of it may be the wall


class SceneReader:
    """Its Scene gains objects as regions of the picture are explored."""

    def __init__(self, push: Push, segmenter: Segmenter | None, tuning: Tuning, runtime: Runtime) -> None:
        tuning.check(push.picture.size)
        self._photo, self._segmenter, self._tuning, self._runtime = push.picture, segmenter, tuning, runtime
        fit = _scene_fit(push.picture.size)
        self._given, surface = _given_objects(tuning, push, fit), _given_surface(tuning, push, fit)
        small = push.fitted(fit)
        self._picture, self._pushed = small.picture, [Silhouette(mask) for mask in small.masks]
        self._colours = np.asarray(small.picture, float)
        self._surface = surface or find_surface(self._pushed[0], self._view)
        self._search = Search(self._view, self._colours, self._pushed, self._surface) if self._given is None else None

    @cached_property
    def _view(self) -> View:
        if self._segmenter is None:
            raise KineMaskError("A draft needs a Segmenter, unless its Tuning gives both the objects and the surface.")
        return self._segmenter.view(self._photo, self._runtime)

    @property
    def searches(self) -> bool:
        return self._search is not None

    def explore(self, region: Mask) -> bool:
        """Looks for objects in a region of the Scene's picture, and says whether the Scene changed."""
        return self._search is not None and self._search.explore(region, self._runtime)

    def scene(self) -> Scene:
        movable, furniture = self._silhouettes()
        tuning, surface = self._tuning, self._surface
        pitch = tuning.camera_angle or guess_pitch(movable, surface.silhouette if surface else None)
        camera = camera_for(self._picture.size, pitch, movable)
        objects = _weighted(separated([object_for(each, camera, self._colours) for each in movable]), tuning.masses)
        # Furniture counts as standing on the surface, or the floor would seem to end where furniture hides it.
        footprints = [*(item.footprint(camera) for item in objects), *(each.hull for each in furniture)]
        edges = find_edges(surface, footprints, camera, self._colours)
        obstacles = _clear_of(objects, [*edges.walls, *(block_for(each, camera) for each in furniture)])
        return Scene(
            self._picture, camera, objects, furniture, surface, edges, obstacles, tuning.friction, tuning.bounce
        )

    def _silhouettes(self) -> tuple[list[Silhouette], list[Silhouette]]:
        """Of the objects that can move, and of the furniture."""
        if self._search is None:
            return [*self._pushed, *(self._given or [])], []
        found = self._search.found
        furniture = [each for each in found if is_furniture(each, self._pushed)]
        return [*self._search.pushed, *(each for each in found if each not in furniture)], furniture


def _scene_fit(source: Size) -> Fit:
    """The whole picture at one size, so that every size of video shows the same motion."""
    scale = SCENE_SIDE / max(source)
    if is_panorama(source):  # it gets the height of a 3:2 picture, or its objects would be a few pixels across
        scale = min(SCENE_SIDE / 1.5 / min(source), PANORAMA_ZOOM * scale)
    width, height = (max(8, round(side * scale)) for side in source)
    return Fit.keeping((0, 0, *source), source, (width, height))


def _given_objects(tuning: Tuning, push: Push, fit: Fit) -> list[Silhouette] | None:
    """The user's masks, without those that repeat a pushed object or each other."""
    if tuning.objects is None:
        return None
    objects, taken = [], fit.mask(np.asarray(push.masks.any(axis=0)))
    for mask in map(fit.mask, tuning.objects):
        if np.count_nonzero(mask & ~taken) > MOSTLY_NEW * np.count_nonzero(mask):
            objects.append(Silhouette(mask & ~taken))
            taken = taken | mask
    return objects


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
    return tuple(each for each in obstacles if not any(intersect(each, item.points + item.centre) for item in objects))
