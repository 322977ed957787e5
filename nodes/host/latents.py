"""Core's video latents and noise schedules, in the terms of the method."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from comfy import model_sampling
from torch import Tensor

from ...kinemask.base.types import Size
from ...kinemask.errors import KineMaskError
from ...kinemask.guidance.time_to_move import causal_groups

H3_GROUPS = 1, 4, 4, 4, 4  # frames in each latent frame of MiniMax H3's VAE, over and over


def samples_of(latent: dict[str, Any], key: str = "samples") -> Tensor:
    """The video's part of a LATENT, which may also hold audio."""
    samples = latent[key]
    video: Tensor = samples.unbind()[0] if getattr(samples, "is_nested", False) else samples
    return video


def classes_of(thing: object) -> set[str]:
    """By name, since an older host lacks some of the classes."""
    return {each.__name__ for each in type(thing).__mro__}


def check_vae(vae: Any, model: Any, latent: dict[str, Any]) -> None:
    if vae.latent_dim != 3 or getattr(vae, "not_video", False):
        raise KineMaskError("The VAE is not a video model's. Connect the one that decodes this model's latents.")
    if samples_of(latent).ndim != 5:
        raise KineMaskError("The latent is a picture's, not a video's. Connect the one that the sampler starts from.")
    packed = getattr(latent["samples"], "is_nested", False)  # the format of such a model may count audio channels
    channels = samples_of(latent).shape[1] if packed else model.get_model_object("latent_format").latent_channels
    if vae.latent_channels != channels:
        raise KineMaskError(
            f"The VAE has {vae.latent_channels} latent channels and the model has {channels}. "
            "Connect this model's own VAE."
        )


def video_shape(latent: dict[str, Any], vae: Any) -> tuple[Size, int]:
    """The size and the frame count that a latent decodes to."""
    count, height, width = samples_of(latent).shape[2:]
    side = latent.get("downscale_ratio_spacial", vae.spacial_compression_encode())  # the sampler resizes an empty one
    return (width * side, height * side), vae.upscale_ratio[0](count)


def in_words(shape: Sequence[int]) -> str:
    frames, height, width = shape
    return f"{frames} frames of {width}x{height} latents"


def check_frames(vae: Any, frames: int) -> None:
    def whole(count: int) -> bool:
        return count > 1 and vae.upscale_ratio[0](vae.downscale_ratio[0](count)) == count

    if not whole(frames):
        nearest = [
            *itertools.islice(filter(whole, range(frames, 1, -1)), 1),
            next(filter(whole, itertools.count(frames))),
        ]
        counts = " or ".join(map(str, nearest))
        raise KineMaskError(f"This model cannot make the draft's {frames} frames. Set Draft's frames to {counts}.")


def frame_groups(vae: Any, frames: int) -> list[int]:
    """The first frame of each latent frame, then the frame count."""
    count = vae.downscale_ratio[0](frames)
    if "MiniMaxH3VideoVAE" in classes_of(vae.first_stage_model):
        return [0, *itertools.accumulate(itertools.islice(itertools.cycle(H3_GROUPS), count))]
    return causal_groups(frames, count)


def video_part(packed: Tensor, shape: torch.Size) -> Tensor:
    """A view. Where the sampler packs video and audio into one row, the video comes first."""
    return packed.view(len(packed), -1)[:, : math.prod(shape[1:])].view(len(packed), *shape[1:])


def is_flow(sampling: Any) -> bool:
    return isinstance(sampling, model_sampling.CONST | model_sampling.COSMOS_RFLOW)


def noise_levels(sampling: Any, sigmas: Tensor) -> Tensor:
    sigmas = sigmas.to("cpu", torch.float32)
    return sigmas if isinstance(sampling, model_sampling.CONST) else sigmas / (1 + sigmas)


def whole_schedule(sampling: Any, schedule: Tensor) -> tuple[int, float]:
    """From one run's levels: the step count of all runs together, and the level after the next run's first step.

    Both are estimates, which take the steps to be evenly spread over the model's own timesteps.
    """
    table = np.concatenate([[0], noise_levels(sampling, sampling.sigmas).numpy()])
    times = np.linspace(0, 1, len(table))
    first, last = np.interp(schedule[[0, -1]].numpy(), table, times)
    stride = max(first - last, 1e-6) / (len(schedule) - 1)
    return round(1 / stride), float(np.interp(last - stride, times, table))
