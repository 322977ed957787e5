"""Converts the two public CogVideoX layouts, TheDenk's and Force Prompting's, to ours."""

import re
from dataclasses import dataclass

from ..base import defaults
from ..runtime.state_dicts import Tensors
from .network import Layout

MARKER = "controlnet_encode_first.0.weight"

_RENAMES = (
    (r"^controlnet_encode_first", "encoder.stages.0"),
    (r"^controlnet_encode_second", "encoder.stages.1"),
    (r"^(out_projectors|controlnet_zero_convs_after)", "projections"),
    (r"^(patch_embed|time_embedding|transformer_blocks)", r"trunk.\1"),
)


@dataclass(frozen=True)
class Origin:
    """Whose trainer wrote a layout, and how their own code samples with it."""

    name: str
    signal: str  # the only one of ours that it can have been trained on
    control_weight: float
    scheduler: str | None


def origin_of(public: Tensors) -> Origin:
    if any(key.startswith("controlnet_zero_convs_after") for key in public):
        return Origin("Force Prompting", "point-force", 1.0, "CogVideoXDPMScheduler")
    return Origin("TheDenk", "velocity-mask", defaults.CONTROL_WEIGHT, None)


def convert(public: Tensors) -> tuple[Layout, Tensors]:
    tensors = {}
    for key, tensor in public.items():
        if key.startswith("controlnet_zero_conv_before"):  # Force Prompting saves it and never calls it
            continue
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        tensors[key] = tensor.flatten(1) if key.startswith("projections") and tensor.ndim > 2 else tensor
    # They convolve latents and control together. That is the sum of two convolutions, one for each.
    channels = len(tensors["encoder.stages.0.0.weight"]), len(tensors["encoder.stages.1.0.weight"])
    joint = tensors["trunk.patch_embed.proj.weight"]
    tensors["trunk.patch_embed.proj.weight"] = joint[:, : -channels[1]].contiguous()
    tensors["encoder.patches.weight"] = joint[:, -channels[1] :].contiguous()
    projection = tensors.get("projections.0.weight")
    return Layout("cogvideox", _trunk(tensors), channels, None if projection is None else len(projection)), tensors


def _trunk(tensors: Tensors) -> dict[str, object]:
    width, latent_channels, patch, _ = tensors["trunk.patch_embed.proj.weight"].shape
    head = len(tensors["trunk.transformer_blocks.0.attn1.norm_q.weight"])
    return {
        "num_attention_heads": width // head,
        "attention_head_dim": head,
        "in_channels": latent_channels,
        "patch_size": patch,
        "num_layers": len({key.split(".")[2] for key in tensors if key.startswith("trunk.transformer_blocks.")}),
        "time_embed_dim": len(tensors["trunk.time_embedding.linear_1.weight"]),
        "text_embed_dim": tensors["trunk.patch_embed.text_proj.weight"].shape[1],
        "max_text_seq_length": 226,
        # Off, so that the fixed sin-cos table is added. The backbone's rotary tables are applied as well.
        "use_rotary_positional_embeddings": False,
        "spatial_interpolation_scale": 1.875,
    }
