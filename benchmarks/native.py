"""What Guide and Apply ControlNet cost on ComfyUI's own Wan: `python -m benchmarks.native`.

It starts itself again with the host's Python, and there calls the pack's nodes and core's samplers.
"""

import importlib
import importlib.util
import logging
import statistics
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).resolve().parents[1]
TRUE_SIZE = {"dim": 5120, "ffn_dim": 13824, "num_layers": 40}  # of Wan2.2 14B. Goal Force has a quarter of the layers.
SHAPE = 832, 480, 81
SECONDS = Counter()


def load(name, path):
    spec = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def ours(name):
    return importlib.import_module(f"pack.{name}")


def show(what, value, unit, target=""):
    print(f"{what:70} {value:9.3f} {unit:5} {target and f'target {target}'}", flush=True)


def timed(name, function):
    def timing(*arguments, **options):
        start = time.perf_counter()
        result = function(*arguments, **options)
        SECONDS[name] += time.perf_counter() - start
        return result

    return timing


def randomised(module):
    for parameter in module.parameters():
        parameter.data = torch.randn(parameter.shape) * parameter[0].numel() ** -0.5 / 2
    return module


def expert(dtype=torch.float32, compute=None, device=None, **sizes):
    from comfy import model_patcher, supported_models

    config = {"image_model": "wan2.1", "model_type": "t2v", "in_dim": 36, "num_heads": sizes["dim"] // 128}
    kind = supported_models.WAN21_T2V(config | sizes)
    kind.set_inference_dtype(dtype, compute)
    model = kind.get_model({}, device=device)
    return model_patcher.ModelPatcher(model if device else randomised(model), *[torch.device("cpu")] * 2)


def goal_force(device=None, **sizes):
    module, controlnet = ours("kinemask.controlnet.goal_force"), ours("kinemask.controlnet")
    trunk = {"num_attention_heads": sizes["dim"] // 128, "attention_head_dim": 128, "in_channels": 16}
    trunk |= {"ffn_dim": sizes["ffn_dim"], "num_layers": sizes["num_layers"] // 4}
    layout = controlnet.Layout(module.FAMILY, trunk, projection=sizes["dim"])
    tensors = {key: torch.randn(shape, device=device) / 50 for key, shape in module.shapes(layout).items()}
    return controlnet.Checkpoint("random", layout, tensors, module.SIGNAL, 1.0, "", lowest_level=module.LOWEST_LEVEL)


def sample(high, low, latent):
    """As the 14B template does."""
    import nodes

    text = [[torch.zeros(1, 512, 4096), {}]]
    run = partial(
        nodes.KSamplerAdvanced().sample, noise_seed=0, steps=4, cfg=1, sampler_name="euler", scheduler="simple"
    )
    run = partial(run, positive=text, negative=text)
    [latent] = run(
        high, "enable", latent_image=latent, start_at_step=0, end_at_step=2, return_with_leftover_noise="enable"
    )
    run(low, "disable", latent_image=latent, start_at_step=2, end_at_step=4, return_with_leftover_noise="disable")


def guide(pack):
    """The latents and the draft are true size. The model is tiny, so the share is the worst that it can be."""
    from comfy import samplers, sd
    from comfy.ldm.wan.vae import WanVAE

    nodes, examples = pack.NODE_CLASS_MAPPINGS, ours("kinemask.examples")
    drawing = ours("nodes.wires").Drawing(ours("kinemask.picture").read_picture(examples.PICTURE), (examples.ARROW,))
    sam2, model = ours("kinemask.selection").Segmenter(), expert(dim=128, ffn_dim=256, num_layers=1)
    vae = sd.VAE(randomised(WanVAE(dim=4, z_dim=16, temperal_downsample=[False, True, True])).state_dict())
    vae.encode, samplers.calc_cond_batch = timed("vae", vae.encode), timed("model", samplers.calc_cond_batch)
    latent, rows = {"samples": torch.zeros(1, 16, 21, SHAPE[1] // 8, SHAPE[0] // 8)}, []
    for _ in range(3):
        drafted = nodes["KineMaskDraft"]().run(drawing, sam2, *SHAPE)["result"][2]
        SECONDS.clear()
        timed("plain", sample)(model, model, latent)
        plain, around = SECONDS["plain"], SECONDS["plain"] - SECONDS.pop("model")
        patch = timed("guided", nodes["KineMaskGuide"]().run)
        timed("guided", sample)(*(patch(model, vae, latent, drafted)[0] for _ in range(2)), latent)
        rows.append((plain, SECONDS["guided"] - SECONDS["model"] - SECONDS["vae"] - around))
    plain, added = map(statistics.median, zip(*rows, strict=True))
    show("Plain sampling of 81 frames of 832x480, one block of width 128", plain, "s")
    show("Guide's two nodes and its hold, without the VAE", added, "s")
    show("Guide / sampling", 100 * added / plain, "%", "<= 2")


def controlled(model, checkpoint, x, float8=False):
    signal = torch.zeros_like(x[:, :16], dtype=torch.float32)
    return ours("nodes.host.control").controlled(model, checkpoint, signal, x.shape[2:], 1.0, float8, None)


def call(model, x):
    """One prediction of the transformer, with the model's patches."""
    options = {"wrappers": model.wrappers, "sigmas": np.ones(1)}  # a fake tensor has no value to read
    inputs = x, x.new_full((1,), 1000, dtype=torch.float32), x.new_zeros(1, 512, 4096)
    return lambda: model.model.diffusion_model(*inputs, transformer_options=dict(options))


def controlnet_time(counting):
    sizes, x = {"dim": 512, "ffn_dim": 1384, "num_layers": 8}, torch.randn(1, 36, 6, 30, 52)
    model = expert(**sizes)
    calls = call(model, x), call(controlled(model, goal_force(**sizes), x), x)
    counted = counting.flops(calls[1]) / counting.flops(calls[0])
    ratios = []
    for _ in range(21):
        SECONDS.clear()
        for index, each in enumerate(calls):
            timed(index, each)()
        ratios.append(SECONDS[1] / SECONDS[0])
    show("With Goal Force / plain, width 512: arithmetic", counted, "x")
    show("The same: time", statistics.median(ratios), "x")
    show("Time / arithmetic", statistics.median(ratios) / counted, "x", "<= 1.05")


def controlnet_count(counting):
    from torch._subclasses import FakeTensorMode

    with FakeTensorMode(allow_non_fake_inputs=True):
        x = torch.empty(1, 36, 21, SHAPE[1] // 8, SHAPE[0] // 8, dtype=torch.float16)
        model, checkpoint = expert(torch.float8_e4m3fn, torch.float16, "cpu", **TRUE_SIZE), goal_force(**TRUE_SIZE)
        show("True size: a call of the 14B", counting.flops(call(model, x)) / 1e15, "PFLOP")
        for float8 in (False, True):
            patched, name = controlled(model, checkpoint, x, float8), "float8" if float8 else "16 bits"
            weights = sum(each.model_size() for each in (patched, *patched.get_additional_models()))
            work = counting.peak(call(patched, x))
            show(f"An fp8 14B and Goal Force in {name}: weights", weights / 1e9, "GB")
            show("The same with the peak of activations", (weights + work) / 1e9, "GB", "<= 24" if float8 else "")
        show("A call with Goal Force", counting.flops(call(patched, x)) / 1e15, "PFLOP")


def in_host(comfyui):
    sys.path[0] = comfyui
    from comfy.cli_args import args

    args.cpu = args.use_pytorch_cross_attention = True
    pack, counting = load("pack", ROOT / "__init__.py"), load("counting", ROOT / "benchmarks" / "counting.py")
    importlib.import_module("comfy.utils").set_progress_bar_enabled(False)
    logging.disable(logging.WARNING)
    with torch.no_grad():
        controlnet_count(counting)
        controlnet_time(counting)
        guide(pack)


if __name__ == "__main__":
    if sys.argv[1:]:
        in_host(sys.argv[1])
    else:
        from tests.support import host

        sys.exit(host.WHY if host.MISSING else subprocess.run([host.PYTHON, __file__, host.COMFYUI]).returncode)
