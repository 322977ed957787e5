"""Nodes that show a test what happens inside the host, and Time-to-Move's published loop to hold it against."""

import copy
import time
import uuid
from collections import Counter
from itertools import pairwise
from pathlib import Path

import comfy.model_base
import comfy.model_patcher
import comfy.sample
import comfy.samplers
import comfy.sd
import comfy.supported_models
import folder_paths
import torch
from comfy.patcher_extension import WrappersMP
from safetensors.torch import load_file, save_file

COUNTS = Counter()


def node(outputs=(), **inputs):
    """Makes a node of a function, from the types of its outputs and inputs."""

    def make(function):
        spec = {"optional": {name: (kind, {}) for name, kind in inputs.items()}}
        members = {"INPUT_TYPES": classmethod(lambda _: spec), "run": staticmethod(function), "FUNCTION": "run"}
        return type(function.__name__, (), members | {"RETURN_TYPES": outputs, "OUTPUT_NODE": not outputs})

    return make


def streams(samples):
    return list(samples.unbind()) if samples.is_nested else [samples]


def dumped(tensors):
    path = Path(folder_paths.get_temp_directory()) / f"{uuid.uuid4().hex}.safetensors"
    path.parent.mkdir(exist_ok=True)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path)
    return {"ui": {"tensors": [str(path)]}}


@node(latent="LATENT", image="IMAGE", mask="MASK")
def Dump(latent=None, **others):
    return dumped(dict(zip(("video", "audio"), streams(latent["samples"]) if latent else [], strict=False)) | others)


def _counted(name, function):
    def counting(*arguments, **options):
        start = time.perf_counter()
        result = function(*arguments, **options)
        COUNTS.update({name: 1, f"{name} seconds": time.perf_counter() - start})
        return result

    return counting


comfy.sd.VAE.encode = _counted("encodings", comfy.sd.VAE.encode)
comfy.samplers.calc_cond_batch = _counted("predictions", comfy.samplers.calc_cond_batch)


@node(after="LATENT", nonce="STRING")
def Counts(**_):
    """Since it last ran."""
    counts = dict(COUNTS)
    COUNTS.clear()
    return {"ui": {"counts": [counts]}}


@node(("MODEL",), model="MODEL", share="FLOAT")
def Watched(model, share=0.0):
    """Counts the rows that the model and its ControlNet compute, with this share of their weights offloaded."""

    def prepare(executor, patcher, *arguments, **options):
        prepared = executor(patcher, *arguments, **options)
        for name, each in zip(("model", "network"), (patcher, *prepared[2]), strict=False):
            if share:
                each.partially_unload(each.offload_device, each.loaded_size() - (1 - share) * each.model_size())
            COUNTS.update({f"{name} bytes": each.model_size(), f"{name} bytes loaded": each.loaded_size()})
        return prepared

    def predict(executor, x, *arguments, **options):
        COUNTS["model calls"] += len(x)
        networks = model.get_additional_models()
        count = lambda _, inputs: COUNTS.update({"network calls": len(inputs[0])})  # noqa: E731
        hooks = [each.model.trunk.blocks[0].register_forward_pre_hook(count) for each in networks]
        try:
            return executor(x, *arguments, **options)
        finally:
            for hook in hooks:
                hook.remove()

    watched = model.clone()
    watched.add_wrapper(WrappersMP.PREPARE_SAMPLING, prepare)
    watched.add_wrapper(WrappersMP.APPLY_MODEL, predict)
    return (watched,)


def latent_frame_of(vae, count):
    """For each frame, the first latent frame that depends on it. The VAE is causal, so it can be asked."""
    video = torch.rand(count, 32, 32, 3)
    plain, found = vae.encode(video), []
    for frame in range(count):
        changed = video.clone()
        changed[frame] = 1 - changed[frame]
        change = (vae.encode(changed) - plain).abs().amax(dim=(0, 1, 3, 4))
        found.append(int((change > 1e-5).nonzero()[0]))
    # Hunyuan's has attention across all frames, so its stated compression has to serve.
    return torch.tensor(found) if found[-1] else (torch.arange(count) + 3) // 4


@node(("LATENT", "LATENT"), vae="VAE", frames="IMAGE", masks="MASK")
def Encoded(vae, frames, masks):
    """A draft's latents and its latent masks, worked out apart from the pack."""
    clean, owners = vae.encode(frames), latent_frame_of(vae, len(frames))
    union = torch.stack([masks[owners == index].amax(0) for index in range(clean.shape[2])])
    return {"samples": clean}, {"samples": torch.nn.functional.adaptive_max_pool2d(union, clean.shape[3:])}


@node(
    ("SAMPLER",), model="MODEL", latent="LATENT", clean="LATENT", inside="LATENT",
    seed="INT", held="INT", offset="INT", begins="BOOLEAN",
)  # fmt: skip
def TimeToMove(model, latent, clean, inside, seed, held, offset=0, begins=True):
    """The loop of the authors' wan_pipeline.py, with Euler: one noise, and latents overwritten after each step."""
    shape, count = streams(latent["samples"])[0].shape, clean["samples"].shape[2]
    reference = model.get_model_object("latent_format").process_in(clean["samples"])
    noise = streams(comfy.sample.prepare_noise(latent["samples"], seed))[0][:, :, offset : offset + count]

    def overwrite(x, sigma, mask):
        video = x.view(len(x), -1)[:, : shape[1:].numel()].view(shape)[:, :, offset : offset + count]
        video.copy_(video * (1 - mask) + ((1 - sigma) * reference + sigma * noise) * mask)

    def loop(denoise, x, sigmas, extra_args, **_):
        free = 1
        if "noise_mask" in latent:
            free = (streams(latent["noise_mask"])[0][:, :1, offset : offset + count] == 1).float()
        if begins:
            overwrite(x, sigmas[0], free)
        for step, (sigma, following) in enumerate(pairwise(sigmas)):
            x = x + (x - denoise(x, sigma.expand(len(x)), **extra_args)) / sigma * (following - sigma)
            if step < held:
                overwrite(x, following, inside["samples"] * free)
        return x

    return (comfy.samplers.KSAMPLER(loop),)


@node(("VAE",), vae="VAE", model="MODEL", file="STRING")
def Scripted(vae, model, file):
    """Encodes anything to the file's `in.control`, and saves beside the file what its network was given."""
    scripted, latents = (
        copy.copy(vae),
        model.get_model_object("latent_format").process_out(load_file(file)["in.control"]),
    )
    scripted.first_stage_model = copy.copy(vae.first_stage_model)
    scripted.first_stage_model.encode = lambda pixels: (
        save_file({"pixels": pixels.contiguous()}, f"{file}.seen") or latents
    )
    return (scripted,)


@node(model="MODEL", file="STRING", rows="INT")
def Prediction(model, file, rows=1):
    """The model's velocity for a file's inputs, through core's sampling. Without `in.picture`, frame 0 is given."""
    given, result = load_file(file), {}
    x, sigma = given["in.latents"].float().repeat(rows, 1, 1, 1, 1), given["in.timestep"].float() / 1000
    text = torch.nn.functional.pad(given["in.text_rows"].float(), (0, 0, 0, 512 - given["in.text_rows"].shape[1]))
    extras, mask, latent = {}, None, model.get_model_object("latent_format").process_out(x)
    if "in.picture" in given:
        extras["noise_concat"] = given["in.picture"].float()
    else:
        mask = torch.ones_like(x[:, :1]).index_fill(2, torch.tensor([0]), 0)

    def once(denoise, _x, _sigmas, extra_args, **_):
        denoise(x, torch.ones(rows), **extra_args)  # as a real run begins
        result["velocity"] = (x - denoise(x, sigma.expand(rows), **extra_args)) / sigma
        return x

    conds, sigmas = [[text, extras]], torch.tensor([1.0, 0.0])
    comfy.sample.sample_custom(model, x, 1.0, comfy.samplers.KSAMPLER(once), sigmas, conds, conds, latent, mask, seed=0)
    return dumped(result)


@node(("MODEL",))
def PictureModel():
    """Stable Diffusion 1.5, without its network."""
    kind = comfy.supported_models.SD15(dict(comfy.supported_models.SD15.unet_config, disable_unet_model_creation=True))
    kind.set_inference_dtype(torch.float32, None)
    return (
        comfy.model_patcher.ModelPatcher(comfy.model_base.BaseModel(kind), torch.device("cpu"), torch.device("cpu")),
    )


NODES = PictureModel, Dump, Counts, Watched, Encoded, TimeToMove, Scripted, Prediction
