"""Nano on held-out clips, with and without a cut-and-drag animation of the true motion to guide it.

With a ComfyUI, also as a core MODEL under the stock samplers. An argument is the first of 100 other seeds.
"""

import logging
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from kinemask.backbones import open_backbone
from tests.support import host, worlds
from tests.support.flow_nano import flow_nano
from tests.support.guides import mean_scores
from tests.support.native import nano_iou, native_host

from .timing import show

SEEDS = range(424242, 424342)  # the test set of docs/benchmarks.md
RELEASES = 0.95, 0.85, 0.7, 0.5, 0.0


def row(name: str, iou: Callable[..., float], target: str = "") -> None:
    show(f"{name}: unguided", iou(False), "IoU")
    show(f"{name}: guided, by default", iou(True), "IoU", target)
    for release in RELEASES:
        show(f"{name}: released at {release}", iou(True, release_level=release), "IoU")


def main(folder: Path, seeds: range) -> None:
    clips = worlds.dataset(folder / "clips", split="test", seeds=seeds).clips

    def own(backbone: object, steps: int, guided: bool, **levels: float) -> float:
        return mean_scores(clips, backbone, guided=guided, steps=steps, **levels)["iou"]

    row("Our Sampler, flow, UniPC, 4 steps", partial(own, flow_nano(), 4), ">= 0.58")
    row("Our Sampler, flow, UniPC, 20 steps", partial(own, flow_nano(), 20))
    row("Our Sampler, DDIM, 10 steps", partial(own, open_backbone("nano"), 10))
    if host.MISSING:
        sys.exit(host.WHY)
    with native_host(folder) as client:

        def stock(sampling: str, sampler: dict[str, int], guided: bool, **levels: float) -> float:
            return nano_iou(client, clips, sampling, guided, levels, **sampler)

        row("KSampler, Euler, 10 steps", partial(stock, "v", {"steps": 10}), ">= 0.58")
        row("Two experts, flow, Euler, 4 steps", partial(stock, "flow", {"steps": 4, "split": 2}), ">= 0.58")


if __name__ == "__main__":
    logging.getLogger("kinemask").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), range(int(sys.argv[1]), int(sys.argv[1]) + 100) if sys.argv[1:] else SEEDS)
