"""The one denoising loop, and the steps around it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from . import limits
from .arrows import Size
from .backbones import Backbone, Conditioning, Solver, as_pixels
from .controlnet import Checkpoint, Control, predict
from .controlnet.network import width_of
from .controlnet.signals import DRAWERS
from .errors import KineMaskError
from .guided import Guide, Hold, guided_steps, latent_masks
from .push import Push
from .runtime import Runtime
from .velocity import Field
from .video import Video, check_shape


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
) -> Settings:
    """Refuses what these models cannot do, before any weights load. What is not given follows the models.

    With no `size`, a portrait `picture_size` gives a portrait video if the backbone makes them.
    """
    spec = backbone.spec
    if control_weight is None:
        control_weight = controlnet.control_weight if controlnet else 0.0
    settings = Settings(
        size=size or spec.size_for(picture_size),
        frames=spec.frames if frames is None else frames,
        steps=spec.steps if steps is None else steps,
        guidance=spec.guidance if guidance is None else guidance,
        seed=seed,
        control_weight=control_weight,
        negative_prompt=negative_prompt or spec.negative_prompt,
    )
    spec.check(settings.size, settings.frames)
    check_shape(settings.size, settings.frames)
    _check_range("The step count", settings.steps, 1, limits.STEPS)
    _check_range("Guidance", settings.guidance, 1, 100)
    _check_range("The control weight", control_weight, 0, 10)
    _check_range("The seed", seed, 0, 2**64 - 1)
    backbone.check_prompt(negative_prompt, "negative prompt")
    if controlnet:
        controlnet.check(backbone)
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
    control: Field | None = None,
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
    _announce(backbone, controlnet, settings, guide is not None, runtime)
    signal = scheduler = None
    if controlnet and settings.control_weight:
        controlnet.check(backbone)
        control = DRAWERS[controlnet.encoding](push, settings.frames) if control is None else control
        signal, scheduler = (controlnet, torch.from_numpy(control)[None]), controlnet.scheduler

    backbone.screen_prompt(prompt, runtime)
    generator = torch.Generator().manual_seed(settings.seed)  # on the CPU: one seed, one noise, on any device
    picture = as_pixels(np.array(push.picture)[None])
    prompts = [settings.negative_prompt, prompt] if settings.guidance > 1 else [prompt]
    conditioning = backbone.condition(picture, prompts, settings.frames, generator, runtime)
    solver = backbone.solver(settings.steps, conditioning, generator, scheduler)
    noise = backbone.noise(conditioning, generator)
    hold = _hold(guide, backbone, solver, noise, generator, runtime) if guide else None
    steering = _bring_models(backbone, conditioning, signal, settings.control_weight, runtime)
    model = partial(_predict, backbone, conditioning, steering, settings.guidance, runtime)
    preview = partial(_preview, picture, conditioning) if backbone.previews else None
    latents = _denoise(model, solver, noise, hold, preview, backbone.dtype, runtime)
    return Video(backbone.screen_video(_decode(backbone, latents, runtime).numpy(), runtime), backbone.spec.fps)


def check_prompt(prompt: str, backbone: Backbone) -> None:
    if backbone.spec.prompt_tokens and not prompt.strip():
        raise KineMaskError("The prompt is empty. Describe what happens after the push.")
    backbone.check_prompt(prompt)


def _announce(
    backbone: Backbone, controlnet: Checkpoint | None, settings: Settings, guided: bool, runtime: Runtime
) -> None:
    if backbone.caveat:
        runtime.note(backbone.caveat)
    if controlnet and settings.control_weight:
        if not math.isclose(settings.control_weight, controlnet.control_weight):
            runtime.note(f"{controlnet.name} was trained at control weight {controlnet.control_weight:g}.")
        if controlnet.clips and controlnet.clips != (*settings.size, settings.frames):
            shape = "{}x{} with {} frames".format(*controlnet.clips)
            runtime.note(f"{controlnet.name} was trained at {shape}. Set those to match its training.")
    elif not guided:
        cause = "The control weight is 0" if controlnet else "There is no ControlNet"
        runtime.note(f"{cause}, so the arrows do not steer this video.")


def _hold(
    guide: Guide, backbone: Backbone, solver: Solver, noise: Tensor, generator: torch.Generator, runtime: Runtime
) -> Hold:
    steps = guided_steps(solver.levels, *backbone.spec.guided_levels)
    if not steps:
        runtime.note(
            f"A schedule of {len(solver.timesteps)} step(s) leaves no guided step, so nothing holds the objects to "
            "the guide's motion. Use more steps."
        )
    encode = partial(backbone.encode, as_pixels(guide.frames), generator, runtime)
    clean = _through_vae("Encoding the guide", encode, backbone, runtime)
    return Hold(solver, steps, clean, latent_masks(guide.masks, clean), noise)


def _denoise(
    model: Callable[[Tensor, Tensor], Tensor],
    solver: Solver,
    noise: Tensor,
    hold: Hold | None,
    preview: Callable[[Tensor], Image.Image] | None,
    dtype: torch.dtype,
    runtime: Runtime,
) -> Tensor:
    first, latents = (hold.steps.start, hold.start()) if hold else (0, noise)
    steps = range(first, len(solver.timesteps))
    runtime.report("Sampling", 0, len(steps))
    for done, index in enumerate(steps, 1):
        latents, clean = solver.step(model(latents, solver.timesteps[index]), index, latents)
        _check_finite(latents, f"Step {done}", dtype)
        if hold:
            latents = hold.after(index, latents)
        runtime.report("Sampling", done, len(steps), partial(preview, clean) if preview else None)
    return latents


def _predict(
    backbone: Backbone,
    conditioning: Conditioning,
    control: Control | None,
    guidance: float,
    runtime: Runtime,
    latents: Tensor,
    t: Tensor,
) -> Tensor:
    """With classifier-free guidance, if there is a negative prompt's row."""
    noisy = latents.to(backbone.dtype).expand(len(conditioning.text), -1, -1, -1, -1)
    prediction = predict(backbone, backbone.transformer.module(runtime), noisy, t, conditioning, control).float()
    if len(prediction) == 1:
        return prediction
    negative, positive = prediction.chunk(2)
    return negative + guidance * (positive - negative)


def _bring_models(
    backbone: Backbone,
    conditioning: Conditioning,
    signal: tuple[Checkpoint, Tensor] | None,
    weight: float,
    runtime: Runtime,
) -> Control | None:
    tokens = len(conditioning.text) * conditioning.picture[0, 0].numel() // 4
    work_bytes = 32 * tokens * width_of(backbone.config) * backbone.dtype.itemsize  # an estimate, residuals included
    if not signal:
        runtime.bring(backbone.transformer, work_bytes=work_bytes)
        return None
    checkpoint, video = signal
    weights = checkpoint.weights(backbone.dtype)
    runtime.bring(backbone.transformer, weights, work_bytes=work_bytes)
    network = weights.module(runtime)
    return Control(network, network.encoder(video.to(runtime.device, backbone.dtype)), weight)


def _decode(backbone: Backbone, latents: Tensor, runtime: Runtime) -> Tensor:
    """(T, H, W, 3) from 0 to 1, on the CPU."""
    pixels = _through_vae("Decoding", partial(backbone.decode, latents, runtime), backbone, runtime)
    return pixels[0].permute(1, 2, 3, 0).contiguous().to("cpu", torch.float32).mul_(0.5).add_(0.5).clamp_(0, 1)


def _through_vae(stage: str, work: Callable[[], Tensor], backbone: Backbone, runtime: Runtime) -> Tensor:
    runtime.report(stage, 0, 1)
    try:
        result = work()
    except torch.OutOfMemoryError:
        result = None  # retried outside this block, whose traceback still holds the failed attempt's tensors
    if result is None:
        runtime.note(f"{stage} ran out of memory, and is tried again in tiles.")
        vae = backbone.vae.module(runtime)
        vae.enable_tiling()
        try:
            result = work()
        finally:
            vae.disable_tiling()
    _check_finite(result, stage, backbone.dtype)
    runtime.report(stage, 1, 1)
    return result


def _check_finite(tensor: Tensor, where: str, dtype: torch.dtype) -> None:
    if not tensor.isfinite().all():
        precision = str(dtype).removeprefix("torch.")
        advice = {"float16": "Set the precision to bfloat16 or float32.", "bfloat16": "Set the precision to float32."}
        fallback = "The precision is already the highest, so the weights are probably damaged."
        raise KineMaskError(f"{where} gave NaN or infinite values in {precision}. {advice.get(precision, fallback)}")


def _preview(picture: Tensor, conditioning: Conditioning, clean: Tensor) -> Image.Image:
    """The last frame, without the VAE: the picture and its own latent give a linear map from latents to colours."""
    height, width = clean.shape[3:]

    def rows(frame: Tensor) -> Tensor:
        return torch.nn.functional.pad(frame.flatten(1).T.to("cpu", torch.float32), (0, 1), value=1.0)

    known = rows(conditioning.picture[0, :, 0])
    colours = torch.nn.functional.adaptive_avg_pool2d(picture[0, :, 0], (height, width)).flatten(1).T
    ridge = 1e-3 * len(known) * torch.eye(known.shape[1])
    rgb = rows(clean[0, :, -1]) @ torch.linalg.solve(known.T @ known + ridge, known.T @ colours)
    small = Image.fromarray(((rgb.view(height, width, 3) + 1) * 127.5).clamp(0, 255).byte().numpy())
    return small.resize((width * 4, height * 4), Image.Resampling.BICUBIC)
