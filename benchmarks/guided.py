"""Nano on held-out clips, with and without a cut-and-drag animation of the true motion to guide it."""

import logging
import tempfile
from pathlib import Path

from kinemask.backbones import open_backbone
from kinemask.controlnet import open_controlnet
from tests.support import worlds
from tests.support.guides import mean_scores

from .timing import show

SEEDS = range(424242, 424342)  # the test set of docs/benchmarks.md


def main(folder: Path) -> None:
    clips, backbone = worlds.dataset(folder, split="test", seeds=SEEDS).clips, open_backbone("nano")

    def iou(what: str, **options: object) -> float:
        scores = mean_scores(clips, backbone, **options)
        show(f"{what}: IoU (struck {scores['iou_struck']:.3f}, follows {scores['follows']:.2f})", scores["iou"], "")
        return scores["iou"]

    for steps in (50, 10):
        plain, guided = (
            iou(f"{steps} steps, unguided", steps=steps),
            iou(f"{steps} steps, guided", steps=steps, guided=True),
        )
        show(f"{steps} steps, guided / unguided", guided / plain, "x", ">= 2")
    iou("50 steps, guided, ControlNet", controlnet=open_controlnet("nano"), guided=True)


if __name__ == "__main__":
    logging.getLogger("kinemask").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
