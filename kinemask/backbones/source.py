"""Where a backbone's configs and weights come from."""

import hashlib
from abc import ABC, abstractmethod
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..errors import required
from ..runtime import Runtime, Weights


class ModelSource(ABC):
    """Its parts have diffusers' names: transformer, vae, text_encoder and scheduler."""

    def __init__(self, name: str) -> None:
        self.name = name  # for messages

    @abstractmethod
    def config(self, file: str) -> dict[str, Any]:
        """By its path in a diffusers folder, such as vae/config.json."""

    @abstractmethod
    def tokenizer(self) -> Any: ...

    def fetch(self, runtime: Runtime) -> None:  # noqa: B027 - local files need no download
        """Downloads any weights that are not here yet."""

    def weights(self, network_class: Any, part: str, dtype: torch.dtype) -> Weights[Any]:
        return Weights(partial(self.load, network_class, part, dtype))

    def load(self, network_class: Any, part: str, dtype: torch.dtype, runtime: Runtime) -> Any:
        self.fetch(runtime)
        task = f"Loading the {part.replace('_', ' ')}"
        runtime.report(task, 0, 1)
        network = self._load(network_class, part, dtype)
        runtime.report(task, 1, 1)
        return network

    def fingerprint(self, part: str, runtime: Runtime) -> str:
        """A hash of samples spread through a network's files, which tells its weights from another's."""
        self.fetch(runtime)
        digest = hashlib.sha256()
        for path in self.files(part):
            with path.open("rb") as file:
                for place in range(0, path.stat().st_size, max(2**16, path.stat().st_size // 256)):
                    file.seek(place)
                    digest.update(file.read(2**16))
        return digest.hexdigest()[:16]

    @abstractmethod
    def files(self, part: str) -> list[Path]:
        """The files that hold this network's weights."""

    @abstractmethod
    def _load(self, network_class: Any, part: str, dtype: torch.dtype) -> Any: ...


def diffusers() -> Any:
    with required("diffusers"):
        import diffusers
    return diffusers
