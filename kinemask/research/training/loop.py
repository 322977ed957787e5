"""The one training loop, for a ControlNet or a backbone, on one device or many."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader

from ...backbones import Backbone
from ...base.files import replacing
from ...controlnet import Control, ControlNet, predict
from ...errors import KineMaskError, first_line
from ...runtime.state_dicts import Tensors, cast
from ..config import Recipe
from .samples import Samples

STATE_VERSION = 1


class Objective(nn.Module):
    """The backbone's ordinary diffusion loss. Its parameters are those of what is trained, and no others."""

    def __init__(
        self, backbone: Backbone, transformer: Any, controlnet: ControlNet | None, recipe: Recipe, frames: int
    ) -> None:
        super().__init__()
        # Tuples hide these modules from nn.Module, so that accelerate neither moves nor wraps them.
        self._master: tuple[Any] = ((controlnet or transformer).float().train().requires_grad_(True),)
        if controlnet and recipe.offload:
            controlnet = copy.deepcopy(controlnet)
            for part in controlnet.children():
                cast(part, backbone.dtype)
        self.working = controlnet or transformer
        self._models, self._weight, self._frames = (backbone, transformer, controlnet), recipe.control_weight, frames
        if recipe.gradient_checkpointing:
            for model in (transformer, *([controlnet.trunk] if controlnet else [])):
                model.enable_gradient_checkpointing()

    @property
    def trained(self) -> Any:
        """The float32 master weights. If offloaded they stay in RAM, and the device has a 16-bit copy."""
        return self._master[0]

    def fetch_gradients(self) -> None:
        for master, working in self._copies():
            master.grad = None if working.grad is None else working.grad.to(master.device).float()
            working.grad = None

    @torch.no_grad()
    def send_weights(self) -> None:
        for master, working in self._copies():
            working.copy_(master)

    def _copies(self) -> list[tuple[Tensor, Tensor]]:
        pairs = zip(self.trained.parameters(), self.working.parameters(), strict=True)
        return [] if self.trained is self.working else list(pairs)

    def forward(self, batch: Tensors) -> Tensor:
        backbone, transformer, controlnet = self._models
        noisy, t, target = backbone.schedule.noised(batch["clean"].float(), batch["noise"], batch["level"])
        conditioning = backbone.conditioning(batch["picture"], batch["text"], self._frames)
        control = Control(controlnet, controlnet.encoder(batch["control"]), self._weight) if controlnet else None
        prediction = predict(backbone, transformer, noisy.to(backbone.dtype), t, conditioning, control)
        generated = slice(backbone.schedule.given_latents, None)
        return nn.functional.mse_loss(prediction[:, :, generated].float(), target[:, :, generated])


def micro_batch(recipe: Recipe, processes: int) -> int:
    size = min(recipe.micro_batch, max(1, recipe.batch // processes))
    if recipe.batch % (size * processes):
        raise KineMaskError(
            f"A batch of {recipe.batch} does not divide into {processes} process(es) of {size} at a time."
        )
    return size


def learning_rate(step: int, recipe: Recipe) -> float:
    """For the step that follows `step` finished ones: a linear warm-up, then a cosine."""
    warmed = min(1.0, (step + 1) / (recipe.warmup_steps + 1))
    return recipe.learning_rate * warmed * (1 + math.cos(math.pi * step / recipe.steps)) / 2


def fit(
    objective: Objective,
    samples: Samples,
    recipe: Recipe,
    state_file: Path,
    accelerator: Accelerator,
    after_step: Callable[[int, dict[str, float]], None],
) -> None:
    """Trains from wherever `state_file` left off. Nothing random is carried between steps, so it resumes exactly."""
    model = accelerator.prepare(objective)
    optimizers = _optimizers(objective, recipe)
    done = _restore(state_file, objective, optimizers)
    objective.send_weights()
    size = micro_batch(recipe, accelerator.num_processes)
    parts = recipe.batch // size // accelerator.num_processes
    batches = _batches(samples, range(done * recipe.batch, recipe.steps * recipe.batch, size), accelerator)
    for step in range(done, recipe.steps):
        loss = torch.zeros((), device=accelerator.device)
        for part in range(parts):
            with accelerator.no_sync(model) if part < parts - 1 else nullcontext(), _attention(accelerator):
                share = model(next(batches)) / parts
                accelerator.backward(share)
            loss += share.detach()
        objective.fetch_gradients()
        norm = float(nn.utils.clip_grad_norm_(objective.trained.parameters(), 1.0))  # of every process's gradients
        if not math.isfinite(norm):
            kept = f"{state_file} still holds the last good state" if state_file.exists() else "Nothing was saved yet"
            raise KineMaskError(f"Step {step + 1} gave NaN or infinite gradients. {kept}. Try a lower learning rate.")
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate(step, recipe)
            optimizer.step()
            optimizer.zero_grad()
        objective.send_weights()
        curves = {
            "loss": float(accelerator.reduce(loss, "mean")),
            "gradient_norm": norm,
            "learning_rate": learning_rate(step, recipe),
        }
        if accelerator.is_main_process:
            if (step + 1) % recipe.save_every == 0 or step + 1 == recipe.steps:
                _save(state_file, step + 1, objective, optimizers)
            after_step(step + 1, curves)


def _attention(accelerator: Accelerator) -> AbstractContextManager[Any]:
    """On a CPU in bfloat16, the fused kernel's backward pass is several times slower than plain products."""
    if accelerator.device.type != "cpu" or accelerator.mixed_precision == "no":
        return nullcontext()
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # despite its name, it governs the CPU too
    return sdpa_kernel(SDPBackend.MATH)


def _batches(samples: Samples, starts: range, accelerator: Accelerator) -> Iterator[Tensors]:
    ours = starts[accelerator.process_index :: accelerator.num_processes]
    numbers = [list(range(start, start + starts.step)) for start in ours]
    pinned = accelerator.device.type == "cuda"
    for batch in DataLoader(samples, batch_sampler=numbers, num_workers=samples.recipe.workers, pin_memory=pinned):
        yield {name: tensor.to(accelerator.device, non_blocking=pinned) for name, tensor in batch.items()}


def _optimizers(objective: Objective, recipe: Recipe) -> list[torch.optim.Optimizer]:
    """Muon takes only the matrices inside the blocks; AdamW takes the rest."""
    groups: dict[bool, list[nn.Parameter]] = {True: [], False: []}
    for name, parameter in objective.trained.named_parameters():
        groups[recipe.optimizer == "muon" and "blocks." in name and parameter.ndim == 2].append(parameter)
    adamw = torch.optim.AdamW(groups[False], betas=(0.9, 0.95), weight_decay=recipe.weight_decay, fused=True)
    if not groups[True]:
        return [adamw]
    return [adamw, torch.optim.Muon(groups[True], weight_decay=recipe.weight_decay, adjust_lr_fn="match_rms_adamw")]


def _save(path: Path, step: int, objective: Objective, optimizers: list[torch.optim.Optimizer]) -> None:
    if not all(parameter.isfinite().all() for parameter in objective.trained.parameters()):
        raise KineMaskError(f"Step {step} gave NaN or infinite weights, so {path} was left as it was.")
    state = {"weights": objective.trained.state_dict(), "optimizers": [each.state_dict() for each in optimizers]}
    with replacing(path) as scratch, scratch.open("wb") as file:
        torch.save(state | {"version": STATE_VERSION, "step": step}, file)


def _restore(path: Path, objective: Objective, optimizers: list[torch.optim.Optimizer]) -> int:
    if not path.exists():
        return 0
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        if state["version"] != STATE_VERSION:
            raise ValueError(f"it has format {state['version']}, and this release reads {STATE_VERSION}")
        objective.trained.load_state_dict(state["weights"])
        for optimizer, saved in zip(optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
    except Exception as error:  # a damaged pickle raises anything
        raise KineMaskError(f"Cannot resume from {path}: {first_line(error)}") from None
    return int(state["step"])
