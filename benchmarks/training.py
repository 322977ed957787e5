"""Training samples a second, on random weights: true-size on a GPU, reduced on a CPU. The loader's are true-size."""

import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import torch
from accelerate import Accelerator
from safetensors.torch import save_file
from torch.utils.data import DataLoader

from kinemask.backbones import open_backbone
from kinemask.controlnet import ControlNet
from kinemask.research.config import load_config
from kinemask.research.training.loop import Objective, fit
from kinemask.research.training.samples import Entry, Samples, entries_of, fill_cache
from kinemask.runtime import Runtime
from tests.support import worlds

from .loop import a_step, now
from .models import FAMILIES, GB, GPU, quietly, saved, shape_of
from .timing import show

STEPS, DRAWS = 4, 24


class _Enough(Exception):
    """Ends a run before it saves its state."""


def steps(family: str, folder: Path, offload: bool) -> None:
    config, (size, frames), runtime, times = load_config(family), shape_of(family), Runtime(), []
    clips = worlds.dataset(folder / "clips", config.world.model_copy(update={"size": size, "frames": frames}))
    recipe = config.controlnet.model_copy(update={"offload": offload} | ({} if GPU else {"workers": 0}))
    backbone = open_backbone(folder / "model", runtime=runtime)
    fill_cache(entries := entries_of([clips], backbone, runtime), slice(None), backbone, runtime)
    runtime.clear()
    network = ControlNet.from_backbone(backbone, recipe.layers, runtime)
    objective = Objective(backbone, backbone.transformer.on_device(runtime), network, recipe, frames)

    def after_step(step: int, _: object) -> None:
        times.append(now())
        if step == STEPS:
            raise _Enough

    if GPU:
        torch.cuda.reset_peak_memory_stats()
    accelerator = Accelerator(mixed_precision=recipe.precision)
    try:
        fit(objective, Samples(entries, recipe, 1), recipe, folder / "state.pt", accelerator, after_step)
    except _Enough:
        accelerator.free_memory()
    name = f"{family}, the optimiser in RAM" if offload else family
    show(f"{name}: training samples", recipe.batch / a_step(times), "a s")
    if GPU:
        show(f"{name}: peak", torch.cuda.max_memory_allocated() / GB, "GB", "< 24" * (offload and family == "wan"))


def loader(folder: Path) -> None:
    """Stage 1, whose control video is the dearest to draw, through one worker."""
    config, latents, text = load_config("wan"), folder / "latents.safetensors", folder / "text.safetensors"
    save_file(
        {"clean": torch.zeros(48, 13, 30, 44).bfloat16(), "picture": torch.zeros(48, 1, 30, 44).bfloat16()}, latents
    )
    save_file({"text": torch.zeros(512, 4096).bfloat16()}, text)
    entries = [
        Entry(clip, "", latents, text) for clip in worlds.dataset(folder / "clips", config.world, seeds=range(2)).clips
    ]
    batches = DataLoader(Samples(entries, config.controlnet, 1), sampler=range(DRAWS), num_workers=1)
    times = [time.perf_counter() for _ in islice(batches, DRAWS)]
    show("wan at true size: samples loaded by one worker", 1 / a_step(times), "a s")


def main(families: tuple[str, ...] = FAMILIES) -> None:
    quietly()
    print(f"True size, on {torch.cuda.get_device_name()}." if GPU else "Reduced models on the CPU. GPU: not measured.")
    for family in families:
        with tempfile.TemporaryDirectory() as scratch:
            saved(family, Path(scratch) / "model")
            for offload in (True, False):
                try:
                    steps(family, Path(scratch), offload)
                except torch.OutOfMemoryError:
                    print(f"{family}, offload = {offload}: out of memory.")
    with tempfile.TemporaryDirectory() as scratch:
        loader(Path(scratch))


if __name__ == "__main__":
    main(tuple(sys.argv[1:]) or FAMILIES)
