"""CogVideoX's noising rule, a diffusion with v-prediction, and its DDIM and DPM solvers."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..errors import KineMaskError
from .records import Conditioning
from .schedule import Solver
from .source import ModelSource, diffusers

SCHEDULERS = ("CogVideoXDDIMScheduler", "CogVideoXDPMScheduler")


class DiffusionSchedule:
    flow = False
    given_latents = 0

    def __init__(self, source: ModelSource) -> None:
        self._config = source.config("scheduler/scheduler_config.json")
        if (scheduler := self._config.get("_class_name")) not in SCHEDULERS:
            raise KineMaskError(f"{source.name} names the scheduler {scheduler}, not {' or '.join(SCHEDULERS)}.")

    def noised(self, clean: Tensor, noise: Tensor, levels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        t = (levels.cpu() * len(self._signal)).long().clamp(max=len(self._signal) - 1)
        signal = self._signal[t].to(clean.device).view(-1, 1, 1, 1, 1)
        kept, added = signal.sqrt(), (1 - signal).sqrt()
        return kept * clean + added * noise, t, kept * noise - added * clean

    @cached_property
    def _signal(self) -> Tensor:
        """The share of a latent's variance that is left at each timestep."""
        alphas: Tensor = self._scheduler().alphas_cumprod.float()
        return alphas

    def _scheduler(self, name: str | None = None) -> Any:
        return getattr(diffusers(), name or self._config["_class_name"]).from_config(self._config)

    def noise(self, conditioning: Conditioning, generator: torch.Generator) -> Tensor:
        like = conditioning.picture.transpose(1, 2)
        return torch.randn(like.shape, generator=generator, dtype=like.dtype).to(like.device).transpose(1, 2)

    def solver(
        self, steps: int, conditioning: Conditioning, generator: torch.Generator, scheduler: str | None = None
    ) -> Solver:
        return DiffusionSolver(self._scheduler(scheduler), steps, generator)


class DiffusionSolver:
    """The stock schedulers. Their float64 tables stay on the CPU, since an Apple GPU has no float64."""

    def __init__(self, scheduler: Any, steps: int, generator: torch.Generator) -> None:
        scheduler.set_timesteps(steps)
        self.timesteps: Tensor = scheduler.timesteps
        signal = torch.cat([scheduler.alphas_cumprod[self.timesteps], torch.ones(1)])
        self._kept, self._added = signal.sqrt(), (1 - signal).sqrt()
        self.levels: Tensor = self._added / (self._kept + self._added)
        self._scheduler = scheduler
        self._generator = generator
        self._clean: Tensor | None = None

    def noised(self, clean: Tensor, noise: Tensor, index: int) -> Tensor:
        return float(self._kept[index]) * clean + float(self._added[index]) * noise

    def estimate(self, prediction: Tensor, index: int, latents: Tensor) -> Tensor:
        return float(self._kept[index]) * latents.float() - float(self._added[index]) * prediction

    def prediction(self, estimate: Tensor, index: int, latents: Tensor) -> Tensor:
        return (float(self._kept[index]) * latents.float() - estimate) / float(self._added[index])

    def forget(self) -> None:
        self._clean = None

    def step(self, prediction: Tensor, index: int, latents: Tensor) -> tuple[Tensor, Tensor]:
        times: tuple[Tensor | None, ...] = (self.timesteps[index],)
        if type(self._scheduler).__name__ == "CogVideoXDPMScheduler":
            times = self._clean, *times, None if self._clean is None else self.timesteps[index - 1]
        following, clean = self._scheduler.step(
            prediction.transpose(1, 2), *times, latents.transpose(1, 2), generator=self._generator, return_dict=False
        )
        self._clean = clean
        return following.to(latents.dtype).transpose(1, 2), clean.transpose(1, 2)
