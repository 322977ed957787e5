"""The seam between a family of video models and everything else. Tensors cross it as (B, C, T, H, W)."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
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
from ..errors import KineMaskError, required
from ..kernels import Kernels
from ..runtime import Runtime, Weights
from .folder import ModelFolder
from .tiling import through_vae

TEXT_WORK_BYTES = 2**30  # an estimate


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
    portrait: bool = False  # it makes its own size upright too
    negative_prompt: str = ""
    largest: tuple[int, int] | None = None  # the longest side and the most frames that it has positions for

    def size_for(self, picture: Size | None) -> Size:
        upright = self.portrait and picture is not None and picture[1] > picture[0]
        return (self.size[1], self.size[0]) if upright else self.size

    def check(self, size: Size, frames: int) -> None:
        asked = f"{size[0]}x{size[1]}"
        if self.fixed and size != self.size:
            raise KineMaskError(f"This backbone makes only {self.size[0]}x{self.size[1]} videos, not {asked}.")
        if self.fixed and frames != self.frames:
            raise KineMaskError(f"This backbone makes only {self.frames} frames, not {frames}.")
        if any(side % self.side_multiple for side in size):
            raise KineMaskError(f"This backbone needs sides that are multiples of {self.side_multiple}, not {asked}.")
        if self.largest and (max(size) > self.largest[0] or frames > self.largest[1]):
            raise KineMaskError(
                f"This backbone makes up to {self.largest[0]} pixels a side and {self.largest[1]} frames, "
                f"not {frames} frames of {asked}."
            )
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
    add_tokens: Callable[[Tensor, Tensor], Tensor]  # adds (B, T * h * w, width) to the patch embedding's output
    blocks: str
    head: tuple[str, ...]  # the layers and parameters after the last block
    latent_side: int = 8  # in pixels
    channel_axis: int = 1  # of the transformer's own input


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

    def estimate(self, prediction: Tensor, index: int, latents: Tensor) -> Tensor:
        """The clean latents that a prediction implies."""

    def prediction(self, estimate: Tensor, index: int, latents: Tensor) -> Tensor:
        """The inverse of `estimate`."""

    def forget(self) -> None:
        """Makes the next step a first one, which neither corrects nor extrapolates from those before."""

    def step(self, prediction: Tensor, index: int, latents: Tensor) -> tuple[Tensor, Tensor]:
        """The latents at the next noise level, and the estimate of the clean ones."""


class Backbone(ABC):
    """A frozen image-to-video model. Opening one reads configs alone."""

    anatomy: ClassVar[Anatomy]
    flow: ClassVar[bool] = False  # it is a rectified flow, not a diffusion model
    caveat: ClassVar[str] = ""  # said with every video
    given_latents: ClassVar[int] = 0  # leading latent frames that are given to the model, not generated
    previews: ClassVar[bool] = True
    live_states: ClassVar[int] = 26  # a prediction's peak, in tensors the size of its hidden states
    spec: Spec
    vae: Weights[Any]
    text_encoder: Weights[Any]

    def __init__(self, folder: ModelFolder, dtype: torch.dtype, kernels: Kernels) -> None:
        self.folder = folder
        self.dtype = dtype
        self.kernels = kernels
        self.config = folder.config("transformer/config.json")
        self._embeddings: LRUCache[str, Tensor] = LRUCache(maxsize=16)
        self._pictures: LRUCache[tuple[bytes, torch.Size], Tensor] = LRUCache(maxsize=4)
        self.transformer: Weights[Any] = Weights(self._prepared_transformer)

    def _prepared_transformer(self, runtime: Runtime) -> Any:
        transformer = self._load_transformer(runtime)
        self.kernels.prepare(self.blocks(transformer))
        return transformer

    def _load_transformer(self, runtime: Runtime) -> Any:
        network_class = getattr(diffusers(), self.anatomy.transformer_class)
        return self.folder.load(network_class, "transformer", self.dtype, runtime)

    @cached_property
    def tokenizer(self) -> Any:
        return self.folder.tokenizer()

    def _token_ids(self, prompt: str) -> list[int]:
        return list(self.tokenizer(prompt, verbose=False).input_ids)

    def fingerprint(self, part: str, runtime: Runtime) -> str:
        """Changes with the weights that decide what this part computes."""
        return self.folder.fingerprint(part, runtime)

    def check_prompt(self, prompt: str, name: str = "prompt") -> None:
        """The stock pipelines cut a long prompt's end, which is where its collision usually is."""
        if not self.spec.prompt_tokens:
            return
        if len(prompt) > limits.PROMPT_CHARACTERS:
            raise KineMaskError(f"The {name} is longer than the limit of {limits.PROMPT_CHARACTERS} characters.")
        if (count := len(self._token_ids(prompt))) > self.spec.prompt_tokens:
            raise KineMaskError(
                f"The {name} has {count} tokens and this backbone reads {self.spec.prompt_tokens}. Shorten it."
            )

    def screen_prompt(self, prompt: str, runtime: Runtime) -> None:  # noqa: B027 - most have nothing to do
        """Raises if the model's licence forbids this prompt."""

    def screen_video(self, frames: NDArray[np.float32], runtime: Runtime) -> NDArray[Any]:
        """(T, H, W, 3) from 0 to 1, to a video's frames as the model's licence lets them be shown."""
        return frames

    def embed(self, prompts: Sequence[str], runtime: Runtime) -> Tensor:
        """Remembers recent prompts, so that a new seed or arrow does not bring the text encoder back."""
        known = {prompt: self._embeddings[prompt] for prompt in prompts if prompt in self._embeddings}
        if new := [prompt for prompt in dict.fromkeys(prompts) if prompt not in known]:
            with runtime.running(self.text_encoder, work_bytes=TEXT_WORK_BYTES):
                known |= {prompt: self._embed(prompt, runtime).to("cpu", self.dtype) for prompt in new}
            self._embeddings.update(known)
        return torch.cat([known[prompt] for prompt in prompts]).to(runtime.device)

    def condition(
        self, picture: Tensor, prompts: Sequence[str], frames: int, generator: torch.Generator, runtime: Runtime
    ) -> Conditioning:
        """From a (1, 3, 1, H, W) picture in [-1, 1], and one prompt for each row of a prediction's batch."""
        text = self.embed(prompts, runtime)
        key = hashlib.sha256(picture.contiguous().numpy().data).digest(), picture.shape
        if key not in self._pictures:  # so that a new seed, arrow or prompt does not bring the VAE back
            self._pictures[key] = self._encoded("Encoding the picture", picture, runtime).cpu()
        return self.conditioning(self._draw(self._pictures[key].to(runtime.device), generator), text, frames)

    def encode(self, pixels: Tensor, generator: torch.Generator, runtime: Runtime) -> Tensor:
        """Pixels in [-1, 1] to latents."""
        return self._draw(self._encoded("Encoding the video", pixels, runtime), generator)

    def _encoded(self, stage: str, pixels: Tensor, runtime: Runtime) -> Tensor:
        def work(backbone: Backbone, runtime: Runtime) -> Tensor:
            return backbone._posterior(pixels, runtime)

        frames, height, width = pixels.shape[2:]
        return through_vae(stage, work, (frames, height, width), self, runtime).to(runtime.device, self.dtype)

    def _draw(self, posterior: Tensor, generator: torch.Generator) -> Tensor:
        return posterior

    def blocks(self, transformer: nn.Module) -> list[nn.Module]:
        return list(transformer.get_submodule(self.anatomy.blocks).children())

    @abstractmethod
    def _embed(self, prompt: str, runtime: Runtime) -> Tensor: ...

    @abstractmethod
    def _posterior(self, pixels: Tensor, runtime: Runtime) -> Tensor:
        """The part of encoding that no seed changes."""

    @abstractmethod
    def vae_bytes(self, frames: int, height: int, width: int) -> int:
        """An estimate of the activations of encoding or decoding such a video in one piece."""

    @abstractmethod
    def unfolded_bytes(self, frames: int, height: int, width: int) -> int:
        """What its largest convolution needs on top of that without cuDNN: 27 copies of its input."""

    @abstractmethod
    def tile_vae(self, vae: Any, side: int) -> None:
        """Makes it work in square tiles that overlap by a quarter."""

    @abstractmethod
    def reset_vae(self, vae: Any) -> None:
        """Ends tiling, and drops what an unfinished call left behind."""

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


def diffusers() -> Any:
    with required("diffusers"):
        import diffusers
    return diffusers


def as_pixels(frames: NDArray[np.uint8]) -> Tensor:
    """(T, H, W, 3) bytes to (1, 3, T, H, W) in [-1, 1]."""
    return torch.from_numpy(frames).permute(3, 0, 1, 2)[None] / 255 * 2 - 1
