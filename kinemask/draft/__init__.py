"""Draft: a rigid-body simulation of cut-outs. It needs no GPU and no trained checkpoint."""

from .. import catalog
from ..arrows import Size
from ..push import Push
from ..runtime import Runtime
from ..selection import Segmenter
from ..video import Video, draft_size
from .compositing import composite
from .motion import move
from .obstacles import find_obstacles
from .things import Thing

__all__ = ["draft"]

FPS = 16


def draft(
    push: Push,
    segmenter: Segmenter,
    size: Size | None = None,
    frames: int = catalog.DRAFT_FRAMES,
    runtime: Runtime | None = None,
) -> Video:
    runtime = runtime or Runtime()
    fit = push.fit_for(draft_size(push.picture.size, size, frames))
    view = segmenter.view(push.picture, runtime)
    push = push.fitted(fit)
    pushed = [Thing(mask, velocity) for mask, velocity in zip(push.masks, push.velocities, strict=True)]
    things = pushed + find_obstacles(push.picture, pushed, view, fit, runtime)
    return Video(composite(push.picture, things, move(things, frames), runtime), FPS)
