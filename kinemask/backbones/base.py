"""The seam between a family of video models and everything else. Tensors cross it as (B, C, T, H, W)."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray
from torch import Tensor, nn

from .. import limits
from ..arrows import Size
from ..errors import KineMaskError, first_line, required
from ..runtime import Runtime, Weights
from .folder import ModelFolder


@dataclass(frozen=True)
class Spec:
    """What a backbone makes unless told otherwise, and what else it can make."""

    size: Size
    frames: int
    fps: int
    steps: int
    guidance: float
    prompt_tokens: int  # 0 if it reads no prompt
    side_multiple: int
    frame_multiple: int  # a video has one frame more than a multiple of this
    fixed: bool  # it learned its positions, so no other size or frame count works
    guided_levels: tuple[float, float]  # Time-to-Move's weak and strong noise levels

    def check(self, size: Size, frames: int) -> None:
        asked = f"{size[0]}x{size[1]}"
        if self.fixed and size != self.size:
            raise KineMaskError(f"This backbone makes only {self.size[0]}x{self.size[1]} videos, not {asked}.")
        if self.fixed and frames != self.frames:
            raise KineMaskError(f"This backbone makes only {self.frames} frames, not {frames}.")
        if any(side % self.side_multiple for side in size):
            raise KineMaskError(f"This backbone needs sides that are multiples of {self.side_multiple}, not {asked}.")
        if frames < 2 or (frames - 1) % self.frame_multiple:
            below = max(1, (frames - 1) // self.frame_multiple) * self.frame_multiple + 1
            raise KineMaskError(
                f"This backbone cannot make {frames} frames. The nearest counts are {below} and "
                f"{below + self.frame_multiple}."
            )


@dataclass(frozen=True)
class Anatomy:
    """Where a family's transformer is tapped. A ControlNet is a shallow copy of the same class."""

    family: str
    transformer_class: str  # in diffusers
    vae_class: str
    patch_embedding: str
    blocks: str
    head: tuple[str, ...]  # the layers after the last block


@dataclass(frozen=True, eq=False)
class Conditioning:
    """All that a prediction needs besides the noisy latents and the time."""

    text: Tensor  # (B, tokens, channels)
    picture: Tensor  # (B or 1, C, T, h, w): the picture's latent, in frame 0 at least
    positions: tuple[Tensor, Tensor] | None  # rotary tables


class Solver(Protocol):
    """One run of a scheduler. It may begin at any step, and looks back only at the steps that it took."""

    timesteps: Tensor
    levels: Tensor  # noise / (signal + noise), in amplitudes, before each step and after the last

    def noised(self, clean: Tensor, noise: Tensor, index: int) -> Tensor:
        """Latents as they would be before this step."""

    def step(self, prediction: Tensor, index: int, latents: Tensor) -> tuple[Tensor, Tensor]:
        """The latents at the next noise level, and the estimate of the clean ones."""


class Backbone(ABC):
    """A frozen image-to-video model. Opening one reads configs alone."""

    anatomy: ClassVar[Anatomy]
    caveat: ClassVar[str] = ""  # said with every video
    spec: Spec
    transformer: Weights[Any]
    vae: Weights[Any]
    text_encoder: Weights[Any]

    def __init__(self, folder: ModelFolder, dtype: torch.dtype) -> None:
        self.folder = folder
        self.dtype = dtype
        self.config = folder.config("transformer/config.json")
        self._embeddings: LRUCache[str, Tensor] = LRUCache(maxsize=16)

    @cached_property
    def tokenizer(self) -> Any:
        with required("transformers"):
            from transformers import AutoTokenizer
        try:
            return AutoTokenizer.from_pretrained(self.folder.path / "tokenizer")
        except Exception as error:
            raise KineMaskError(f"Cannot load the tokenizer of {self.folder.name}: {first_line(error)}") from error

    def check_prompt(self, prompt: str, name: str = "prompt") -> None:
        """The stock pipelines cut a long prompt's end, which is where its collision usually is."""
        if not self.spec.prompt_tokens:
            return
        if len(prompt) > limits.PROMPT_CHARACTERS:
            raise KineMaskError(f"The {name} is longer than the limit of {limits.PROMPT_CHARACTERS} characters.")
        if (count := len(self.tokenizer(prompt, verbose=False).input_ids)) > self.spec.prompt_tokens:
            raise KineMaskError(
                f"The {name} has {count} tokens and this backbone reads {self.spec.prompt_tokens}. Shorten it."
            )

    def embed(self, prompts: Sequence[str], runtime: Runtime) -> Tensor:
        """Remembers recent prompts, so that a new seed or arrow does not bring the text encoder back."""
        embeddings = []
        for prompt in prompts:
            if prompt not in self._embeddings:
                self._embeddings[prompt] = self._embed(prompt, runtime).to("cpu", self.dtype)
            embeddings.append(self._embeddings[prompt])
        return torch.cat(embeddings).to(runtime.device)

    def condition(
        self, picture: Tensor, prompts: Sequence[str], frames: int, generator: torch.Generator, runtime: Runtime
    ) -> Conditioning:
        """From a (1, 3, 1, H, W) picture in [-1, 1], and one prompt for each row of a prediction's batch."""
        text = self.embed(prompts, runtime)
        return self.conditioning(self.encode(picture, generator, runtime), text, frames)

    def blocks(self, transformer: nn.Module) -> list[nn.Module]:
        return list(transformer.get_submodule(self.anatomy.blocks).children())

    @abstractmethod
    def _embed(self, prompt: str, runtime: Runtime) -> Tensor: ...

    @abstractmethod
    def encode(self, pixels: Tensor, generator: torch.Generator, runtime: Runtime) -> Tensor:
        """Pixels in [-1, 1] to latents."""

    @abstractmethod
    def decode(self, latents: Tensor, runtime: Runtime) -> Tensor:
        """Latents to pixels in [-1, 1]."""

    @abstractmethod
    def conditioning(self, picture: Tensor, text: Tensor, frames: int) -> Conditioning:
        """From the (B, C, 1, h, w) latents of pictures, and the embeddings of prompts."""

    @abstractmethod
    def noised(self, clean: Tensor, noise: Tensor, levels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For training, at noise levels from 0 to 1: the noisy latents, their timesteps, and what to predict."""

    @abstractmethod
    def noise(self, conditioning: Conditioning, generator: torch.Generator) -> Tensor:
        """The starting latents, drawn as the stock pipeline draws them."""

    @abstractmethod
    def solver(
        self, steps: int, conditioning: Conditioning, generator: torch.Generator, scheduler: str | None = None
    ) -> Solver:
        """`scheduler` names a diffusers class of this family's, in place of the folder's own."""

    @abstractmethod
    def inputs(self, noisy: Tensor, t: Tensor, conditioning: Conditioning) -> dict[str, Any]:
        """The transformer's keyword arguments. A ControlNet's trunk takes the same ones."""

    @abstractmethod
    def output(self, prediction: Tensor) -> Tensor:
        """The transformer's output as (B, C, T, H, W)."""


def as_pixels(frames: NDArray[np.uint8]) -> Tensor:
    """(T, H, W, 3) bytes to (1, 3, T, H, W) in [-1, 1]."""
    return torch.from_numpy(frames).permute(3, 0, 1, 2)[None] / 255 * 2 - 1
