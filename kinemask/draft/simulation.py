"""From a push to a Scene and its Motion."""

from dataclasses import dataclass

import numpy as np

from ..base.types import Mask
from ..physics.tuning import Tuning
from ..push import Push
from ..runtime import Runtime
from ..selection import Segmenter
from .motion import Motion, move
from .scene import Scene, SceneReader
from .scene.geometry import convex_hull, dilate, polygon_contains, polygon_mask, transform_points
from .scene.projection import screen_transforms

SEARCH_ROUNDS = 24  # each simulates, then searches where the objects went, so this is the longest chain that is found
SEARCH_MARGIN = 20  # pixels: an object this near a path must be known, or inpainting would copy its colours
PATH_PARTS = 4  # a path is covered by this many convex hulls, so that a bend does not sweep up its whole inside


@dataclass(frozen=True, eq=False)
class Simulation:
    push: Push  # as it was given, at the picture's full size
    scene: Scene
    motion: Motion


def simulate(
    push: Push, segmenter: Segmenter | None, tuning: Tuning | None = None, runtime: Runtime | None = None
) -> Simulation:
    """SAM2 is not used if `tuning` gives both the objects and the surface."""
    tuning, runtime = tuning or Tuning(), runtime or Runtime()
    reader = SceneReader(push, segmenter, tuning, runtime)
    scene = reader.scene()
    motion = move(scene, push.velocities)
    for _ in range(SEARCH_ROUNDS if reader.searches else 0):
        if not reader.explore(_swept(scene, motion)):
            break
        scene = reader.scene()
        motion = move(scene, push.velocities)
    # This is a note and not an error, because a softer push of the same sweep reaches fewer objects.
    if len(tuning.masses) > (count := len(scene.objects)):
        runtime.note(f"There are {len(tuning.masses)} masses but {count} object(s) in reach, so the rest are unused.")
    return Simulation(push, scene, motion)


def _swept(scene: Scene, motion: Motion) -> Mask:
    """Every pixel that an object passes over while it is on the surface, and a margin."""
    transforms, table = screen_transforms(scene, motion.positions, motion.rotations), scene.edges.table
    region = np.zeros(scene.picture.size[::-1], bool)
    for index, item in enumerate(scene.objects):
        moving = motion.started[:, index]
        if table is not None:
            moving = moving & polygon_contains(table, motion.positions[:, index, :2])
        if moving.any():
            outlines = transform_points(transforms[moving, index], item.silhouette.hull)
            for part in np.array_split(outlines, min(PATH_PARTS, len(outlines))):
                region |= polygon_mask(convex_hull(part[:: 1 + len(part) // 6].reshape(-1, 2)), region.shape)
    return dilate(region, SEARCH_MARGIN)
