"""Draft: a rigid-body simulation of cut-outs. It needs no GPU and no trained checkpoint."""

from .. import catalog
from ..arrows import Size
from ..guided import Guide
from ..push import Push
from ..runtime import Runtime
from ..selection import Segmenter
from ..tuning import Tuning
from ..video import Video, draft_size
from .compositing import composite
from .controls import control_video
from .exports import Tracks, moving_masks, tracks, velocity_masks
from .preview import preview
from .simulation import Simulation, simulate
from .staging import Stage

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
    segmenter: Segmenter,
    size: Size | None = None,
    frames: int = catalog.DRAFT_FRAMES,
    runtime: Runtime | None = None,
    tuning: Tuning | None = None,
) -> Video:
    size = draft_size(push.picture.size, size, frames)
    return render(Stage(simulate(push, segmenter, tuning, runtime), size, frames, FPS), runtime)


def render(stage: Stage, runtime: Runtime | None = None) -> Video:
    return Video(composite(stage, runtime or Runtime()), stage.fps)


def guide(stage: Stage, runtime: Runtime | None = None) -> Guide:
    """For guided sampling, from a stage at the backbone's size, frame count and frame rate."""
    return Guide(composite(stage, runtime or Runtime()), moving_masks(stage))
