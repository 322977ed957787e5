"""The seam between a family of video models and everything else. Tensors cross it as (B, C, T, H, W)."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..runtime import Runtime, Weights
from ..runtime.kernels import Kernels
from .codec import Codec
from .guardrail import Guardrail
from .records import Anatomy, Conditioning, Spec
from .schedule import Schedule
from .source import ModelSource, diffusers
from .text import TextEncoder


class Backbone(ABC):
    """A frozen image-to-video model. Opening one reads configs alone.

    A family says how its transformer is called, and brings four collaborators.
    """

    anatomy: ClassVar[Anatomy]
    spec: Spec
    codec: Codec
    text: TextEncoder
    schedule: Schedule

    def __init__(self, source: ModelSource, dtype: torch.dtype, kernels: Kernels) -> None:
        self.source = source
        self.dtype = dtype
        self.kernels = kernels
        self.guardrail = Guardrail()
        self.config = source.config("transformer/config.json")
        self.transformer: Weights[Any] = Weights(self._load_transformer)

    def _load_transformer(self, runtime: Runtime) -> Any:
        network_class = getattr(diffusers(), self.anatomy.transformer_class)
        transformer = self.source.load(network_class, "transformer", self.dtype, runtime)
        self.kernels.prepare(self.blocks(transformer))
        return transformer

    def blocks(self, transformer: nn.Module) -> list[nn.Module]:
        return list(transformer.get_submodule(self.anatomy.blocks).children())

    @abstractmethod
    def conditioning(self, picture: Tensor, text: Tensor, frames: int) -> Conditioning:
        """From the (B, C, 1, h, w) latents of pictures, and the embeddings of prompts."""

    @abstractmethod
    def inputs(self, noisy: Tensor, t: Tensor, conditioning: Conditioning) -> dict[str, Any]:
        """The transformer's keyword arguments. A ControlNet's trunk takes the same ones."""

    def output(self, prediction: Tensor) -> Tensor:
        """The transformer's output as (B, C, T, H, W)."""
        return prediction
