"""Turns pixels into latents and back."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor

from ..base.types import Bytes
from ..runtime import Runtime, Weights
from .tiling import VideoShape, fit_to_memory


class Codec(ABC):
    """A family's VAE. A subclass wraps its calls, and this class fits them to the device's memory."""

    def __init__(self, weights: Weights[Any], dtype: torch.dtype) -> None:
        self.weights = weights
        self.dtype = dtype
        self._pictures: LRUCache[tuple[bytes, torch.Size], Tensor] = LRUCache(maxsize=4)

    def encode(self, pixels: Tensor, generator: torch.Generator, runtime: Runtime) -> Tensor:
        """Pixels in [-1, 1] to latents."""
        return self.sample(self._fitted_posterior("Encoding the video", pixels, runtime), generator)

    def encode_picture(self, picture: Tensor, generator: torch.Generator, runtime: Runtime) -> Tensor:
        """As `encode`, but cached, so that a new seed, arrow or prompt does not load the VAE again."""
        key = hashlib.sha256(picture.contiguous().numpy().data).digest(), picture.shape
        if key not in self._pictures:
            self._pictures[key] = self._fitted_posterior("Encoding the picture", picture, runtime).cpu()
        return self.sample(self._pictures[key].to(runtime.device), generator)

    def decode(self, latents: Tensor, shape: VideoShape, runtime: Runtime) -> Tensor:
        """Latents to pixels in [-1, 1], on the CPU."""
        return fit_to_memory("Decoding", lambda codec, where: codec.pixels(latents, where).cpu(), shape, self, runtime)

    def _fitted_posterior(self, task: str, pixels: Tensor, runtime: Runtime) -> Tensor:
        frames, height, width = pixels.shape[2:]
        shape = frames, height, width
        posterior = fit_to_memory(task, lambda codec, where: codec.posterior(pixels, where), shape, self, runtime)
        return posterior.to(runtime.device, self.dtype)

    @abstractmethod
    def posterior(self, pixels: Tensor, runtime: Runtime) -> Tensor:
        """One call of the VAE's encoder. No seed changes its result."""

    def sample(self, posterior: Tensor, generator: torch.Generator) -> Tensor:
        """Latents drawn from a posterior. Most families use its mode, and draw nothing."""
        return posterior

    @abstractmethod
    def pixels(self, latents: Tensor, runtime: Runtime) -> Tensor:
        """One call of the VAE's decoder."""

    def work_bytes(self, frames: int, height: int, width: int) -> int:
        """An estimate of the activations of one call. A codec that leaves this at 0 is never tiled."""
        return 0

    def im2col_bytes(self, frames: int, height: int, width: int) -> int:
        """What the largest convolution needs on top of that without cuDNN: 27 copies of its input."""
        return 0

    @contextmanager
    def tiled(self, vae: Any, side: int | None) -> Iterator[None]:
        """Makes the VAE work in square tiles of this side, which overlap by a quarter, or untiled if it is None."""
        yield


def as_pixels(frames: Bytes) -> Tensor:
    """(T, H, W, 3) bytes to (1, 3, T, H, W) in [-1, 1]."""
    return torch.from_numpy(frames).permute(3, 0, 1, 2)[None] / 255 * 2 - 1
