"""Joins a draft to the sampler: as the guide of guided sampling, or as a ControlNet's velocity mask in every frame."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from . import draft
from .backbones import Backbone
from .base.video import Video
from .controlnet import Checkpoint
from .errors import KineMaskError
from .guidance.signals import CONTROL_SIGNALS
from .push import Push
from .runtime import Runtime
from .sampling import Settings, check_prompt, generate, settings_for


@dataclass(frozen=True, eq=False)
class Steering:
    """What steers a video. At least one of the three is needed."""

    given: Push | None = None  # for a ControlNet's velocity mask in the first frame
    guide: draft.Simulation | None = None  # for guided sampling
    dense: draft.Simulation | None = None  # for a ControlNet's velocity mask in every frame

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


class Generation:
    """One request for a video, from the Sampler or the command line.

    Each step refuses what it can, so a caller can order them from the cheapest to the one that costs money.
    """

    def __init__(self, backbone: Backbone, controlnet: Checkpoint | None, options: Mapping[str, Any]) -> None:
        """`options` are the keywords of `settings_for`. They are checked now, before any picture is known."""
        self.backbone, self.controlnet = backbone, controlnet
        self._settings_for = partial(settings_for, backbone, controlnet, **options)
        self._settings_for()

    @property
    def reads_prompt(self) -> bool:
        return bool(self.backbone.spec.prompt_tokens)

    def check_prompt(self, prompt: str) -> None:
        check_prompt(prompt, self.backbone)

    def settings(self, steering: Steering) -> Settings:
        """Also raises whatever this push would make sampling raise."""
        push = steering.push
        settings = self._settings_for(picture_size=push.picture.size)
        fitted = push.fitted(push.fit_for(settings.size))
        if steering.dense:
            check_dense(self.controlnet)
            push.check_undelayed()
        elif self.controlnet and settings.control_weight:
            # Drawing two frames of the signal raises any refusal now, before a model loads.
            CONTROL_SIGNALS[self.controlnet.encoding](fitted, 2)
        return settings

    def run(self, steering: Steering, prompt: str, settings: Settings, runtime: Runtime) -> Video:
        return generate_steered(steering, prompt, self.backbone, self.controlnet, settings, runtime)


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
