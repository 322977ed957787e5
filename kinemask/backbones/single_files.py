"""Wan2.2-5B from the three files that ComfyUI users hold. Shapes give the configs, so nothing is downloaded."""

import re
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ..base.files import read_json
from ..errors import KineMaskError, first_line, required
from ..runtime.state_dicts import BUILD_LOCK, Tensors, cast, load_strictly, read_tensors
from .flow import SCHEDULER
from .source import ModelSource, diffusers

HEAD_SIZE = 128
VAE_CONSTANTS = Path(__file__).with_name("wan_vae.json")
_SCHEDULER = {"_class_name": SCHEDULER, "prediction_type": "flow_prediction", "use_flow_sigmas": True, "flow_shift": 5}
_EXPECTED = {
    "transformer": "Wan2.2-5B's diffusion model, such as wan2.2_ti2v_5B_fp16.safetensors",
    "vae": "Wan2.2's VAE, such as wan2.2_vae.safetensors",
    "text_encoder": "UMT5 with its vocabulary, such as umt5_xxl_fp8_e4m3fn_scaled.safetensors",
}
_FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_NOT_WEIGHTS = ("scaled_fp8", ".scale_input", ".input_scale", ".comfy_quant")  # they serve only fp8 arithmetic
# From the original key names to diffusers', whose own converter knows only Wan2.1's VAE.
_VAE_RENAMES = (
    (r"^conv1\.", "quant_conv."),
    (r"^conv2\.", "post_quant_conv."),
    (r"coder\.conv1\.", "coder.conv_in."),
    (r"head\.0\.", "norm_out."),
    (r"head\.2\.", "conv_out."),
    (r"middle\.0\.", "mid_block.resnets.0."),
    (r"middle\.1\.", "mid_block.attentions.0."),
    (r"middle\.2\.", "mid_block.resnets.1."),
    (r"(down|up)samples\.(\d+)\.\1samples\.\d+\.(resample|time_conv)", r"\1_blocks.\2.\1sampler.\3"),
    (r"(down|up)samples\.(\d+)\.\1samples\.", r"\1_blocks.\2.resnets."),
    (r"residual\.0\.", "norm1."),
    (r"residual\.2\.", "conv1."),
    (r"residual\.3\.", "norm2."),
    (r"residual\.6\.", "conv2."),
    (r"\.shortcut\.", ".conv_shortcut."),
)


@dataclass(frozen=True)
class _Part:
    path: Path
    config: dict[str, Any]
    tensors: Tensors  # mapped from the file, under diffusers' or transformers' names
    scales: Tensors  # of the weights that are stored as scaled fp8


class SingleFiles(ModelSource):
    """Every key and shape is checked now; the weights are read when they are needed."""

    def __init__(self, transformer: Path, vae: Path, text_encoder: Path) -> None:
        super().__init__(transformer.name)
        paths = {"transformer": transformer, "vae": vae, "text_encoder": text_encoder}
        self._parts = {part: _read(part, path) for part, path in paths.items()}
        self._tokenizer = _Tokenizer(text_encoder)
        for part in self._parts.values():
            _assembled(part)

    def config(self, file: str) -> dict[str, Any]:
        part = file.split("/")[0]
        return dict(_SCHEDULER if part == "scheduler" else self._parts[part].config)

    def tokenizer(self) -> Any:
        return self._tokenizer

    def files(self, part: str) -> list[Path]:
        return [self._parts[part].path]

    def _load(self, network_class: Any, part: str, dtype: torch.dtype) -> Any:
        network = _assembled(self._parts[part])
        cast(network, dtype)
        for key, scale in self._parts[part].scales.items():
            network.get_parameter(key).data.mul_(scale.float().squeeze())
        return network


class _Tokenizer:
    """The SentencePiece model that the text encoder's file carries, called as transformers' tokenizers are."""

    def __init__(self, path: Path) -> None:
        with required("sentencepiece"):
            from sentencepiece import SentencePieceProcessor
        try:
            model = read_tensors(path)[0]["spiece_model"].numpy().tobytes()
            self._pieces = SentencePieceProcessor(model_proto=model, add_eos=True)
        except (KeyError, RuntimeError):
            raise KineMaskError(f"{path.name} is not {_EXPECTED['text_encoder']}: it has no spiece_model.") from None

    def __call__(self, prompt: str, **_: Any) -> Any:
        return SimpleNamespace(input_ids=self._pieces.encode(prompt))


def _read(part: str, path: Path) -> _Part:
    convert = {"transformer": _transformer, "vae": _vae, "text_encoder": _text_encoder}[part]
    tensors = {key: tensor for key, tensor in read_tensors(path)[0].items() if not key.endswith(_NOT_WEIGHTS)}
    try:
        config, tensors = convert(tensors)
    except (KeyError, ValueError, ArithmeticError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise KineMaskError(f"{path.name} is not {_EXPECTED[part]}: {reason}.") from None
    scales = _take_scales(tensors)
    return _Part(path, config, tensors, scales)


def _take_scales(tensors: Tensors) -> Tensors:
    scales = {}
    for key in list(tensors):
        weight = re.sub(r"\.(scale_weight|weight_scale)$", ".weight", key)
        # Any other kind of quantisation keeps its scales, which the strict load then refuses.
        if weight != key and weight in tensors and tensors[weight].dtype in _FP8 and tensors[key].numel() == 1:
            scales[weight] = tensors.pop(key)
    return scales


def _count(tensors: Tensors, prefix: str) -> int:
    return len({key.removeprefix(prefix).split(".")[0] for key in tensors if key.startswith(prefix)})


def _transformer(original: Tensors) -> tuple[dict[str, Any], Tensors]:
    with required("diffusers"):
        from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers
    tensors = convert_wan_transformer_to_diffusers(original)
    width, channels, *patch = tensors["patch_embedding.weight"].shape
    return {
        "_class_name": "WanTransformer3DModel",
        "patch_size": patch,
        "num_attention_heads": width // HEAD_SIZE,
        "attention_head_dim": HEAD_SIZE,
        "in_channels": channels,
        "out_channels": len(tensors["proj_out.weight"]) // (patch[1] * patch[2]),
        "text_dim": tensors["condition_embedder.text_embedder.linear_1.weight"].shape[1],
        "freq_dim": tensors["condition_embedder.time_embedder.linear_1.weight"].shape[1],
        "ffn_dim": len(tensors["blocks.0.ffn.net.0.proj.weight"]),
        "num_layers": _count(tensors, "blocks."),
    }, tensors


def _vae(original: Tensors) -> tuple[dict[str, Any], Tensors]:
    tensors: dict[str, Tensor] = {}
    for key, tensor in original.items():
        for pattern, replacement in _VAE_RENAMES:
            key = re.sub(pattern, replacement, key)
        tensors[key] = tensor
    config = read_json(VAE_CONSTANTS)
    if (channels := len(tensors["post_quant_conv.weight"])) != config["z_dim"]:
        raise ValueError(f"it has {channels} latent channels, not {config['z_dim']}")
    return config | {
        "base_dim": len(tensors["encoder.conv_in.weight"]),
        "decoder_base_dim": len(tensors["decoder.norm_out.gamma"]),
        "num_res_blocks": _count(tensors, "encoder.down_blocks.0.resnets."),
    }, tensors


def _text_encoder(original: Tensors) -> tuple[dict[str, Any], Tensors]:
    tensors = {key: tensor for key, tensor in original.items() if key != "spiece_model"}
    vocabulary, width = tensors["shared.weight"].shape
    buckets, heads = tensors["encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"].shape
    return {
        "vocab_size": vocabulary,
        "d_model": width,
        "d_kv": len(tensors["encoder.block.0.layer.0.SelfAttention.q.weight"]) // heads,
        "d_ff": len(tensors["encoder.block.0.layer.1.DenseReluDense.wi_0.weight"]),
        "num_heads": heads,
        "num_layers": _count(tensors, "encoder.block."),
        "relative_attention_num_buckets": buckets,
    }, tensors | {"encoder.embed_tokens.weight": tensors["shared.weight"]}


def _assembled(part: _Part) -> Any:
    """The network, whose weights are the file's memory-mapped tensors."""
    with required("accelerate"):
        from accelerate import init_empty_weights
    with required("transformers"):
        from transformers import UMT5Config, UMT5EncoderModel
    with BUILD_LOCK, init_empty_weights():
        if name := part.config.get("_class_name"):
            network = getattr(diffusers(), name).from_config(part.config)
        else:
            network = UMT5EncoderModel(UMT5Config(**part.config))
            network.set_input_embeddings(network.shared)
    load_strictly(network.requires_grad_(False), part.tensors, part.path.name)
    return network
