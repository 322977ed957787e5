"""Run by the host's Python: saves a tiny Wan of the host's own classes as single files, with what they compute.

Its arguments are the host's folder, the models folder, and a SentencePiece model.
"""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

HOST, MODELS, VOCABULARY = map(Path, sys.argv[1:])
sys.path[0] = str(HOST)

from comfy.cli_args import args  # noqa: E402

args.cpu = True

from comfy import latent_formats, ops  # noqa: E402
from comfy.ldm.wan.model import WanModel  # noqa: E402
from comfy.ldm.wan.vae2_2 import WanVAE  # noqa: E402
from comfy.text_encoders.spiece_tokenizer import SPieceTokenizer  # noqa: E402
from comfy.text_encoders.t5 import T5  # noqa: E402

PROMPT = "the red tin hits the blue block"


def filled(model):
    for name, parameter in model.named_parameters():
        scale = parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.1
        parameter.copy_(torch.randn(parameter.shape) * scale + ("norm" in name or "gamma" in name))
    return model.eval()


def save(tensors, name):
    (MODELS / name).parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, MODELS / name)


def transformer():
    shape = {"in_dim": 48, "out_dim": 48, "dim": 256, "num_heads": 2, "ffn_dim": 32, "text_dim": 32, "num_layers": 2}
    model = filled(WanModel(**shape, operations=ops.manual_cast)).half().float()
    save({key: tensor.half() for key, tensor in model.state_dict().items()}, "diffusion_models/wan.safetensors")
    noisy, text = torch.randn(1, 48, 3, 4, 6), torch.randn(1, 512, 32)
    return {"noisy": noisy, "text": text, "prediction": model(noisy, torch.tensor([[0.0, 700, 700]]), text)}


def vae():
    model = filled(WanVAE(dim=4, dec_dim=8, z_dim=48, temperal_downsample=[False, True, True]))
    save(model.state_dict(), "vae/wan.safetensors")
    pixels, scaling = torch.rand(1, 3, 5, 32, 64) * 2 - 1, latent_formats.Wan22()
    latents = scaling.process_in(model.encode(pixels))
    return {"pixels": pixels, "latents": latents, "decoded": model.decode(scaling.process_out(latents)).clamp(-1, 1)}


def text_encoder():
    config = json.loads((HOST / "comfy/text_encoders/umt5_config_xxl.json").read_text())
    config |= {"vocab_size": 200, "d_model": 32, "d_kv": 4, "d_ff": 8, "num_heads": 2, "num_layers": 2}
    model, tokenizer = filled(T5(config, torch.float32, "cpu", ops.manual_cast)), SPieceTokenizer(str(VOCABULARY))
    tensors = model.state_dict() | {"spiece_model": tokenizer.serialize_model()}
    tensors["scaled_fp8"] = torch.zeros(0, dtype=torch.float8_e4m3fn)
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            scale = layer.weight.abs().max() / 448
            stored = (layer.weight / scale).to(torch.float8_e4m3fn)
            tensors |= {f"{name}.weight": stored, f"{name}.scale_weight": scale}
            layer.weight.copy_(stored.float() * scale)
    save(tensors, "text_encoders/umt5.safetensors")
    return {"embedding": model(torch.tensor([tokenizer(PROMPT)["input_ids"]]), None)[0]}


with torch.no_grad():
    torch.manual_seed(0)
    results = transformer() | vae() | text_encoder()
    save_file({name: tensor.contiguous() for name, tensor in results.items()}, MODELS / "wan_truth.safetensors")
