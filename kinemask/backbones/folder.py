"""A diffusers model folder: its configs at once, its weights when they are needed."""

from pathlib import Path
from typing import Any

import torch

from ..base import hub
from ..base.files import read_json
from ..errors import KineMaskError, first_line, required
from ..runtime import Runtime
from ..runtime.state_dicts import BUILD_LOCK, read_tensors
from .source import ModelSource

NETWORKS = ("text_encoder", "vae", "transformer")
_SMALL_FILES = ["model_index.json", "scheduler/*", "tokenizer/*", *(f"{part}/config.json" for part in NETWORKS)]


class ModelFolder(ModelSource):
    def __init__(self, source: Path | str, runtime: Runtime) -> None:
        """`source` is a folder, or else a name on the Hub, of which only the small files are fetched now."""
        super().__init__(str(source))
        self._on_hub = not Path(source).is_dir()
        if not self._on_hub:
            self.path = Path(source)
            _check_configs(self.path)
            _check_weights(self.path)
        elif isinstance(source, str) and source.count("/") == 1 and not source.startswith((".", "/")):
            self.path = hub.snapshot(source, _SMALL_FILES, _check_configs, runtime)
        else:
            raise KineMaskError(f"The backbone {source} is neither a folder nor a Hub name such as owner/model.")

    def config(self, file: str) -> dict[str, Any]:
        return read_json(self.path / file)

    def tokenizer(self) -> Any:
        with required("transformers"):
            from transformers import AutoTokenizer
        try:
            return AutoTokenizer.from_pretrained(self.path / "tokenizer")
        except Exception as error:
            raise KineMaskError(f"Cannot load the tokenizer of {self.name}: {first_line(error)}") from error

    def fetch(self, runtime: Runtime) -> None:
        """Downloads every network at once, so that a failed download comes before the work, not in the middle of it."""
        if self._on_hub:
            patterns = [*_SMALL_FILES, *(f"{part}/*.safetensors*" for part in NETWORKS)]
            self.path = hub.snapshot(self.name, patterns, _check_weights, runtime)
            self._on_hub = False

    def files(self, part: str) -> list[Path]:
        return sorted((self.path / part).glob("*.safetensors"))

    def _load(self, network_class: Any, part: str, dtype: torch.dtype) -> Any:
        """Strict: `from_pretrained` alone would fill a missing tensor with noise."""
        try:
            with BUILD_LOCK:
                network, found = network_class.from_pretrained(
                    self.path / part, dtype=dtype, use_safetensors=True, output_loading_info=True
                )
        except (OSError, ValueError, RuntimeError) as error:
            raise KineMaskError(f"Cannot load {self.path / part}: {first_line(error)}") from error
        if missing := sorted(found["missing_keys"]):
            raise KineMaskError(f"{self.path / part} lacks {len(missing)} of its tensors, such as {missing[0]}.")
        return network


def _networks(folder: Path) -> list[str]:
    if not (folder / "model_index.json").is_file():
        raise KineMaskError(f"{folder} has no model_index.json. A backbone is a whole diffusers folder, as on the Hub.")
    index = read_json(folder / "model_index.json")
    return [part for part in NETWORKS if part in index]


def _check_configs(folder: Path) -> None:
    networks = _networks(folder)
    for file in ("scheduler/scheduler_config.json", *(f"{part}/config.json" for part in networks)):
        read_json(folder / file)
    vocabularies = (folder / "tokenizer" / file for file in ("tokenizer.json", "spiece.model", "vocab.json"))
    if "text_encoder" in networks and not any(file.is_file() for file in vocabularies):
        raise KineMaskError(f"{folder / 'tokenizer'} holds no tokenizer.json, spiece.model or vocab.json.")


def _check_weights(folder: Path) -> None:
    """Reads headers only, and names the shard that is missing or cut short."""
    for part in _networks(folder):
        whole = (
            folder / part / ("model.safetensors" if part == "text_encoder" else "diffusion_pytorch_model.safetensors")
        )
        index = whole.with_name(f"{whole.name}.index.json")
        names = set(read_json(index).get("weight_map", {}).values()) if index.is_file() else {whole.name}
        for name in sorted(names):
            read_tensors(folder / part / name)
