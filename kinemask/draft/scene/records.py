"""The Scene: all that a draft knows about a picture. Simulation and rendering read nothing else.

Masks and other pixels are at the size of the Scene's own picture. The world is in metres, as in `physics`.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from PIL import Image

from ...base.types import Array, Mask
from ...physics.camera import Camera
from ...physics.simulator import Body
from .geometry import convex_hull, polygon_mask
from .silhouettes import Silhouette

Form = Literal["standing", "lying", "ball"]


@dataclass(frozen=True, eq=False)
class SceneObject:
    """An object that can move: what the picture shows of it, and its body at rest."""

    silhouette: Silhouette
    form: Form
    body: Body
    supports: tuple[int, ...] = ()  # the numbers of the objects that it rests on, if it is off the surface
    disc: Silhouette | None = None  # the whole outline of a ball that is partly hidden

    @property
    def centre(self) -> Array:
        return np.array([*self.body.position, self.body.elevation + self.body.half_size[2]])

    @cached_property
    def points(self) -> Array:
        """Its corners, relative to its centre. They are no deeper than it looks, though its body may be."""
        points = np.vstack(self.body.pieces)
        reach = self.body.half_size[1] if self.form == "standing" else np.inf
        return np.asarray(points.clip((-np.inf, -reach, -np.inf), (np.inf, reach, np.inf)))

    @cached_property
    def extent(self) -> tuple[Array, Array]:
        """The lowest and highest corners of the box around its body, in the world."""
        corners = np.vstack(self.body.pieces) + self.centre
        return corners.min(axis=0), corners.max(axis=0)

    def footprint(self, camera: Camera) -> Array:
        """The outline of its base, in pixels."""
        lowest = self.points[self.points[:, 2] < 1e-6 - self.body.half_size[2]]
        return convex_hull(camera.project(self.centre + lowest))


@dataclass(frozen=True, eq=False)
class Plane:
    """A surface as the user's depth shows it. Heights are shares of the camera's height above it."""

    heights: Array  # (H, W): of what each pixel shows, or NaN
    tolerance: float  # a smaller height is noise
    level: Mask  # where the picture shows the plane itself
    pitch: float  # the camera's, in degrees
    focal: float  # pixels

    def levels(self, pixels: Any, *percentiles: float) -> Array | None:
        """These percentiles of the heights at an index into the picture, in tolerances. None if few are known."""
        heights = self.heights[pixels].ravel()
        known = heights[~np.isnan(heights)]
        return np.percentile(known, percentiles) / self.tolerance if 4 * len(known) > len(heights) else None


@dataclass(frozen=True, eq=False)
class Surface:
    """What the objects stand on, as the picture shows it."""

    silhouette: Silhouette  # with its legs and back, if it is a chair
    sure: bool  # its outline is reliable enough to take edges from
    given: bool = False  # it is from the user's mask or depth, and so it marks the top alone
    plane: Plane | None = None

    @cached_property
    def ground(self) -> Mask:
        """With the places that objects and their shadows hide."""
        return polygon_mask(self.silhouette.hull, self.silhouette.mask.shape)

    @property
    def stands_free(self) -> bool:
        """Whether both of its sides are in the picture, as a stool's are and a floor's are not."""
        return not (self.silhouette.truncated[0] or self.silhouette.truncated[2])


@dataclass(frozen=True, eq=False)
class Edges:
    """Where the surface ends. With none, it is an endless floor."""

    table: Array | None = None  # (K, 2): the corners of its top in the world, if objects can fall off it
    drop: float = 0.0  # metres from there to the floor
    walls: tuple[Array, ...] = ()  # each as (K, 3) corners
    lines: list[tuple[Array, bool]] = field(default_factory=list)  # each edge's two pixels, and whether it is a wall


@dataclass(frozen=True, eq=False)
class Scene:
    picture: Image.Image
    camera: Camera
    objects: list[SceneObject]  # the pushed ones first, in the order of their arrows
    furniture: list[Silhouette]  # objects that never move
    surface: Surface | None
    edges: Edges
    obstacles: tuple[Array, ...]  # the walls and furniture that objects collide with, each as (K, 3) corners
    friction: float
    bounce: float
