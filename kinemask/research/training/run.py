"""A training run's folder: what may be trained in it, and in which order."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, InitProcessGroupKwargs

from ...backbones import Backbone, as_pixels, open_backbone
from ...backbones.nano import create_nano
from ...base.files import clear_scratch, read_json, write_text
from ...controlnet import open_controlnet
from ...errors import KineMaskError
from ...runtime import Runtime
from ..config import Recipe, first_difference
from ..dataset.clips import Dataset
from .loop import micro_batch
from .samples import BACKBONE_STAGE, Entry, entries_of, fill_cache
from .trainer import Trainer

NEW = "new"
CODEC_CLIPS = 300
# These change how fast a run goes or what it shows, and not what it learns, so a resumed run may change them.
INCIDENTAL = {"micro_batch", "gradient_checkpointing", "offload", "save_every", "sample_every", "workers"}


@dataclass(frozen=True)
class Run:
    folder: Path
    backbone: str
    datasets: Sequence[Dataset]
    recipe: Recipe
    stages: tuple[int, ...]
    start: Path | None = None  # a ControlNet for the first stage to go on from

    def work(self, stage: int) -> Path:
        return self.folder / f"stage{stage}"

    def result(self, stage: int) -> Path:
        return self.folder / ("backbone" if stage == BACKBONE_STAGE else f"stage{stage}.safetensors")


def train_run(run: Run, runtime: Runtime) -> Path | None:
    """The last stage's result, in the main process."""
    timeout = InitProcessGroupKwargs(timeout=timedelta(hours=2))  # the others wait while one makes a sample video
    accelerator = Accelerator(
        cpu=runtime.device.type == "cpu", mixed_precision=run.recipe.precision, kwargs_handlers=[timeout]
    )
    runtime.device = accelerator.device
    _check(run, accelerator.num_processes)
    for stage in run.stages:
        backbone = _open_backbone(run, accelerator, runtime)
        for dataset in run.datasets:
            dataset.check_fits(backbone)
        start = _start_of(run, stage, backbone)
        entries = entries_of(run.datasets, backbone, runtime)
        with accelerator.main_process_first():
            _claim(run, stage, _settings(run, start, entries, backbone, runtime))
        accelerator.wait_for_everyone()  # or the clearing below could take a file that another process is writing
        if not run.result(stage).exists():
            if accelerator.is_main_process:
                backbone.guardrail.screen_prompt(entries[0].caption, runtime)  # now, not at the first sample video
                clear_scratch(run.work(stage))  # a half-written state can take tens of gigabytes
            fill_cache(entries, slice(accelerator.process_index, None, accelerator.num_processes), backbone, runtime)
            accelerator.wait_for_everyone()
            Trainer(stage, run.work(stage), backbone, entries, run.recipe, runtime).train(
                start, run.result(stage), accelerator
            )
            accelerator.wait_for_everyone()
            accelerator.free_memory()
    accelerator.end_training()
    return run.result(run.stages[-1]) if accelerator.is_main_process else None


def _check(run: Run, processes: int) -> None:
    micro_batch(run.recipe, processes)
    if run.folder.is_file() or (any(run.folder.glob("[!.]*")) and not any(run.folder.glob("stage[012]"))):
        raise KineMaskError(f"{run.folder} is not empty and holds no training run. Choose another folder.")
    if run.stages != (BACKBONE_STAGE,) and run.backbone == NEW:
        raise KineMaskError("A new backbone needs training itself first: add --stage backbone.")
    if run.stages == (BACKBONE_STAGE,) and run.start:
        raise KineMaskError("--stage backbone trains no ControlNet, so it takes no --controlnet.")
    shapes = {(dataset.manifest.world.size, dataset.manifest.world.frames) for dataset in run.datasets}
    if len(shapes) > 1:
        raise KineMaskError(f"The datasets differ in size or frame count: {' and '.join(map(str, sorted(shapes)))}.")
    for dataset in run.datasets:
        if dataset.manifest.split != "train":
            raise KineMaskError(f"{dataset.folder} is a test set. Training on it would spoil every score.")


def _open_backbone(run: Run, accelerator: Accelerator, runtime: Runtime) -> Backbone:
    source: Path | str = run.backbone
    if source == NEW:
        source, world = run.work(BACKBONE_STAGE) / "untrained", run.datasets[0].manifest.world
        if world.size[0] * world.size[1] * world.frames > 2**20:
            raise KineMaskError(
                f"A new backbone is a nano, and {run.datasets[0].folder}'s clips are too large for one."
            )
        with accelerator.main_process_first():
            if not (source / "model_index.json").exists():
                torch.manual_seed(run.recipe.seed)
                videos = (as_pixels(clip.video().as_bytes()) for clip in run.datasets[0].clips[:CODEC_CLIPS])
                create_nano(source, videos, world.size, world.frames)
    # What is trained keeps float32 weights, and so does everything when precision is not mixed.
    float32 = run.stages == (BACKBONE_STAGE,) or run.recipe.precision == "no"
    return open_backbone(source, "float32" if float32 else "auto", runtime)


def _start_of(run: Run, stage: int, backbone: Backbone) -> Path | None:
    start = run.start if stage == run.stages[0] else None
    if stage == 2 and not start and run.work(1).exists():
        if not run.result(1).exists():
            raise KineMaskError(f"Stage 1 in {run.folder} is unfinished. Run --stage both to finish it and go on.")
        start = run.result(1)
    if start:
        open_controlnet(start, "velocity-mask").check(backbone)
    return start


def _settings(
    run: Run, start: Path | None, entries: Sequence[Entry], backbone: Backbone, runtime: Runtime
) -> dict[str, Any]:
    """All that decides a stage's result, by content and not by path."""
    data = [
        [dataset.manifest.model_dump() for dataset in run.datasets],
        [(each.clip.seed, each.text.name) for each in entries],
    ]
    return run.recipe.model_dump(exclude=INCIDENTAL) | {
        "backbone": backbone.source.fingerprint("transformer", runtime),
        "clips_and_captions": hashlib.sha256(json.dumps(data).encode()).hexdigest()[:16],
        "start": start and start.name,
    }


def _claim(run: Run, stage: int, settings: dict[str, Any]) -> None:
    record = run.work(stage) / "settings.json"
    # A stage that stopped before its first save has nothing to lose.
    if (run.work(stage) / "state.pt").exists() or run.result(stage).exists():
        if difference := first_difference(read_json(record), settings):
            raise KineMaskError(f"{run.folder} holds another run ({difference}). Choose another folder.")
    else:
        write_text(record, json.dumps(settings, indent=2))
