"""What rectified-flow backbones share: Wan's VAE, UniPC, and a picture that takes the place of latent frame 0."""

from abc import abstractmethod
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..errors import KineMaskError
from ..kernels import Kernels
from ..runtime import Runtime, Weights
from .base import Backbone, Conditioning, diffusers
from .folder import ModelFolder

SCHEDULER = "UniPCMultistepScheduler"
TRAINING_SHIFT = 5  # towards high noise, where motion is decided


class Flow(Backbone):
    flow = True
    given_latents = 1
    time_scale: ClassVar[float]  # the timestep of pure noise

    def __init__(self, folder: ModelFolder, dtype: torch.dtype, kernels: Kernels) -> None:
        super().__init__(folder, dtype, kernels)
        self._vae_config = folder.config("vae/config.json")
        self._scheduler_config = folder.config("scheduler/scheduler_config.json")
        self._check_supported()
        if self._scheduler_config.get("_class_name") != SCHEDULER or not self._scheduler_config["use_flow_sigmas"]:
            raise KineMaskError(f"The scheduler of {folder.name} is not {SCHEDULER} with flow sigmas.")
        self.vae = Weights(partial(folder.load, diffusers().AutoencoderKLWan, "vae", dtype))

    @abstractmethod
    def _check_supported(self) -> None:
        """Other models are built from the same classes."""

    def _posterior(self, pixels: Tensor, runtime: Runtime) -> Tensor:
        vae = self.vae.on_device(runtime)
        latents: Tensor = vae.encode(pixels.to(runtime.device, self.dtype)).latent_dist.mode()
        mean, deviation = self._statistics(runtime)
        return ((latents.float() - mean) / deviation).to(self.dtype)

    def decode(self, latents: Tensor, runtime: Runtime) -> Tensor:
        vae = self.vae.on_device(runtime)
        mean, deviation = self._statistics(runtime)
        pixels: Tensor = vae.decode((latents.to(runtime.device) * deviation + mean).to(self.dtype)).sample
        return pixels

    def _statistics(self, runtime: Runtime) -> Tensor:
        rows = [self._vae_config["latents_mean"], self._vae_config["latents_std"]]
        return torch.tensor(rows, device=runtime.device).view(2, -1, 1, 1, 1)

    def vae_bytes(self, frames: int, height: int, width: int) -> int:
        """The VAE works on one latent frame at a time, so the video's length hardly counts."""
        return 8000 * height * width * self.dtype.itemsize

    def unfolded_bytes(self, frames: int, height: int, width: int) -> int:
        return 27 * 128 * min(frames, 4) * height * width * self.dtype.itemsize

    def tile_vae(self, vae: Any, side: int) -> None:
        vae.enable_tiling(side, side, side * 3 // 4, side * 3 // 4)

    def reset_vae(self, vae: Any) -> None:
        vae.disable_tiling()
        vae.clear_cache()

    def conditioning(self, picture: Tensor, text: Tensor, frames: int) -> Conditioning:
        return Conditioning(text, picture.expand(-1, -1, (frames - 1) // self.spec.frame_multiple + 1, -1, -1), None)

    def noised(self, clean: Tensor, noise: Tensor, levels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sigmas = TRAINING_SHIFT * levels / (1 + (TRAINING_SHIFT - 1) * levels)
        return clean.lerp(noise, sigmas.view(-1, 1, 1, 1, 1)), sigmas * self.time_scale, noise - clean

    def noise(self, conditioning: Conditioning, generator: torch.Generator) -> Tensor:
        return torch.randn(conditioning.picture.shape, generator=generator).to(conditioning.picture.device)

    def _scheduler(self, steps: int, name: str | None) -> Any:
        scheduler = getattr(diffusers(), name or SCHEDULER).from_config(self._scheduler_config)
        scheduler.set_timesteps(steps)
        return scheduler

    def output(self, prediction: Tensor) -> Tensor:
        return prediction


def with_picture(noisy: Tensor, conditioning: Conditioning) -> Tensor:
    picture = conditioning.picture[:, :, :1].expand(len(noisy), -1, -1, -1, -1)
    return torch.cat([picture.to(noisy.dtype), noisy[:, :, 1:]], dim=2)


def frame_times(t: Tensor, given: float, noisy: Tensor) -> Tensor:
    """(B or 1, T): the picture's frame has a time of its own."""
    later = t.to(noisy.device, torch.float32).view(-1, 1).expand(-1, noisy.shape[2] - 1)
    return torch.nn.functional.pad(later, (1, 0), value=given)


class FlowSolver:
    """The stock UniPC. Frame 0 is not the model's to predict: it goes `reach` of the way straight to the picture."""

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
