"""`fast` beside `reference` and beside fewer steps, on nano's held-out clips: `python -m benchmarks.fast [CLIPS]`.

Nano reads no text, so its guidance would change nothing. The second case gives the negative prompt an embedding that
nano never saw, which makes guidance strong, as it is in a real backbone.
"""

import statistics
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import torch

from kinemask.backbones import Backbone, open_backbone
from kinemask.controlnet import open_controlnet
from kinemask.research.dataset.clips import Clip
from kinemask.research.evaluation import metrics
from kinemask.research.evaluation.comparison import compare
from kinemask.research.evaluation.segmenters import ByColour
from kinemask.sampling import generate, settings_for
from tests.support import worlds
from tests.support.guides import cut_and_drag

from .guided import SEEDS
from .models import quietly
from .timing import show


def case(name: str, clips: list[Clip], backbone: Backbone, guided: bool = False, **options: object) -> None:
    controlnet, rows = None if guided else open_controlnet("nano"), defaultdict(list)
    for clip in clips:
        true, truth = clip.video().as_bytes(), clip.truth()
        guide = cut_and_drag(true[0], truth.labels) if guided else None
        make = partial(generate, truth.push(true[0]), "", backbone, controlnet, guide=guide)
        for take in compare(make, settings_for(backbone, controlnet, seed=clip.seed, **options), guided):
            video = take.video.as_bytes()
            iou = metrics.score(video, ByColour()(video, truth), true, truth)["iou"]
            rows[take.name].append((take.seconds, take.psnr, iou))
    reference = statistics.median(seconds for seconds, *_ in rows["reference"])
    for take, values in rows.items():
        seconds, psnrs, ious = zip(*values, strict=True)
        show(f"{name}, {take}: IoU", metrics.mean(ious), "", "within 0.02" if take == "fast" else "")
        if take != "reference":
            show(f"{name}, {take}: speed", reference / statistics.median(seconds), "x", ">= 4" * (take == "fast"))
            show(f"{name}, {take}: PSNR from the reference", statistics.mean(psnrs), "dB")


def with_a_negative_prompt() -> Backbone:
    backbone, noise = open_backbone("nano"), torch.randn(1, 1, 8, generator=torch.Generator().manual_seed(0))
    backbone.text._embed = lambda prompt, _: noise * bool(prompt)
    return backbone


def main(count: int = len(SEEDS)) -> None:
    quietly()
    with tempfile.TemporaryDirectory() as scratch:
        clips = worlds.dataset(Path(scratch), split="test", seeds=SEEDS[:count]).clips
        case("Nano, ControlNet", clips, open_backbone("nano"), guidance=6)
        case("Nano, strong guidance", clips, with_a_negative_prompt(), guidance=6, negative_prompt="noise")
        case("Nano, Guided", clips, open_backbone("nano"), guided=True, guidance=6)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
