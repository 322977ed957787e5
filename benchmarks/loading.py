"""Peak RAM of loading a true-size random transformer as bfloat16. It writes up to 20 GB, and needs 12 GB of RAM.

Linux only. Pages that merely mirror the file are counted apart, since the system takes them back when it needs them.
"""

import json
import multiprocessing
import tempfile
import threading
import time
from pathlib import Path

import diffusers
import psutil
import torch
from safetensors.torch import save_file

from kinemask.backbones import open_backbone
from kinemask.runtime import Runtime
from kinemask.runtime.memory import bytes_of

from .models import GB, outlined, quietly
from .timing import show

STORED = {"cogvideox": torch.bfloat16, "wan": torch.float32}  # as on the Hub
SHARD_BYTES = 5 * GB


def write(family: str, folder: Path) -> None:
    backbone, part = outlined(family, folder), folder / "transformer"
    for file in part.glob("*.safetensors*"):
        file.unlink()
    with torch.device("meta"):
        shapes = getattr(diffusers, backbone.anatomy.transformer_class).from_config(backbone.config).state_dict()
    places, written = {}, 0
    for key, tensor in shapes.items():
        places[key] = f"shard{written // SHARD_BYTES:.0f}.safetensors"
        written += tensor.numel() * STORED[family].itemsize
    noise = torch.randn(max(tensor.numel() for tensor in shapes.values())).to(STORED[family])
    for shard in set(places.values()):
        keys = [key for key in places if places[key] == shard]
        save_file({key: noise[: shapes[key].numel()].view(shapes[key].shape).clone() for key in keys}, part / shard)
    (part / "diffusion_pytorch_model.safetensors.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": places})
    )


def load(family: str, folder: Path) -> None:
    quietly()
    backbone, process, samples = open_backbone(folder, "bfloat16", Runtime("cpu")), psutil.Process(), []

    def watch() -> None:
        while True:
            samples.append(process.memory_info())
            time.sleep(0.005)

    before, start = process.memory_info(), time.perf_counter()
    threading.Thread(target=watch, daemon=True).start()
    transformer = backbone.transformer.module(Runtime("cpu"))
    for parameter in transformer.parameters():
        parameter.sum()  # a mapped tensor takes no room until it is read
    name, weights = f"{family}, stored as {str(STORED[family]).removeprefix('torch.')}", bytes_of(transformer)
    show(f"{name}: loading {weights / GB:.1f} GB", time.perf_counter() - start)
    own = max(each.rss - each.shared for each in samples) - (before.rss - before.shared)
    show(f"{name}: peak RAM / weights", own / weights, "x", "<= 1.2")
    show(f"{name}: the same with the file's pages", (max(each.rss for each in samples) - before.rss) / weights, "x")


def main() -> None:
    quietly()
    for family in STORED:
        with tempfile.TemporaryDirectory() as scratch:
            write(family, Path(scratch))
            fresh = multiprocessing.get_context("spawn").Process(target=load, args=(family, Path(scratch)))
            fresh.start()
            fresh.join()
            if fresh.exitcode:
                raise SystemExit(fresh.exitcode)


if __name__ == "__main__":
    main()
