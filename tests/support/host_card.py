"""Run by the host's Python: takes models of true size through its real loader, onto a card that only keeps accounts.

Its argument is the host's folder. It prints what the card held at each stage, in each VRAM mode.
"""

import importlib
import importlib.util
import json
import sys
from pathlib import Path

import torch

ROOT, CARD, GB = Path(__file__).parents[2], torch.device("meta"), 10**9
CAPACITY = 24 * GB
sys.path[0] = sys.argv[1]

spec = importlib.util.spec_from_file_location("pack", ROOT / "__init__.py")
sys.modules["pack"] = importlib.util.module_from_spec(spec)
host, runtimes = (importlib.import_module(f"pack.{name}") for name in ("nodes.host", "kinemask.runtime"))

from comfy.cli_args import args  # noqa: E402

args.cpu = True

from comfy import model_management as memory  # noqa: E402

on_card = {}  # the true bytes of each layer that is there


class Float8(torch.Tensor):
    """As torchao's: it passes for bfloat16, and holds one byte a weight."""

    def __new__(cls, stored):
        tensor = torch.Tensor._make_wrapper_subclass(cls, stored.shape, dtype=torch.bfloat16, device=stored.device)
        tensor.qdata = stored
        return tensor

    def __tensor_flatten__(self):
        return ["qdata"], None

    @classmethod
    def __torch_dispatch__(cls, _function, _types, arguments, _named=None):
        return cls(arguments[0].qdata)


def model(gigabytes, float8=False):
    layers = torch.nn.ModuleList(torch.nn.Linear(1, 1, bias=False) for _ in range(gigabytes))
    for layer in layers:
        weight = torch.empty(1, dtype=torch.float8_e4m3fn if float8 else torch.bfloat16).expand(GB // (2 - float8))
        layer.weight = torch.nn.Parameter(Float8(weight) if float8 else weight, requires_grad=False)
    return runtimes.Weights(lambda _: layers)


def move(module, device, *_, **__):
    for layer in module.modules():
        if isinstance(layer, torch.nn.Linear):
            on_card[layer] = GB * (torch.device(device) == CARD)
    return module


def free(_device=None, torch_free_too=False):
    left = CAPACITY - sum(on_card.values())
    return (left, 0) if torch_free_too else left


def held(stages):
    """For each stage: the gigabytes of its own model on the card, of all models, and that the host counts for it."""
    runtime, found = host.HostRuntime(), []
    for weights, work in stages:
        runtime.bring(weights, work_bytes=work * GB)
        own = sum(on_card.get(layer, 0) for layer in weights.module(runtime))
        found.append([own / GB, sum(on_card.values()) / GB, weights.handle.loaded_size() / GB])
    capacity = runtime.capacity()
    memory.unload_all_models()
    return {"stages": found, "capacity": capacity / GB, "left": sum(on_card.values())}


torch.nn.Module.to, memory.get_free_memory, memory.get_torch_device = move, free, lambda: CARD
memory.lowvram_available = True
results = {}
for mode in ("NO_VRAM", "LOW_VRAM", "NORMAL_VRAM", "HIGH_VRAM", "SHARED"):
    memory.vram_state = memory.VRAMState[mode]
    text, vae, transformer = model(11), model(1), model(10, float8=True)
    results[mode] = held([(text, 1), (vae, 14), (transformer, 6), (vae, 20), (text, 1), (transformer, 6)])
print(json.dumps(results))
