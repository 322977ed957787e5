"""Our generation beside each family's stock pipeline, on random weights: true-size on a GPU, reduced on a CPU."""

import gc
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import count, pairwise
from pathlib import Path

import torch

from kinemask.backbones import Backbone, open_backbone
from kinemask.base.progress import Preview
from kinemask.base.video import Video
from kinemask.controlnet import Checkpoint, ControlNet, open_controlnet, save_controlnet
from kinemask.errors import KineMaskError
from kinemask.research.evaluation.comparison import psnr
from kinemask.runtime import Runtime
from kinemask.sampling import generate, settings_for
from tests.support import tiny
from tests.support.pictures import disc_push

from .models import FAMILIES, GB, GPU, quietly, saved, shape_of, stock_pipeline
from .timing import seconds, show

STEPS, PAIRS = (4, 1) if GPU else (20, 5)
KERNELS = {
    "compiled": ({"compile": True}, ">= 1.3"),
    "compiled, sage": ({"compile": True, "attention": "sage"}, ""),
    "compiled, float8": ({"compile": True, "precision": "float8"}, ">= 1.7"),
}
_fresh = count(1)


def now() -> float:
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


class Stopwatch(Runtime):
    def __init__(self) -> None:
        super().__init__()
        self.times: dict[str, list[float]] = defaultdict(list)

    def report(self, stage: str, done: int, total: int, preview: Preview | None = None) -> None:
        self.times[stage].append(now())

    def lasted(self, stage: str) -> float:
        return self.times[stage][-1] - self.times[stage][0]


def a_step(times: list[float]) -> float:
    return statistics.median(after - before for before, after in pairwise(times))


def ours(
    backbone: Backbone,
    runtime: Stopwatch,
    controlnet: Checkpoint | None = None,
    fresh: bool = False,
    **options: object,
) -> Video:
    """A fresh run has prompts and a picture that our caches have not seen, since the stock pipelines keep none."""
    (size, frames), variant = shape_of(backbone.anatomy.family), next(_fresh) if fresh else 0
    negative, prompt = backbone.spec.negative_prompt + " the" * variant, tiny.PROMPT + " the" * variant
    settings = settings_for(backbone, controlnet, size=size, frames=frames, negative_prompt=negative, **options)
    runtime.times.clear()
    return generate(disc_push(size, (80 + variant, 64), 20, (30, 0)), prompt, backbone, controlnet, settings, runtime)


def stock_run(family: str, folder: Path) -> Callable[[], list[float]]:
    """It returns the time after each step."""
    pipeline = stock_pipeline(family, folder)
    pipeline.set_progress_bar_config(disable=True)
    size, frames = shape_of(family)
    options = {"width": size[0], "height": size[1], "num_frames": frames, "num_inference_steps": STEPS}
    options["negative_prompt"] = open_backbone(folder).spec.negative_prompt

    def run() -> list[float]:
        times, picture = [], disc_push(size, (80, 64), 20, (30, 0)).picture
        note = lambda *_: times.append(now()) or {}  # noqa: E731
        pipeline(image=picture, prompt=tiny.PROMPT, output_type="np", callback_on_step_end=note, **options)
        return times

    return run


def measured(name: str, work: Callable[[], object], runs: int = PAIRS) -> float:
    if GPU:
        torch.cuda.reset_peak_memory_stats()
    taken = statistics.median(seconds(work) for _ in range(runs))
    show(name, taken)
    if GPU:
        show(f"{name}: peak", torch.cuda.max_memory_allocated() / GB, "GB")
    return taken


def stages(family: str, backbone: Backbone, runtime: Stopwatch, folder: Path) -> None:
    """Of a whole video with a ControlNet, once the models are loaded."""
    with runtime.device:
        save_controlnet(ControlNet.from_backbone(backbone).to(backbone.dtype), folder / "net.safetensors", family, 2)
    controlnet = open_controlnet(folder / "net.safetensors")
    video = ours(backbone, runtime, controlnet, steps=1)
    with torch.no_grad():
        show(f"{family}: text encoding", seconds(lambda: backbone.text.embed(["the", "the block"], runtime).cpu()))
    measured(f"{family}, ControlNet, fast", partial(ours, backbone, runtime, controlnet, True, quality="fast"), 1)
    show(f"{family}, ControlNet: a call of the models", a_step(runtime.times["Sampling"]))
    show(f"{family}: decoding", runtime.lasted("Decoding"))
    show(f"{family}: saving", seconds(partial(video.save, folder / "video.mp4")))
    for card in (12, 8) if GPU else ():
        small_card(f"{family}, ControlNet, on {card} GB", card, runtime, partial(ours, backbone, runtime, controlnet))


def small_card(name: str, gigabytes: int, runtime: Stopwatch, make: Callable[..., Video]) -> None:
    """The allocator is held to such a card, less a gigabyte for the desktop."""
    runtime.clear()
    torch.cuda.empty_cache()
    limit = (gigabytes - 1) * 2**30
    torch.cuda.set_per_process_memory_fraction(min(1.0, limit / torch.cuda.mem_get_info()[1]))
    runtime.capacity = lambda: limit - 2**29
    try:
        measured(f"{name}, 2 steps", partial(make, fresh=True, steps=2), 1)
        show(f"{name}: a call of the models", a_step(runtime.times["Sampling"]))
    except KineMaskError as error:
        print(f"{name}: failed. {error}")
    finally:
        del runtime.capacity
        torch.cuda.set_per_process_memory_fraction(1.0)


def kernels(family: str, folder: Path, plain: Video, stock_step: float) -> None:
    for name, (options, target) in KERNELS.items():
        runtime = Stopwatch()
        try:
            video = ours(open_backbone(folder, runtime=runtime, **options), runtime, steps=STEPS)
        except KineMaskError as error:
            print(f"{family}, {name}: not measured. {error}")
            continue
        show(
            f"{family}, {name}: a step's speed / stock",
            stock_step / a_step(runtime.times["Sampling"]),
            "x",
            target * GPU,
        )
        show(f"{family}, {name}: PSNR from the plain video", psnr(video, plain), "dB")


def compare(family: str, folder: Path) -> None:
    stock = stock_run(family, saved(family, folder / "model"))
    stock_step = a_step(stock())
    theirs = measured(f"{family}, {STEPS} steps: stock pipeline", stock)
    del stock
    gc.collect()  # so that the peaks below are ours alone
    backbone, runtime = open_backbone(folder / "model"), Stopwatch()
    plain = ours(backbone, runtime, steps=STEPS)
    show(f"{family}: a step's speed / stock", stock_step / a_step(runtime.times["Sampling"]), "x")
    taken = measured(f"{family}, {STEPS} steps: ours", partial(ours, backbone, runtime, fresh=True, steps=STEPS))
    show(f"{family}, {STEPS} steps: ours / stock", taken / theirs, "x", "<= 1.02")
    stages(family, backbone, runtime, folder)
    del backbone, runtime
    gc.collect()
    kernels(family, folder / "model", plain, stock_step)


def main(families: tuple[str, ...] = FAMILIES) -> None:
    quietly()
    print(f"True size, on {torch.cuda.get_device_name()}." if GPU else "Reduced models on the CPU. GPU: not measured.")
    for family in families:
        with tempfile.TemporaryDirectory() as scratch:
            compare(family, Path(scratch))


if __name__ == "__main__":
    main(tuple(sys.argv[1:]) or FAMILIES)
