"""The noising rule of Wan and Cosmos: a rectified flow, in which the picture takes the place of latent frame 0."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from ..errors import KineMaskError
from .records import Conditioning
from .schedule import Solver
from .source import ModelSource, diffusers

SCHEDULER = "UniPCMultistepScheduler"
TRAINING_SHIFT = 5  # moves training's noise levels towards high noise, where motion is decided


class FlowSchedule:
    flow = True
    given_latents = 1
    time_scale: ClassVar[float] = 1000  # the timestep of pure noise

    def __init__(self, source: ModelSource) -> None:
        self._config = source.config("scheduler/scheduler_config.json")
        if self._config.get("_class_name") != SCHEDULER or not self._config["use_flow_sigmas"]:
            raise KineMaskError(f"The scheduler of {source.name} is not {SCHEDULER} with flow sigmas.")

    def noised(self, clean: Tensor, noise: Tensor, levels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sigmas = TRAINING_SHIFT * levels / (1 + (TRAINING_SHIFT - 1) * levels)
        return clean.lerp(noise, sigmas.view(-1, 1, 1, 1, 1)), sigmas * self.time_scale, noise - clean

    def noise(self, conditioning: Conditioning, generator: torch.Generator) -> Tensor:
        return torch.randn(conditioning.picture.shape, generator=generator).to(conditioning.picture.device)

    def solver(
        self, steps: int, conditioning: Conditioning, generator: torch.Generator, scheduler: str | None = None
    ) -> Solver:
        stock = self._scheduler(steps, scheduler)
        return FlowSolver(stock, stock.timesteps, conditioning)

    def _scheduler(self, steps: int, name: str | None) -> Any:
        scheduler = getattr(diffusers(), name or SCHEDULER).from_config(self._config)
        scheduler.set_timesteps(steps)
        return scheduler


def picture_conditioning(picture: Tensor, text: Tensor, latent_frames: int) -> Conditioning:
    return Conditioning(text, picture.expand(-1, -1, latent_frames, -1, -1), None)


def with_picture(noisy: Tensor, conditioning: Conditioning) -> Tensor:
    picture = conditioning.picture[:, :, :1].expand(len(noisy), -1, -1, -1, -1)
    return torch.cat([picture.to(noisy.dtype), noisy[:, :, 1:]], dim=2)


def frame_times(t: Tensor, given: float, noisy: Tensor) -> Tensor:
    """(B or 1, T) timesteps: `given` for the picture's frame, and `t` for the others."""
    later = t.to(noisy.device, torch.float32).view(-1, 1).expand(-1, noisy.shape[2] - 1)
    return torch.nn.functional.pad(later, (1, 0), value=given)


class FlowSolver:
    """The stock UniPC. Frame 0 ignores the model, and moves straight to the picture, `reach` of the way."""

    def __init__(self, scheduler: Any, timesteps: Tensor, conditioning: Conditioning, reach: float = 1.0) -> None:
        self.timesteps = timesteps
        self.levels: Tensor = scheduler.sigmas
        self._scheduler, self._picture, self._reach = scheduler, conditioning.picture[:, :, :1], reach
        self._given_velocity: Tensor | None = None

    def noised(self, clean: Tensor, noise: Tensor, index: int) -> Tensor:
        return clean.lerp(noise, float(self.levels[index]))

    def estimate(self, prediction: Tensor, index: int, latents: Tensor) -> Tensor:
        return latents - float(self.levels[index]) * prediction

    def prediction(self, estimate: Tensor, index: int, latents: Tensor) -> Tensor:
        return (latents - estimate) / float(self.levels[index])

    def forget(self) -> None:
        self._scheduler.last_sample, self._scheduler.lower_order_nums = None, 0

    def step(self, prediction: Tensor, index: int, latents: Tensor) -> tuple[Tensor, Tensor]:
        level = float(self.levels[index])
        if self._given_velocity is None:
            self._scheduler.set_begin_index(index)
            self._given_velocity = (latents[:, :, :1] - self._picture) * (self._reach / level)
        velocity = torch.cat([self._given_velocity, prediction[:, :, 1:]], dim=2)
        following = self._scheduler.step(velocity, self._scheduler.timesteps[index], latents).prev_sample
        return following, self.estimate(velocity, index, latents)
