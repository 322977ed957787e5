"""Trains one stage of a run, and writes its curves, sample videos and result."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from torch.utils.tensorboard import SummaryWriter

from ...backbones import Backbone
from ...controlnet import ControlNet, open_controlnet, save_controlnet
from ...runtime import Runtime, Weights
from ...runtime.memory import bytes_of
from ...sampling import generate, settings_for
from ..config import Recipe
from .loop import Objective, fit
from .samples import BACKBONE_STAGE, Entry, Samples

ACTIVATION_BYTES = 12 * 2**30  # for one training sample, which is more than any bundled recipe needs


@dataclass(eq=False)
class Trainer:
    stage: int
    folder: Path
    backbone: Backbone
    entries: list[Entry]
    recipe: Recipe
    runtime: Runtime
    _controlnet: ControlNet | None = None
    _curves: SummaryWriter | None = None

    def train(self, start: Path | None, result: Path, accelerator: Accelerator) -> None:
        first = self.entries[0]
        # The sample videos' prompts are embedded now, so that the text encoder is not needed during training.
        self.backbone.text.embed([self.backbone.spec.negative_prompt, first.caption], self.runtime)
        self.runtime.clear()
        transformer = self.backbone.transformer.on_device(self.runtime)
        if self.stage != BACKBONE_STAGE:
            self._controlnet = self._starting_controlnet(start)
        recipe = self.recipe.model_copy(update={"offload": self._offloads(transformer, accelerator)})
        objective = Objective(self.backbone, transformer, self._controlnet, recipe, len(first.clip.truth().labels))
        samples = Samples(self.entries, self.recipe, self.stage)
        try:
            fit(objective, samples, self.recipe, self.folder / "state.pt", accelerator, self._after_step)
        finally:
            if self._curves:
                self._curves.close()
        if accelerator.is_main_process and not self._save_controlnet(result):
            self._save_backbone(transformer, result)

    def _offloads(self, transformer: Any, accelerator: Accelerator) -> bool:
        if not self._controlnet or self.recipe.offload is not None:
            return bool(self._controlnet and self.recipe.offload)
        # Weights, gradients and AdamW's two moments, all in float32.
        needed = bytes_of(transformer) + 4 * bytes_of(self._controlnet) + ACTIVATION_BYTES * self.recipe.micro_batch
        # Processes exchange gradients in one precision, so they decide together.
        short = bool(accelerator.reduce(torch.tensor(float(self.runtime.excess(needed)), device=accelerator.device)))
        if short:
            self.runtime.note("The GPU's free memory is short, so the optimiser works in RAM.")
        return short

    def _starting_controlnet(self, start: Path | None) -> ControlNet:
        if start:
            return open_controlnet(start, "velocity-mask").weights(torch.float32).module(self.runtime)
        torch.manual_seed(self.recipe.seed)
        return ControlNet.from_backbone(self.backbone, self.recipe.layers, self.runtime)

    def _after_step(self, step: int, values: dict[str, float]) -> None:
        # Purging drops what a killed run logged after its last save.
        self._curves = self._curves or SummaryWriter(str(self.folder / "curves"), purge_step=step)
        for name, value in values.items():
            self._curves.add_scalar(name, value, step)
        title = "Training the backbone" if self.stage == BACKBONE_STAGE else f"Training stage {self.stage}"
        self.runtime.report(title, step, self.recipe.steps)
        if step % self.recipe.sample_every == 0 or step == self.recipe.steps:
            self._sample(self.folder / f"sample_{step:06d}.mp4")

    def _sample(self, path: Path) -> None:
        """Uses the saved file and the users' own sampler, so that the video shows what they would get."""
        latest, entry = self._save_controlnet(self.folder / "latest.safetensors"), self.entries[0]
        checkpoint, truth = open_controlnet(latest) if latest else None, entry.clip.truth()
        frames, height, width = truth.labels.shape
        settings = settings_for(self.backbone, checkpoint, size=(width, height), frames=frames)
        push, control = (
            truth.push(entry.clip.video().as_bytes()[0]),
            truth.velocity_mask(None if self.stage == 1 else 1),
        )
        runtime = _KeepResident(self.runtime.device)
        generate(push, entry.caption, self.backbone, checkpoint, settings, runtime, control).save(path)
        self.backbone.codec.weights.module(runtime).to("cpu")

    def _save_controlnet(self, path: Path) -> Path | None:
        if not self._controlnet:
            return None
        name = Path(self.backbone.source.name).name
        clips = self.entries[0].clip.truth().labels.shape[::-1]
        save_controlnet(self._controlnet, path, name, self.stage, self.recipe.control_weight, clips)
        return path

    def _save_backbone(self, transformer: Any, result: Path) -> None:
        unfinished, others = self.folder / "unfinished", shutil.ignore_patterns("transformer", ".*")
        original = self.backbone.source.files("transformer")[0].parents[1]
        shutil.copytree(original, unfinished, ignore=others, dirs_exist_ok=True)
        transformer.register_to_config(_name_or_path="")
        transformer.save_pretrained(unfinished / "transformer")
        unfinished.rename(result)


class _KeepResident(Runtime):
    """A runtime for sample videos, which never offloads the models that are being trained."""

    def bring(self, *models: Weights[Any], work_bytes: int = 0) -> None:
        for model in models:
            model.module(self).to(self.device)

    @contextmanager
    def running(self, *models: Weights[Any], work_bytes: int = 0) -> Iterator[None]:
        self.bring(*models)
        yield

    def note(self, text: str) -> None:
        pass
