"""Generates each test clip from its first frame, and gathers the scores."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...backbones import Backbone
from ...base.types import Bytes
from ...base.video import Video
from ...controlnet import Checkpoint
from ...errors import KineMaskError
from ...runtime import Runtime
from ...sampling import generate, settings_for
from ..dataset.clips import Dataset
from . import metrics
from .distances import Distance, Fvd, Fvmd
from .segmenters import ByColour, BySam2, Labeller

SHOWN_CLIPS = 4


@dataclass(frozen=True)
class Options:
    masks: str = "first"  # or "all": the true velocity mask of every frame, the paper's upper bound
    segmenter: str | None = None
    steps: int | None = None
    seed: int = 0
    i3d: Path | None = None
    fvmd: Path | None = None
    quality: str = "reference"
    guidance: float | None = None


class _Distances:
    """FVD and FVMD. One that cannot be had is reported as not computed, with the reason."""

    def __init__(self, dataset: Dataset, options: Options, scratch: Path, runtime: Runtime) -> None:
        clips, frames = len(dataset.clips), dataset.manifest.world.frames
        self.live: dict[str, Distance] = {}
        self.not_computed: dict[str, str] = {}
        makers: dict[str, tuple[Path | None, Callable[[], Distance]]] = {
            "fvd": (options.i3d, lambda: Fvd(options.i3d, runtime)),
            "fvmd": (options.fvmd, lambda: Fvmd(options.fvmd, scratch, clips, frames)),
        }
        for name, (asked_for, make) in makers.items():
            try:
                if clips < 2:
                    raise KineMaskError(f"{name.upper()} needs two clips or more.")
                self.live[name] = make()
            except KineMaskError as error:
                if asked_for:
                    raise
                self.not_computed[name] = str(error)

    def add(self, generated: Bytes, true: Bytes) -> None:
        for distance in self.live.values():
            distance.add(generated, true)

    def report(self) -> dict[str, Any]:
        values: dict[str, Any] = {"fvd": None, "fvmd": None}
        for name, distance in self.live.items():
            try:
                values[name] = distance.value()
            except KineMaskError as error:  # hours of sampling are not thrown away for it
                self.not_computed[name] = str(error)
        networks = {name: self.live[name].network if value is not None else None for name, value in values.items()}
        return values | {
            "feature_network": networks["fvd"],
            "tracker": networks["fvmd"],
            "not_computed": self.not_computed,
        }


def evaluate_dataset(
    dataset: Dataset, backbone: Backbone, controlnet: Checkpoint | None, options: Options, runtime: Runtime
) -> tuple[dict[str, Any], Video]:
    """The report, and a video of the first clips with the truth on the left."""
    world = dataset.manifest.world
    dataset.check_fits(backbone)
    sampling: dict[str, Any] = {name: getattr(options, name) for name in ("steps", "guidance", "seed", "quality")}
    settings = settings_for(backbone, controlnet, size=world.size, frames=world.frames, **sampling)
    if options.masks == "all" and not (controlnet and controlnet.encoding == "velocity-mask"):
        raise KineMaskError("--masks all needs a ControlNet that reads velocity masks.")
    label = _labeller(options.segmenter, world.plain, runtime)
    scores, frozen, shown, seconds = [], [], [], 0.0
    with tempfile.TemporaryDirectory() as scratch:
        distances = _Distances(dataset, options, Path(scratch), runtime)
        for index, (clip, caption) in enumerate(zip(dataset.clips, dataset.captions(), strict=True)):
            true, truth = clip.video().as_bytes(), clip.truth()
            push, seeded = truth.push(true[0]), replace(settings, seed=options.seed + index)
            control = truth.velocity_mask() if options.masks == "all" else None
            start = time.perf_counter()
            video = generate(push, caption, backbone, controlnet, seeded, runtime, control).as_bytes()
            seconds += time.perf_counter() - start
            scores.append(metrics.score(video, label(video, truth), true, truth))
            frozen.append(metrics.score(_frozen(true), _frozen(truth.labels), true, truth))
            distances.add(video, true)
            if index < SHOWN_CLIPS:
                shown.append(np.concatenate([true, video], axis=2))
            runtime.report("Evaluating", index + 1, len(dataset.clips))
        report = _means(scores) | {"sampling_seconds": seconds} | distances.report()
    for name, reason in distances.not_computed.items():
        runtime.note(f"{name.upper()} is not computed. {reason}")
    report |= {
        "segmenter": label.name,
        "frozen_picture": _means(frozen),
        "dataset": {"kind": dataset.manifest.kind, "split": dataset.manifest.split, "clips": len(scores)},
        "backbone": Path(backbone.source.name).name,
        "controlnet": controlnet and controlnet.name,
        "sampling": {"masks": options.masks} | {name: getattr(settings, name) for name in sampling},
        "clips": {clip.seed: score for clip, score in zip(dataset.clips, scores, strict=True)},
    }
    return report, Video(np.concatenate(shown, axis=1), world.fps)


def _labeller(name: str | None, plain: bool, runtime: Runtime) -> Labeller:
    if name == "colours" and not plain:
        raise KineMaskError("Colours tell bodies apart only in a plain world. Use --segmenter sam2.")
    return ByColour() if plain and name != "sam2" else BySam2(runtime)


def _frozen(frames: Bytes) -> Bytes:
    return np.broadcast_to(frames[0], frames.shape)


def _means(scores: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: metrics.mean(score[name] for score in scores) for name in scores[0]}
