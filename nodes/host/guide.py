"""Guided sampling on core's MODEL: what can be steered, and the guide's encoding."""

from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from comfy import utils
from comfy.patcher_extension import WrappersMP

from ...kinemask.base.types import Size
from ...kinemask.errors import KineMaskError
from ...kinemask.guidance.time_to_move import Hold, LevelOverrides, grouped_masks
from ..graph import GUIDE
from ..wires import Drafted
from . import latents
from .hold import sample

# These models' latents have a time axis, but they make one picture, restore a video, or never denoise a whole one.
NOT_VIDEO_GENERATORS = {
    *("QwenImage", "Anima", "Krea2", "JoyImage", "Kandinsky5Image", "HunyuanImage21Refiner"),
    *("SeedVR2", "WAN21_FlowRVS", "WAN21_CausalAR"),
}

# Both experts share one encoding, which lives as long as the draft and the VAE do.
_encoded: "WeakKeyDictionary[Drafted, WeakKeyDictionary[Any, dict[Size, Hold]]]" = WeakKeyDictionary()


def guided(model: Any, vae: Any, latent: dict[str, Any], draft: Drafted, overrides: LevelOverrides) -> Any:
    _check_model(model)
    latents.check_vae(vae, model, latent)
    size = _checked_size(model, vae, latent, draft)
    known = _encoded.setdefault(draft, WeakKeyDictionary()).setdefault(vae, {})
    if size not in known:
        known[size] = _encode(vae, draft, size)
    patched = model.clone()
    patched.add_wrapper_with_key(WrappersMP.SAMPLER_SAMPLE, GUIDE, partial(sample, known[size], overrides))
    return patched


def _check_model(model: Any) -> None:
    name = type(model.model).__name__
    if model.get_model_object("latent_format").latent_dimensions != 3 or NOT_VIDEO_GENERATORS & latents.classes_of(
        model.model
    ):
        raise KineMaskError(
            f"KineMask Guide cannot steer {name}. It needs a model that generates a whole video from noise, such as "
            "Wan, LTX or Hunyuan Video."
        )
    if "V_PREDICTION_DDPM" in latents.classes_of(model.get_model_object("model_sampling")):
        raise KineMaskError(
            f"KineMask Guide cannot steer core's {name}, whose latents are scaled unlike its sampler's. "
            "Connect the draft to KineMask Sampler's guide instead."
        )
    if model.get_wrappers(WrappersMP.SAMPLER_SAMPLE, GUIDE):
        raise KineMaskError("This model already has a KineMask Guide, and a video can follow only one. Remove one.")


def _checked_size(model: Any, vae: Any, latent: dict[str, Any], draft: Drafted) -> Size:
    """The size to encode at: the draft's, or half of it for a first pass, cut to whole latents as core cuts it."""
    (width, height), count = draft.stage.size, len(draft.frames)
    latents.check_frames(vae, count)
    side, (found, frames) = vae.spacial_compression_encode(), latents.video_shape(latent, vae)
    sizes = [(width // by // side * side, height // by // side * side) for by in (1, 2)]
    size = found[0] // side * side, found[1] // side * side
    spare = vae.downscale_ratio[0](frames) - vae.downscale_ratio[0](count)
    # Extra latent frames may be VACE's reference or LTX's guides. The sampler checks that in the conditioning.
    reference = spare == 1 and "WAN21_Vace" in latents.classes_of(model.model)
    appended = spare > 0 and "noise_mask" in latent and latents.samples_of(latent, "noise_mask")[:, :, -1].min() < 1
    if size not in sizes or (spare and not reference and not appended):
        raise KineMaskError(
            f"The latent is for {frames} frames of {found[0]}x{found[1]}, and the draft has {count} frames "
            f"of {width}x{height}. Take its width, height and length from KineMask Draft Motion."
        )
    return size


def _encode(vae: Any, draft: Drafted, size: Size) -> Hold:
    """The latents are in the VAE's own scale. The sampler converts them to the model's."""
    frames, masks = draft.frames, grouped_masks(draft.masks, latents.frame_groups(vae, len(draft.frames)))
    if not masks.any():
        raise KineMaskError("Nothing moves in the draft, so there is no motion to follow. Lengthen the arrow.")
    if size != draft.stage.size:  # as core's nodes fit the start image
        frames = utils.common_upscale(frames.movedim(-1, 1), *size, "bilinear", "center").movedim(1, -1)
        shares = utils.common_upscale(torch.from_numpy(masks)[:, None].float(), *size, "area", "center")
        masks = shares[:, 0].numpy() > 0
    return Hold.of(vae.encode(frames), masks)
