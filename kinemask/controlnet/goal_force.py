"""Goal Force's public ControlNet (Gillman et al., arXiv 2601.05848), for the high-noise expert of Wan2.2 14B.

Its blocks are Wan's own. They read the control video's latents alone, and never the noisy latents or the picture.
"""

import re

from ..runtime.state_dicts import Tensors
from .network import Layout

SIGNAL = FAMILY = "goal-force"
PREFIX = "pipe.controlnet."
BACKBONE = "Wan2.2 14B's high-noise expert"
CLIPS = 832, 480, 81
LOWEST_LEVEL = 0.875  # where its authors change to the low-noise expert, which runs without it
HEAD_SIZE = 128
LATENT_CHANNELS = 16

_RENAMES = (
    (r"^controlnet_patch_embedding\.", "trunk."),
    (r"^controlnet_dit\.", "trunk."),
    (r"^controlnet_zero_convs_after\.", "projections."),
)


def recognises(public: Tensors) -> bool:
    return any(key.removeprefix(PREFIX).startswith("controlnet_dit.") for key in public)


def convert(public: Tensors) -> tuple[Layout, Tensors]:
    """The trunk keeps the names of Wan's original code, which are also ComfyUI's."""
    tensors = {}
    for key, tensor in public.items():
        key = key.removeprefix(PREFIX)
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        tensors[key] = tensor.flatten(1) if key.startswith("projections") and tensor.ndim > 2 else tensor
    inner, width = tensors["trunk.blocks.0.ffn.0.weight"].shape
    trunk = {
        "num_attention_heads": width // HEAD_SIZE,
        "attention_head_dim": HEAD_SIZE,
        "in_channels": LATENT_CHANNELS,
        "ffn_dim": inner,
        "num_layers": len({key.split(".")[2] for key in tensors if key.startswith("trunk.blocks.")}),
    }
    return Layout(FAMILY, trunk, projection=width), tensors


def shapes(layout: Layout) -> dict[str, tuple[int, ...]]:
    """Of every tensor that a whole file holds."""
    width, inner = layout.width, layout.trunk["ffn_dim"]
    layers: dict[str, tuple[int, ...]] = {"trunk.patch_embedding": (width, LATENT_CHANNELS, 1, 2, 2)}
    others: dict[str, tuple[int, ...]] = {}
    for index in range(layout.trunk["num_layers"]):
        block = f"trunk.blocks.{index}"
        layers |= {f"{block}.ffn.0": (inner, width), f"{block}.ffn.2": (width, inner), f"{block}.norm3": (width,)}
        layers[f"projections.{index}"] = width, width
        others[f"{block}.modulation"] = 1, 6, width
        for attention in ("self_attn", "cross_attn"):
            layers |= {f"{block}.{attention}.{name}": (width, width) for name in "qkvo"}
            others |= {f"{block}.{attention}.norm_{name}.weight": (width,) for name in "qk"}
    weights = {f"{name}.weight": shape for name, shape in layers.items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in layers.items()} | others
