"""Nano as a core MODEL and VAE, so that stock samplers can be tried on a model that has learned."""

import importlib
import json
import re
from types import SimpleNamespace

import comfy.model_patcher
import comfy.sd
import numpy as np
import torch
from comfy import model_sampling, supported_models
from comfy.patcher_extension import WrappersMP
from safetensors.torch import load_file

import nodes

from .measuring import node

RENAMES = (
    ("^transformer_blocks", "blocks"),
    (r"time_embedding\.", "time_embedding_"),
    (r"attn1\.to_out\.0", "attn_out"),
    (r"attn1\.(to_)?", ""),
    (r"ff\.net\.0\.proj", "ff_proj"),
    (r"ff\.net\.2", "ff_out"),
)


def library(name):
    pack = nodes.NODE_CLASS_MAPPINGS["KineMaskGuide"].__module__.removesuffix(".nodes.patching")
    return importlib.import_module(f"{pack}.kinemask.{name}")


def as_flow(levels):
    """A flow's latents are a diffusion model's of the same noise level, scaled."""

    def predict(executor, x, timestep, *arguments, **options):
        level, (noisy, picture) = timestep.view(-1, 1, 1, 1, 1) / 1000, x.chunk(2, dim=1)
        norm, nearest = torch.hypot(level, 1 - level), (levels - level.view(-1, 1)).abs().argmin(dim=1)
        v = executor(torch.cat([noisy / norm, picture], dim=1), nearest.float(), *arguments, **options)
        return (noisy - ((1 - level) * noisy / norm - level * v) / norm) / level

    return predict


@node(("MODEL",), sampling="STRING")
def NanoModel(sampling):
    """`sampling` is v, flow, or core's own for CogVideoX."""
    folder = library("base.defaults").NANO_FOLDER / "backbone" / "transformer"
    keys = "num_attention_heads attention_head_dim in_channels num_layers text_embed_dim time_embed_dim"
    config = json.loads((folder / "config.json").read_text())
    config = {key: config[key] for key in keys.split()} | {"image_model": "cogvideox"}
    kind = supported_models.CogVideoX_I2V(
        config | {"use_rotary_positional_embeddings": True, "spatial_interpolation_scale": 1}
    )
    kind.set_inference_dtype(torch.float32, None)
    kind.latent_format.scale_factor = 1.0
    model, tensors = kind.get_model({}), {}
    for key, tensor in load_file(folder / "diffusion_pytorch_model.safetensors").items():
        for pattern, replacement in RENAMES:
            key = re.sub(pattern, replacement, key)
        tensors[key] = tensor
    model.diffusion_model.load_state_dict(tensors)
    patcher, sigmas = (
        comfy.model_patcher.ModelPatcher(model, torch.device("cpu"), torch.device("cpu")),
        model.model_sampling.sigmas,
    )
    if sampling == "v":
        model.model_sampling = type("V", (model_sampling.ModelSamplingDiscrete, model_sampling.V_PREDICTION), {})(kind)
    elif sampling == "flow":
        model.model_sampling = type("Flow", (model_sampling.ModelSamplingDiscreteFlow, model_sampling.CONST), {})(kind)
        model.model_sampling.set_parameters(shift=5.0)
        patcher.add_wrapper(WrappersMP.DIFFUSION_MODEL, as_flow(sigmas / (1 + sigmas)))
    return (patcher,)


@node(("VAE",), like="VAE")
def NanoVAE(like):
    """Nano's codec in a core VAE of the same compression, such as Wan2.1's."""
    nano, vae = library("backbones.nano"), comfy.sd.VAE(like.get_sd())
    codec = nano.BlockCodec()
    codec.load_state_dict(load_file(library("base.defaults").NANO_FOLDER / "backbone" / nano.CODEC_FILE))
    vae.first_stage_model = codec
    return (vae,)


@node(("CONDITIONING", "LATENT"), vae="VAE", image="IMAGE")
def NanoStart(vae, image):
    picture = vae.encode(image[:1]).repeat(1, 1, 5, 1, 1)
    return [[torch.zeros(1, 1, 8), {"concat_latent_image": picture}]], {"samples": torch.zeros_like(picture)}


@node(("KINEMASK_DRAFT", "IMAGE"), file="STRING")
def GivenDraft(file):
    """A guide from a file, in place of a simulated one."""
    with np.load(file) as arrays:
        draft = type("Given", (), {"frames": torch.from_numpy(arrays["frames"]) / 255, "masks": arrays["masks"]})()
    draft.stage = SimpleNamespace(fit=SimpleNamespace(centred=True), size=draft.masks.shape[:0:-1])
    return draft, draft.frames[:1]


NODES = NanoModel, NanoVAE, NanoStart, GivenDraft
