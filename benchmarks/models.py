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

from kinemask.backbones import Backbone
from kinemask.backbones.folder import NETWORKS, ModelFolder
from kinemask.controlnet import ControlNet, Layout
from kinemask.controlnet.network import LAYERS, width_of
from kinemask.research.config import load_config
from kinemask.runtime import Runtime
from kinemask.runtime.state_dicts import cast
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
    | {"num_attention_heads": 28, "num_key_value_heads": 4, "layer_types": None}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}},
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
    """A whole pipeline that this machine can run. On a GPU its weights are drawn as it loads, which spares the disk."""
    if not GPU:
        return tiny.SAVERS[family](folder, **REDUCED[family])
    ModelFolder._load = lambda self, network, part, dtype: drawn(network, self.path / part, dtype)
    return outlined(family, folder)


def outlined(family: str, folder: Path) -> Path:
    """True-size configs, over weights that do not match them."""
    tiny.SAVERS[family](folder)
    sizes = {"transformer": tiny.TRUE_SIZES, "vae": tiny.TRUE_VAES, "text_encoder": TEXT_ENCODERS}
    for part, changes in sizes.items():
        file = folder / part / "config.json"
        config = json.loads(file.read_text())
        config.get("text_config", config).update(changes[family])  # Cosmos's few layers for pictures stay small
        file.write_text(json.dumps(config))
    return folder


def built(network: type, folder: Path, dtype: torch.dtype) -> torch.nn.Module:
    """From its config alone."""
    config = json.loads((folder / "config.json").read_text())
    with default_dtype(dtype):
        if issubclass(network, diffusers.ModelMixin):
            return network.from_config(config)
        model = network(network.config_class.from_dict(config))
    if hasattr(model, "shared"):  # T5's files hold this table once
        model.set_input_embeddings(model.shared)
    return model


def drawn(network: type, folder: Path, dtype: torch.dtype) -> torch.nn.Module:
    """On the GPU, with the same random weights each time."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = built(network, folder, dtype)
    cast(model, dtype)
    return model.eval()


def class_of(folder: Path, part: str) -> type:
    library, name = json.loads((folder / "model_index.json").read_text())[part]
    return getattr(sys.modules[library], name)


def stock_pipeline(family: str, folder: Path) -> diffusers.DiffusionPipeline:
    runtime = Runtime()
    parts = {part: drawn(class_of(folder, part), folder / part, runtime.dtype) for part in NETWORKS} if GPU else {}
    return tiny.stock_pipeline(family, folder, runtime.dtype, **parts).to(runtime.device)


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
