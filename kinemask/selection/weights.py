"""Builds SAM2.1 from one file, in Meta's layout or in transformers'."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from ..errors import KineMaskError, required
from ..runtime.state_dicts import BUILD_LOCK, Tensors, load_strictly, read_tensors

if TYPE_CHECKING:
    from transformers import Sam2Model

# The image encoder's shape by its number of blocks. Everything else is the same in all four sizes.
ENCODERS: dict[int, dict[str, Any]] = {
    12: {"hidden_size": 96},
    16: {"hidden_size": 96, "blocks_per_stage": [1, 2, 11, 2], "global_attention_blocks": [7, 10, 13]},
    24: {
        "hidden_size": 112,
        "blocks_per_stage": [2, 3, 16, 3],
        "global_attention_blocks": [12, 16, 20],
        "num_attention_heads_per_stage": [2, 4, 8, 16],
        "window_positional_embedding_background_size": [14, 14],
    },
    48: {
        "hidden_size": 144,
        "blocks_per_stage": [2, 6, 36, 4],
        "global_attention_blocks": [23, 33, 43],
        "num_attention_heads_per_stage": [2, 4, 8, 16],
        "window_size_per_stage": [8, 4, 16, 8],
    },
}

# A checkpoint also holds the video tracker's memory, which a still picture does not use.
PICTURE_PARTS = (
    "vision_encoder.",
    "prompt_encoder.",
    "mask_decoder.",
    "shared_image_embedding.",
    "no_memory_embedding",
)

_HEADS = r"(mask_decoder\.(?:output_hypernetworks_mlps\.\d|iou_prediction_head|pred_obj_score_head))"
_FROM_META = (
    (r"^no_mem_embed$", "no_memory_embedding"),
    (r"^image_encoder\.trunk", "vision_encoder.backbone"),
    (r"^image_encoder\.(neck\.convs\.\d)\.conv", r"vision_encoder.\1"),
    (r"^sam_", ""),
    (r"patch_embed\.proj", "patch_embed.projection"),
    (r"\.norm(\d|_final_attn)", r".layer_norm\1"),
    (r"mlp\.layers\.0", "mlp.proj_in"),
    (r"mlp\.layers\.1", "mlp.proj_out"),
    (r"out_proj", "o_proj"),
    (r"pe_layer\.positional_encoding_gaussian_matrix", "shared_embedding.positional_embedding"),
    (r"mask_downscaling\.0", "mask_embed.conv1"),
    (r"mask_downscaling\.1", "mask_embed.layer_norm1"),
    (r"mask_downscaling\.3", "mask_embed.conv2"),
    (r"mask_downscaling\.4", "mask_embed.layer_norm2"),
    (r"mask_downscaling\.6", "mask_embed.conv3"),
    (r"output_upscaling\.0", "upscale_conv1"),
    (r"output_upscaling\.1", "upscale_layer_norm"),
    (r"output_upscaling\.3", "upscale_conv2"),
    (_HEADS + r"\.layers\.0", r"\1.proj_in"),
    (_HEADS + r"\.layers\.1", r"\1.layers.0"),
    (_HEADS + r"\.layers\.2", r"\1.proj_out"),
)


def load_sam2(path: Path) -> "Sam2Model":
    """Strict, because `from_pretrained` takes a file in Meta's layout and silently loads none of it."""
    tensors, _ = read_tensors(path)
    if "no_mem_embed" in tensors:
        tensors = _from_meta(tensors)
    tensors = {key: tensor for key, tensor in tensors.items() if key.startswith(PICTURE_PARTS)}
    blocks = {match[1] for key in tensors if (match := re.match(r"vision_encoder\.backbone\.blocks\.(\d+)", key))}
    if len(blocks) not in ENCODERS:
        raise KineMaskError(f"{path} is not a SAM2 checkpoint.")
    with required("transformers"):
        from transformers import Sam2Config, Sam2Model
    encoder = ENCODERS[len(blocks)]
    widths = [encoder["hidden_size"] * 2**stage for stage in range(4)]
    hiera = encoder | {"model_type": "sam2_hiera_det_model", "embed_dim_per_stage": widths}
    vision = {"backbone_config": hiera, "backbone_channel_list": widths[::-1]}
    with BUILD_LOCK, torch.device("meta"):
        model = Sam2Model(Sam2Config(vision_config=vision))
        load_strictly(model, tensors, str(path), torch.float32)
    return model


def meta_key(key: str) -> str:
    """transformers' name for a tensor that Meta calls `key`."""
    for pattern, replacement in _FROM_META:
        key = re.sub(pattern, replacement, key)
    return key


def _from_meta(tensors: Tensors) -> Tensors:
    renamed = {meta_key(key): tensor for key, tensor in tensors.items()}
    if points := [renamed.pop(key) for key in sorted(renamed) if key.startswith("prompt_encoder.point_embeddings.")]:
        renamed["prompt_encoder.point_embed.weight"] = torch.cat(points)
    if (table := renamed.get("prompt_encoder.shared_embedding.positional_embedding")) is not None:
        renamed["shared_image_embedding.positional_embedding"] = table
    return renamed
