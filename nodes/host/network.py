"""A ControlNet for Wan, built from core's own layers so that the host can offload it in part."""

import re
from typing import Any

import torch
from comfy import model_management, model_patcher, ops
from comfy.ldm.wan.model import WanModel, sinusoidal_embedding_1d
from torch import Tensor, nn

from ...kinemask.controlnet import Checkpoint, Layout, goal_force
from ...kinemask.runtime.state_dicts import BUILD_LOCK

# From diffusers' names for Wan, which our files have, to those of Wan's original code, which core has.
_RENAMES = (
    (r"condition_embedder\.(text|time)_embedder\.linear_1", r"\1_embedding.0"),
    (r"condition_embedder\.(text|time)_embedder\.linear_2", r"\1_embedding.2"),
    (r"condition_embedder\.time_proj", "time_projection.1"),
    (r"attn1\.", "self_attn."),
    (r"attn2\.", "cross_attn."),
    (r"to_([qkv])\.", r"\1."),
    (r"to_out\.0", "o"),
    (r"\.norm2\.", ".norm3."),
    (r"ffn\.net\.0\.proj", "ffn.0"),
    (r"ffn\.net\.2", "ffn.2"),
    (r"scale_shift_table", "modulation"),
    (r"^encoder\.patches", "patches"),
)


class Network(nn.Module):
    """Goal Force's trunk reads the control alone, with the backbone's text and time. Ours embeds its own inputs."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        config, layers = layout.trunk, ops.manual_cast
        self.embeds = layout.family != goal_force.FAMILY
        shape = {"dim": layout.width, "num_heads": config["num_attention_heads"], "in_dim": config["in_channels"]}
        shape |= {key: config[key] for key in ("ffn_dim", "num_layers", "text_dim", "freq_dim", "eps") if key in config}
        self.trunk = WanModel(**shape, operations=layers)
        del self.trunk.head
        if self.embeds:
            self.patches = layers.Conv2d(layout.encoder_channels[1], layout.width, 4, stride=4, bias=False)
        else:
            del self.trunk.text_embedding, self.trunk.time_embedding, self.trunk.time_projection
        self.projections = nn.ModuleList(
            layers.Linear(layout.width, layout.projection) if layout.projection else nn.Identity()
            for _ in self.trunk.blocks
        )

    def embed(self, control: Tensor, x: Tensor, timestep: Tensor, context: Tensor) -> dict[str, Tensor]:
        """The first block's inputs, under the names that core gives a block's patch."""
        trunk = self.trunk
        tokens = trunk.patch_embedding((x if self.embeds else control).float()).to(x.dtype).flatten(2).transpose(1, 2)
        if not self.embeds:
            return {"img": tokens.expand(len(x), -1, -1)}
        tokens = tokens + self.patches(control[0].to(x.dtype)).permute(0, 2, 3, 1).flatten(0, 2)
        time = trunk.time_embedding(sinusoidal_embedding_1d(trunk.freq_dim, timestep.flatten()).to(x.dtype))
        modulation = trunk.time_projection(time).view(len(timestep), -1, 6, trunk.dim)
        return {"img": tokens, "txt": trunk.text_embedding(context), "vec": modulation}


def load_network(checkpoint: Checkpoint, dtype: torch.dtype, float8: bool) -> Any:
    """The network, in a ModelPatcher so that the host manages its memory."""
    tensors = {}
    for key, tensor in checkpoint.tensors.items():
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        if not key.startswith("encoder."):
            tensors[key] = tensor.to(stored_as(key, tensor, dtype, float8), copy=True)
    with BUILD_LOCK, torch.device("meta"):
        network = Network(checkpoint.layout)
    network.load_state_dict(tensors, assign=True)
    devices = model_management.get_torch_device(), model_management.unet_offload_device()
    return model_patcher.ModelPatcher(network.eval().requires_grad_(False), *devices)


def stored_as(key: str, tensor: Tensor, dtype: torch.dtype, float8: bool) -> torch.dtype:
    """Only the blocks' matrices take 8 bits. The projections' weights are tiny, and would round to zero."""
    if key.startswith("trunk.patch_embedding"):
        return torch.float32  # as in core's Wan
    return torch.float8_e4m3fn if float8 and key.startswith("trunk.blocks") and tensor.ndim == 2 else dtype
