"""Makes a video from a push with a backbone: its settings, and the steps from encoding to decoding."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from .backbones import Backbone, as_pixels
from .base import defaults, limits
from .base.types import Signal, Size
from .base.video import Video, check_shape, check_whole
from .controlnet import Checkpoint
from .denoising.denoiser import ControlInput, denoiser
from .denoising.loop import check_finite, denoise
from .denoising.previews import LatentPreview
from .errors import KineMaskError
from .guidance.signals import CONTROL_SIGNALS
from .guidance.time_to_move import Guide, Hold, LevelOverrides, causal_groups, grouped_masks, guided_steps
from .push import Push
from .runtime import Runtime


@dataclass(frozen=True)
class Settings:
    """How to sample. Build it with `settings_for`, which fills in the defaults and checks the rest."""

    size: Size
    frames: int
    steps: int
    guidance: float
    seed: int
    control_weight: float
    negative_prompt: str
    quality: str = "reference"
    levels: LevelOverrides = field(default_factory=LevelOverrides)  # used only with a guide


def settings_for(
    backbone: Backbone,
    controlnet: Checkpoint | None = None,
    *,
    size: Size | None = None,
    frames: int | None = None,
    steps: int | None = None,
    guidance: float | None = None,
    seed: int = 0,
    control_weight: float | None = None,
    negative_prompt: str = "",
    picture_size: Size | None = None,
    quality: str = "reference",
    start_level: float | None = None,
    release_level: float | None = None,
) -> Settings:
    """Refuses what these models cannot do, before any weights load. What is not given follows the models.

    A ControlNet that records the size and frame count of its training sets their defaults. Otherwise a portrait
    `picture_size` gives a portrait video if the backbone makes them.
    """
    spec = backbone.spec
    if control_weight is None:
        control_weight = controlnet.control_weight if controlnet else 0.0
    usual: tuple[int, ...] = (*spec.size_for(picture_size), spec.frames)
    if controlnet:
        controlnet.check(backbone)
        usual = controlnet.clips if controlnet.clips and control_weight else usual
    settings = Settings(
        size=size or (usual[0], usual[1]),
        frames=usual[2] if frames is None else frames,
        steps=spec.steps if steps is None else steps,
        guidance=spec.guidance if guidance is None else guidance,
        seed=seed,
        control_weight=control_weight,
        negative_prompt=negative_prompt.strip() or spec.negative_prompt,
        quality=quality,
        levels=LevelOverrides(start_level, release_level),
    )
    check_whole("A size, a frame count, a step count or a seed", *settings.size, settings.frames, settings.steps, seed)
    spec.check(settings.size, settings.frames)
    check_shape(settings.size, settings.frames)
    _check_range("The step count", settings.steps, 1, limits.STEPS)
    _check_range("Guidance", settings.guidance, 1, 100)
    _check_range("The control weight", control_weight, 0, limits.CONTROL_WEIGHT)
    _check_range("The seed", seed, 0, 2**64 - 1)
    backbone.text.check(negative_prompt, "negative prompt")
    if quality not in defaults.QUALITIES:
        raise KineMaskError(f"The quality is {' or '.join(defaults.QUALITIES)}, not {quality}.")
    return settings


def _check_range(name: str, value: float, low: int, high: int) -> None:
    if not low <= value <= high:
        raise KineMaskError(f"{name} runs from {low} to {high}, not {value}.")


@torch.no_grad()
def generate(
    push: Push,
    prompt: str,
    backbone: Backbone,
    controlnet: Checkpoint | None = None,
    settings: Settings | None = None,
    runtime: Runtime | None = None,
    control: Signal | None = None,
    guide: Guide | None = None,
) -> Video:
    """`control` is a whole control video at the settings' size, in place of the one drawn from the push.

    With a `guide`, the video follows that animation's motion.
    """
    runtime = runtime or Runtime()
    settings = settings or settings_for(backbone, controlnet, picture_size=push.picture.size)
    check_prompt(prompt, backbone)
    if guide:
        guide.check(settings.size, settings.frames)
    push = push.fitted(push.fit_for(settings.size))
    _note_caveats(backbone, controlnet, settings, guide is not None, runtime)
    signal = None
    if controlnet and settings.control_weight:
        controlnet.check(backbone)
        control = CONTROL_SIGNALS[controlnet.encoding](push, settings.frames) if control is None else control
        signal = ControlInput(controlnet, torch.from_numpy(control)[None], settings.control_weight)

    backbone.guardrail.screen_prompt(prompt, runtime)
    generator = torch.Generator().manual_seed(settings.seed)  # on the CPU, so that every device gets the same noise
    picture = as_pixels(np.array(push.picture)[None])
    text = backbone.text.embed([settings.negative_prompt, prompt] if settings.guidance > 1 else [prompt], runtime)
    first_frame = backbone.codec.encode_picture(picture, generator, runtime)
    conditioning, schedule = backbone.conditioning(first_frame, text, settings.frames), backbone.schedule
    solver = schedule.solver(settings.steps, conditioning, generator, signal.checkpoint.scheduler if signal else None)
    noise = schedule.noise(conditioning, generator)
    hold = _hold(guide, backbone, generator, runtime) if guide else None
    held = guided_steps(solver.levels, settings.levels.levels(settings.steps, schedule.flow))
    preview = LatentPreview(picture, conditioning) if backbone.guardrail.allows_previews else None
    with denoiser(backbone, conditioning, signal, settings.guidance, solver.timesteps, runtime) as model:
        latents = denoise(model, solver, noise, hold, held, preview, settings.quality, backbone.dtype, runtime)
    frames = _decode(backbone, latents, settings, runtime).numpy()
    return Video(backbone.guardrail.screen_video(frames, runtime), backbone.spec.fps)


def check_prompt(prompt: str, backbone: Backbone) -> None:
    if backbone.spec.prompt_tokens and not prompt.strip():
        raise KineMaskError("The prompt is empty. Describe what happens after the push.")
    backbone.text.check(prompt)


def _note_caveats(
    backbone: Backbone, controlnet: Checkpoint | None, settings: Settings, guided: bool, runtime: Runtime
) -> None:
    if backbone.spec.caveat:
        runtime.note(backbone.spec.caveat)
    if controlnet and settings.control_weight:
        if not math.isclose(settings.control_weight, controlnet.control_weight):
            runtime.note(f"{controlnet.name} was trained at control weight {controlnet.control_weight:g}.")
        if note := controlnet.shape_note(settings.size, settings.frames):
            runtime.note(note)
    elif not guided:
        cause = "The control weight is 0" if controlnet else "There is no ControlNet"
        runtime.note(f"{cause}, so the arrows do not steer this video.")


def _hold(guide: Guide, backbone: Backbone, generator: torch.Generator, runtime: Runtime) -> Hold:
    clean = backbone.codec.encode(as_pixels(guide.frames), generator, runtime)
    check_finite(clean, "Encoding the guide", backbone.dtype)
    return Hold.of(clean, grouped_masks(guide.masks, causal_groups(len(guide.masks), clean.shape[2])))


def _decode(backbone: Backbone, latents: Tensor, settings: Settings, runtime: Runtime) -> Tensor:
    """(T, H, W, 3) from 0 to 1, on the CPU."""
    pixels = backbone.codec.decode(latents, (settings.frames, settings.size[1], settings.size[0]), runtime)
    check_finite(pixels, "Decoding", backbone.dtype)
    return pixels[0].permute(1, 2, 3, 0).contiguous().float().mul_(0.5).add_(0.5).clamp_(0, 1)
