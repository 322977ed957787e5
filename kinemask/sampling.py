"""The one denoising loop, and the steps around it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from . import catalog, limits
from .arrows import Size
from .backbones import Backbone, Conditioning, Solver, as_pixels
from .backbones.tiling import through_vae
from .controlnet import Checkpoint, Control, predict
from .controlnet.network import width_of
from .controlnet.signals import DRAWERS
from .errors import KineMaskError
from .forecast import Forecast, Model, called_steps
from .guided import Choice, Guide, Hold, causal_groups, grouped_masks, guided_steps
from .previewer import Previewer
from .push import Push
from .runtime import Runtime, is_out_of_memory
from .velocity import Field
from .video import Video, check_shape, check_whole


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
    levels: Choice = field(default_factory=Choice)  # of a guide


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
        levels=Choice(start_level, release_level),
    )
    check_whole("A size, a frame count, a step count or a seed", *settings.size, settings.frames, settings.steps, seed)
    spec.check(settings.size, settings.frames)
    check_shape(settings.size, settings.frames)
    _check_range("The step count", settings.steps, 1, limits.STEPS)
    _check_range("Guidance", settings.guidance, 1, 100)
    _check_range("The control weight", control_weight, 0, limits.CONTROL_WEIGHT)
    _check_range("The seed", seed, 0, 2**64 - 1)
    backbone.check_prompt(negative_prompt, "negative prompt")
    if quality not in catalog.QUALITIES:
        raise KineMaskError(f"The quality is {' or '.join(catalog.QUALITIES)}, not {quality}.")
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
    hold = _hold(guide, backbone, generator, runtime) if guide else None
    held = guided_steps(solver.levels, settings.levels.levels(settings.steps, backbone.flow))
    times = solver.timesteps.to(runtime.device)  # once: each copy to the device waits for it
    preview = Previewer(picture, conditioning) if backbone.previews else None
    with _models(backbone, conditioning, signal, settings.control_weight, runtime) as steering:
        model = partial(_predict, backbone, conditioning, steering, settings.guidance, times, runtime)
        latents = _denoise(model, solver, noise, hold, held, preview, settings.quality, backbone.dtype, runtime)
    frames = _decode(backbone, latents, settings, runtime).numpy()
    return Video(backbone.screen_video(frames, runtime), backbone.spec.fps)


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
        if note := controlnet.shape_note(settings.size, settings.frames):
            runtime.note(note)
    elif not guided:
        cause = "The control weight is 0" if controlnet else "There is no ControlNet"
        runtime.note(f"{cause}, so the arrows do not steer this video.")


def _hold(guide: Guide, backbone: Backbone, generator: torch.Generator, runtime: Runtime) -> Hold:
    clean = backbone.encode(as_pixels(guide.frames), generator, runtime)
    _check_finite(clean, "Encoding the guide", backbone.dtype)
    return Hold.of(clean, grouped_masks(guide.masks, causal_groups(len(guide.masks), clean.shape[2])))


def _denoise(
    model: Model,
    solver: Solver,
    noise: Tensor,
    hold: Hold | None,
    held: range,
    preview: Previewer | None,
    quality: str,
    dtype: torch.dtype,
    runtime: Runtime,
) -> Tensor:
    first = held.start if hold else 0
    latents = solver.noised(hold.clean, noise.float(), first).to(noise.dtype) if hold else noise
    steps = range(first, len(solver.timesteps))
    called = called_steps(steps, quality)
    model = Forecast(model, called)
    runtime.report("Sampling", 0, len(called))
    for index in steps:
        prediction = model(latents, index)
        if hold and index <= held.stop:
            # Estimates jump as the guide comes and goes. A corrector would redo the last held step without it.
            solver.forget()
        if hold and index in held:
            prediction = solver.prediction(hold(solver.estimate(prediction, index, latents)), index, latents)
        latents, clean = solver.step(prediction, index, latents)
        if index in (first, steps[-1]):  # looking waits for the device, and a NaN in between stays to the end
            _check_finite(latents, "Step 1" if index == first else "Sampling", dtype)
        if index in called:
            runtime.report(
                "Sampling", called.index(index) + 1, len(called), partial(preview, clean) if preview else None
            )
    return latents


def _predict(
    backbone: Backbone,
    conditioning: Conditioning,
    control: Control | None,
    guidance: float,
    times: Tensor,
    runtime: Runtime,
    latents: Tensor,
    index: int,
) -> Tensor:
    """With classifier-free guidance, if there is a negative prompt's row."""
    noisy, t = latents.to(backbone.dtype).expand(len(conditioning.text), -1, -1, -1, -1), times[index]
    prediction = predict(backbone, backbone.transformer.module(runtime), noisy, t, conditioning, control).float()
    if len(prediction) == 1:
        return prediction
    negative, positive = prediction.chunk(2)
    return negative + guidance * (positive - negative)


@contextmanager
def _models(
    backbone: Backbone,
    conditioning: Conditioning,
    signal: tuple[Checkpoint, Tensor] | None,
    weight: float,
    runtime: Runtime,
) -> Iterator[Control | None]:
    """Readies the transformer and the ControlNet for one run."""
    models, blocks = [backbone.transformer], backbone.blocks(backbone.transformer.module(runtime))
    network = None
    if signal:
        models.append(signal[0].weights(backbone.dtype, backbone.kernels.float8))
        network = models[1].module(runtime)
        blocks += network.blocks
    work = work_bytes(backbone, conditioning, len(network.blocks) if network else 0)
    # In this order, so that streaming stays outside a compiled block.
    with (
        _named_if_too_large(backbone, conditioning),
        backbone.kernels.applied(blocks),
        runtime.running(*models, work_bytes=work),
    ):
        if network and signal:
            yield Control(network, network.encoder(signal[1].to(runtime.device, backbone.dtype)), weight)
        else:
            yield None


@contextmanager
def _named_if_too_large(backbone: Backbone, conditioning: Conditioning) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        ways = ["Close what else uses the GPU"]
        ways += [] if backbone.spec.fixed else ["choose a smaller size or fewer frames"]
        ways += ["set guidance to 1, which halves the need"] if len(conditioning.text) > 1 else []
        raise KineMaskError(f"Sampling ran out of GPU memory. {', or '.join(ways)}.") from None


def work_bytes(backbone: Backbone, conditioning: Conditioning, residuals: int) -> int:
    """An estimate of a prediction's activations, which `python -m benchmarks.work` holds against their count."""
    tokens = len(conditioning.text) * conditioning.picture[0, 0].numel() // 4
    return (backbone.live_states + residuals) * tokens * width_of(backbone.config) * backbone.dtype.itemsize


def _decode(backbone: Backbone, latents: Tensor, settings: Settings, runtime: Runtime) -> Tensor:
    """(T, H, W, 3) from 0 to 1, on the CPU."""
    shape = settings.frames, settings.size[1], settings.size[0]
    pixels = through_vae("Decoding", lambda codec, where: codec.decode(latents, where).cpu(), shape, backbone, runtime)
    _check_finite(pixels, "Decoding", backbone.dtype)
    return pixels[0].permute(1, 2, 3, 0).contiguous().float().mul_(0.5).add_(0.5).clamp_(0, 1)


def _check_finite(tensor: Tensor, where: str, dtype: torch.dtype) -> None:
    if not tensor.isfinite().all():
        precision = str(dtype).removeprefix("torch.")
        advice = {"float16": "Set the precision to bfloat16 or float32.", "bfloat16": "Set the precision to float32."}
        fallback = "The precision is already the highest, so the weights are probably damaged."
        raise KineMaskError(f"{where} gave NaN or infinite values in {precision}. {advice.get(precision, fallback)}")
