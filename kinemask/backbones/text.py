"""Turns prompts into embeddings."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor

from ..base import limits
from ..errors import KineMaskError
from ..runtime import Runtime, Weights
from .source import ModelSource

TEXT_WORK_BYTES = 2**30  # an estimate of a text encoder's activations


class TextEncoder(ABC):
    def __init__(self, source: ModelSource, weights: Weights[Any], dtype: torch.dtype, max_tokens: int) -> None:
        self.weights = weights
        self._source, self._dtype, self._max_tokens = source, dtype, max_tokens
        self._embeddings: LRUCache[str, Tensor] = LRUCache(maxsize=16)

    @cached_property
    def tokenizer(self) -> Any:
        return self._source.tokenizer()

    def fingerprint(self, runtime: Runtime) -> str:
        """Changes with any weights that decide an embedding."""
        return self._source.fingerprint("text_encoder", runtime)

    def check(self, prompt: str, name: str = "prompt") -> None:
        """Refuses a long prompt. The stock pipelines cut off its end, which usually describes the collision."""
        if len(prompt) > limits.PROMPT_CHARACTERS:
            raise KineMaskError(f"The {name} is longer than the limit of {limits.PROMPT_CHARACTERS} characters.")
        if (count := len(self._token_ids(prompt))) > self._max_tokens:
            raise KineMaskError(
                f"The {name} has {count} tokens and this backbone reads {self._max_tokens}. Shorten it."
            )

    def embed(self, prompts: Sequence[str], runtime: Runtime) -> Tensor:
        """Recent prompts are cached, so that a new seed or arrow does not load the text encoder again."""
        known = {prompt: self._embeddings[prompt] for prompt in prompts if prompt in self._embeddings}
        if new := [prompt for prompt in dict.fromkeys(prompts) if prompt not in known]:
            with runtime.running(self.weights, work_bytes=TEXT_WORK_BYTES):
                known |= {prompt: self._embed(prompt, runtime).to("cpu", self._dtype) for prompt in new}
            self._embeddings.update(known)
        return torch.cat([known[prompt] for prompt in prompts]).to(runtime.device)

    def _token_ids(self, prompt: str) -> list[int]:
        return list(self.tokenizer(prompt, verbose=False).input_ids)

    @abstractmethod
    def _embed(self, prompt: str, runtime: Runtime) -> Tensor:
        """(1, tokens, channels)."""
