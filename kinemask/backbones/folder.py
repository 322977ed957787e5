"""A diffusers model folder: its configs at once, its weights when they are needed."""

import json
from pathlib import Path
from typing import Any

import torch

from .. import hub
from ..checkpoints import BUILDING, read_checkpoint
from ..errors import KineMaskError, first_line
from ..runtime import Runtime

NETWORKS = ("text_encoder", "vae", "transformer")
_CONFIGS = ("model_index.json", "scheduler/scheduler_config.json", *(f"{part}/config.json" for part in NETWORKS))


class ModelFolder:
    def __init__(self, source: Path | str, runtime: Runtime) -> None:
        """`source` is a folder, or else a name on the Hub, of which only the small files are fetched now."""
        self.name = str(source)
        self._on_hub = not Path(source).is_dir()
        if not self._on_hub:
            self.path = Path(source)
            _check_configs(self.path)
            _check_weights(self.path)
        elif isinstance(source, str) and source.count("/") == 1 and not source.startswith((".", "/")):
            self.path = hub.snapshot(source, [*_CONFIGS, "tokenizer/*"], _check_configs, runtime)
        else:
            raise KineMaskError(f"The backbone {source} is neither a folder nor a Hub name such as owner/model.")

    def config(self, file: str) -> dict[str, Any]:
        return _read_json(self.path / file)

    def fetch(self, runtime: Runtime) -> None:
        """All the weights in one go, so that a failed download comes before the work, not in the middle of it."""
        if self._on_hub:
            patterns = [*_CONFIGS, "tokenizer/*", *(f"{part}/*.safetensors*" for part in NETWORKS)]
            self.path = hub.snapshot(self.name, patterns, _check_weights, runtime)
            self._on_hub = False

    def load(self, network_class: Any, part: str, dtype: torch.dtype, runtime: Runtime) -> Any:
        """Strict: `from_pretrained` alone would fill a missing tensor with noise."""
        self.fetch(runtime)
        runtime.report(f"Loading the {part.replace('_', ' ')}", 0, 1)
        try:
            with BUILDING:
                network, found = network_class.from_pretrained(
                    self.path / part, dtype=dtype, use_safetensors=True, output_loading_info=True
                )
        except (OSError, ValueError, RuntimeError) as error:
            raise KineMaskError(f"Cannot load {self.path / part}: {first_line(error)}") from error
        if missing := sorted(found["missing_keys"]):
            raise KineMaskError(f"{self.path / part} lacks {len(missing)} of its tensors, such as {missing[0]}.")
        return network


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise KineMaskError(f"{path} is missing. A backbone is a whole diffusers folder, as on the Hub.") from None
    except (OSError, ValueError) as error:
        raise KineMaskError(f"Cannot read {path}: {first_line(error)}") from None
    if not isinstance(content, dict):
        raise KineMaskError(f"{path} is not a config.")
    return content


def _check_configs(folder: Path) -> None:
    for file in _CONFIGS:
        _read_json(folder / file)
    if not any((folder / "tokenizer" / file).is_file() for file in ("tokenizer.json", "spiece.model")):
        raise KineMaskError(f"{folder / 'tokenizer'} holds neither tokenizer.json nor spiece.model.")


def _check_weights(folder: Path) -> None:
    """Reads headers only, and names the shard that is missing or cut short."""
    for part in NETWORKS:
        whole = (
            folder / part / ("model.safetensors" if part == "text_encoder" else "diffusion_pytorch_model.safetensors")
        )
        index = whole.with_name(f"{whole.name}.index.json")
        names = set(_read_json(index).get("weight_map", {}).values()) if index.is_file() else {whole.name}
        for name in sorted(names):
            read_checkpoint(folder / part / name)
