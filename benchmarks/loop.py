"""Our generation beside each family's stock pipeline, on random models small enough for a CPU."""

import logging
import statistics
import sys
import tempfile
from itertools import count
from pathlib import Path

import torch

from kinemask.backbones import open_backbone
from kinemask.runtime import Runtime
from kinemask.sampling import generate, settings_for
from tests.support import tiny
from tests.support.pictures import disc_push
from tests.support.stand_ins import cosmos_guardrail

from .timing import seconds, show

MODEL = {"num_attention_heads": 4, "attention_head_dim": 64, "num_layers": 4}
SIZE, FRAMES, STEPS, PAIRS = (192, 128), 17, 20, 9
OWN_SETTINGS = {
    "cogvideox": {"sample_width": SIZE[0] // 8, "sample_height": SIZE[1] // 8, "sample_frames": FRAMES},
    "wan": {"ffn_dim": 1024},
    "cosmos": {},
}


def compare(family: str, folder: Path) -> None:
    tiny.SAVERS[family](folder, **MODEL, **OWN_SETTINGS[family])
    backbone = open_backbone(folder)
    pipeline = tiny.stock_pipeline(family, folder, backbone.dtype).to(Runtime().device)
    pipeline.set_progress_bar_config(disable=True)
    push, fresh = disc_push(SIZE, (80, 64), 20, (30, 0)), count(1)

    def ours() -> None:  # with new prompts each time, so that our cache of embeddings does not help
        settings = settings_for(backbone, size=SIZE, frames=FRAMES, steps=STEPS, negative_prompt="the " * next(fresh))
        generate(push, tiny.PROMPT + " the" * next(fresh), backbone, None, settings)

    def stock() -> None:
        options = {"width": SIZE[0], "height": SIZE[1], "num_frames": FRAMES, "num_inference_steps": STEPS}
        pipeline(image=push.picture, prompt=tiny.PROMPT, generator=torch.Generator(), output_type="np", **options)

    pairs = [(seconds(ours), seconds(stock)) for _ in range(PAIRS + 1)][1:]
    show(f"{family}: ours", statistics.median(first for first, _ in pairs))
    show(f"{family}: stock pipeline", statistics.median(second for _, second in pairs))
    ratio = statistics.median(a / b for a, b in pairs)
    show(f"{family}: ours / stock, median of {PAIRS} pairs", ratio, "x", "<= 1.02")


if __name__ == "__main__":
    logging.getLogger("kinemask").setLevel(logging.ERROR)
    sys.modules["cosmos_guardrail"] = cosmos_guardrail  # the models are random, and both sides get this stand-in
    for name in sys.argv[1:] or OWN_SETTINGS:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, Path(scratch))
