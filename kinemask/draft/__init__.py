"""Draft: a rigid-body simulation of cut-outs. It needs no GPU and no trained checkpoint.

`scene` reads a picture into a Scene, `motion` simulates that into a Motion, and `render` draws both.
"""

from ..base import defaults
from ..base.types import Size
from ..base.video import Video, draft_size
from ..guidance.time_to_move import Guide
from ..physics.tuning import Tuning
from ..push import Push
from ..runtime import Runtime
from ..selection import Segmenter
from .render.compositing import composite
from .render.controls import control_video
from .render.exports import Tracks, moving_masks, tracks, velocity_masks
from .render.preview import preview
from .render.staging import Stage
from .simulation import Simulation, simulate

__all__ = [
    "FPS",
    "Simulation",
    "Stage",
    "Tracks",
    "Tuning",
    "control_video",
    "draft",
    "guide",
    "moving_masks",
    "preview",
    "render",
    "simulate",
    "tracks",
    "velocity_masks",
]

FPS = 16


def draft(
    push: Push,
    segmenter: Segmenter | None,
    size: Size | None = None,
    frames: int = defaults.DRAFT_FRAMES,
    runtime: Runtime | None = None,
    tuning: Tuning | None = None,
) -> Video:
    size = draft_size(push.picture.size, size, frames)
    return render(Stage(simulate(push, segmenter, tuning, runtime), size, frames, FPS), runtime)


# This function takes the name of the `render` folder, so import from that with `from .render.x import y`.
def render(stage: Stage, runtime: Runtime | None = None) -> Video:
    return Video(composite(stage, runtime or Runtime()), stage.fps)


def guide(stage: Stage, runtime: Runtime | None = None) -> Guide:
    """For guided sampling, from a stage at the backbone's size, frame count and frame rate."""
    return Guide(composite(stage, runtime or Runtime()), moving_masks(stage))
