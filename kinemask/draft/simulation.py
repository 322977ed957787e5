"""From a push to a Scene and its Motion."""

from dataclasses import dataclass

from ..physics.tuning import Tuning
from ..push import Push
from ..runtime import Runtime
from ..selection import Segmenter
from .motion import Motion, move
from .scene import Scene, read_scene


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
    scene = read_scene(push, segmenter, tuning, runtime)
    if len(tuning.masses) > (count := len(scene.objects)):
        runtime.note(f"There are {len(tuning.masses)} masses but {count} object(s), so the rest are unused.")
    return Simulation(push, scene, move(scene, push))
