"""A backbone's noising rule, and the solver that reverses it."""

from typing import Protocol

import torch
from torch import Tensor

from .records import Conditioning


class Solver(Protocol):
    """One run of a scheduler. It may begin at any step, and looks back only at the steps that it took."""

    timesteps: Tensor
    levels: Tensor  # noise / (signal + noise), in amplitudes, before each step and after the last

    def noised(self, clean: Tensor, noise: Tensor, index: int) -> Tensor:
        """Latents as they would be before this step."""

    def estimate(self, prediction: Tensor, index: int, latents: Tensor) -> Tensor:
        """The clean latents that a prediction implies."""

    def prediction(self, estimate: Tensor, index: int, latents: Tensor) -> Tensor:
        """The inverse of `estimate`."""

    def forget(self) -> None:
        """Makes the next step a first one, which neither corrects nor extrapolates from those before."""

    def step(self, prediction: Tensor, index: int, latents: Tensor) -> tuple[Tensor, Tensor]:
        """The latents at the next noise level, and the estimate of the clean ones."""


class Schedule(Protocol):
    flow: bool  # it is a rectified flow, not a diffusion model
    given_latents: int  # leading latent frames that are given to the model, not generated

    def noised(self, clean: Tensor, noise: Tensor, levels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For training, at noise levels from 0 to 1: the noisy latents, their timesteps, and what to predict."""

    def noise(self, conditioning: Conditioning, generator: torch.Generator) -> Tensor:
        """The starting latents, drawn as the stock pipeline draws them."""

    def solver(
        self, steps: int, conditioning: Conditioning, generator: torch.Generator, scheduler: str | None = None
    ) -> Solver:
        """`scheduler` names a diffusers class to use in place of the model's own."""
