"""Joins a draft to the sampler: as the guide of guided sampling, or as a ControlNet's velocity mask in every frame."""

from dataclasses import dataclass

import numpy as np

from . import draft
from .backbones import Backbone
from .controlnet import Checkpoint
from .controlnet.signals import DRAWERS
from .errors import KineMaskError
from .push import Push
from .runtime import Runtime
from .sampling import Settings, generate
from .video import Video


@dataclass(frozen=True, eq=False)
class Steering:
    """At least one of the three."""

    given: Push | None = None
    guide: draft.Simulation | None = None
    dense: draft.Simulation | None = None

    @property
    def push(self) -> Push:
        first, *others = filter(None, (self.given, *(each.push for each in (self.dense, self.guide) if each)))
        for other in others:
            if other is not first and not (first.picture == other.picture and np.array_equal(first.masks, other.masks)):
                raise KineMaskError("The guide and the velocity mask need the same picture and the same masks.")
        return first


def check_dense(controlnet: Checkpoint | None) -> None:
    if controlnet is None or controlnet.encoding != "velocity-mask":
        raise KineMaskError(
            "A dense velocity mask needs a ControlNet that was trained on velocity masks, such as the stage 1 of "
            "`kinemask train`. Without one, let the draft guide the video instead."
        )


def check_steering(steering: Steering, controlnet: Checkpoint | None, settings: Settings) -> None:
    """Raises whatever the push would make sampling raise, so that nobody pays for a prompt first."""
    push = steering.push.fitted(steering.push.fit_for(settings.size))
    if steering.dense:
        check_dense(controlnet)
    elif controlnet and settings.control_weight:
        DRAWERS[controlnet.encoding](push, 2)


def generate_steered(
    steering: Steering,
    prompt: str,
    backbone: Backbone,
    controlnet: Checkpoint | None,
    settings: Settings,
    runtime: Runtime | None = None,
) -> Video:
    """The draft is staged again at the backbone's size, frame count and frame rate."""
    push, shape = steering.push, (settings.size, settings.frames, backbone.spec.fps, (runtime or Runtime()).check)
    control = guide = None
    if steering.dense:
        check_dense(controlnet)
        control = draft.velocity_masks(draft.Stage(steering.dense, *shape))
    if steering.guide:
        guide = draft.guide(draft.Stage(steering.guide, *shape), runtime)
    return generate(push, prompt, backbone, controlnet, settings, runtime, control, guide)
