"""Our generation beside the stock pipeline's, on a random CogVideoX small enough for a CPU."""

import statistics
import tempfile
from itertools import count
from pathlib import Path

import torch
from diffusers import CogVideoXImageToVideoPipeline

from kinemask.backbones import open_backbone
from kinemask.runtime import Runtime
from kinemask.sampling import generate, settings_for
from tests.support import tiny
from tests.support.pictures import disc_push

from .timing import seconds, show

MODEL = {"num_attention_heads": 4, "attention_head_dim": 64, "num_layers": 4, "sample_width": 24, "sample_height": 16}
FRAMES, STEPS, PAIRS = 17, 20, 9


def main(folder: Path) -> None:
    tiny.save_backbone(folder, **MODEL, sample_frames=FRAMES)
    backbone = open_backbone(folder)
    pipeline = CogVideoXImageToVideoPipeline.from_pretrained(folder, dtype=backbone.dtype).to(Runtime().device)
    pipeline.set_progress_bar_config(disable=True)
    push, fresh = disc_push(backbone.spec.size, (80, 64), 20, (30, 0)), count()

    def ours() -> None:  # with new prompts each time, so that our cache of embeddings does not help
        settings = settings_for(backbone, steps=STEPS, negative_prompt="the " * next(fresh))
        generate(push, tiny.PROMPT + " the" * next(fresh), backbone, None, settings)

    def stock() -> None:
        options = {"num_frames": FRAMES, "num_inference_steps": STEPS, "output_type": "np"}
        pipeline(push.picture, tiny.PROMPT, generator=torch.Generator().manual_seed(0), **options)

    pairs = [(seconds(ours), seconds(stock)) for _ in range(PAIRS + 1)][1:]
    show("Ours", statistics.median(first for first, _ in pairs))
    show("Stock pipeline", statistics.median(second for _, second in pairs))
    show(f"Ours / stock, median of {PAIRS} pairs", statistics.median(a / b for a, b in pairs), "x", "<= 1.02")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
