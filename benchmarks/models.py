"""The three families with random weights: at true size for a GPU or for counting, and reduced for a CPU."""

import json
import logging
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path

import diffusers
import torch
import transformers

from kinemask.backbones import Backbone, open_backbone
from kinemask.config import load_config
from kinemask.controlnet import ControlNet, Layout
from kinemask.controlnet.network import LAYERS, width_of
from kinemask.runtime import Runtime
from tests.support import tiny
from tests.support.stand_ins import cosmos_guardrail

GPU = torch.cuda.is_available()
GB = 1e9
FAMILIES = tuple(tiny.SAVERS)
_T5 = {"d_model": 4096, "d_kv": 64, "d_ff": 10240, "num_layers": 24, "num_heads": 64}
TEXT_ENCODERS = {
    "cogvideox": _T5 | {"vocab_size": 32128},
    "wan": _T5 | {"vocab_size": 256384},
    "cosmos": {"vocab_size": 152064, "hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28}
    | {"num_attention_heads": 28, "num_key_value_heads": 4}
    | {"rope_scaling": {"rope_type": "default", "mrope_section": [16, 24, 24]}},
}
_REDUCED = {"num_attention_heads": 4, "attention_head_dim": 64, "num_layers": 4}
REDUCED = {
    "cogvideox": _REDUCED | {"sample_width": 24, "sample_height": 16, "sample_frames": 17},
    "wan": _REDUCED | {"ffn_dim": 1024},
    "cosmos": _REDUCED,
}


def quietly() -> None:
    logging.getLogger("kinemask").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    for library in (diffusers, transformers):
        library.utils.logging.set_verbosity_error()
        library.utils.logging.disable_progress_bar()
    sys.modules["cosmos_guardrail"] = cosmos_guardrail  # the models are random, and every side gets this stand-in


def shape_of(family: str, true_size: bool = GPU) -> tuple[tuple[int, int], int]:
    """The size and frame count of the family's bundled config."""
    world = load_config(family).world
    return (world.size, world.frames) if true_size else ((192, 128), 17)


def saved(family: str, folder: Path) -> Path:
    """A whole pipeline that this machine can run."""
    if not GPU:
        return tiny.SAVERS[family](folder, **REDUCED[family])
    with torch.device("cuda"), default_dtype(torch.bfloat16):
        tiny.SAVERS[family](folder, vae=tiny.TRUE_VAES[family], text=TEXT_ENCODERS[family], **tiny.TRUE_SIZES[family])
    torch.cuda.empty_cache()
    return folder


def outlined(family: str, folder: Path) -> Backbone:
    """True-size configs, over weights that do not match them."""
    tiny.SAVERS[family](folder)
    for part, changes in {"transformer": tiny.TRUE_SIZES[family], "vae": tiny.TRUE_VAES[family]}.items():
        file = folder / part / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return open_backbone(folder, "bfloat16", Runtime("cpu"))


def text_encoder(family: str, backbone: Backbone) -> torch.nn.Module:
    """At true size, but for the few layers that Cosmos has for pictures. Call it where tensors hold no data."""
    config = backbone.folder.config("text_encoder/config.json")
    words = config.get("text_config", config)
    words |= TEXT_ENCODERS[family] | ({"layer_types": None} if family == "cosmos" else {})
    network = getattr(transformers, config["architectures"][0])
    with default_dtype(backbone.dtype):
        return network(network.config_class.from_dict(config))


def blank_controlnet(backbone: Backbone) -> ControlNet:
    return ControlNet(
        Layout(backbone.anatomy.family, backbone.config | {"num_layers": LAYERS}, projection=width_of(backbone.config))
    )


@contextmanager
def default_dtype(dtype: torch.dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)
