"""A diffusers model folder: its configs at once, its weights when they are needed."""

import hashlib
from pathlib import Path
from typing import Any

import torch

from .. import hub
from ..checkpoints import BUILDING, read_checkpoint
from ..errors import KineMaskError, first_line, required
from ..files import read_json
from ..runtime import Runtime

NETWORKS = ("text_encoder", "vae", "transformer")
_SMALL_FILES = ["model_index.json", "scheduler/*", "tokenizer/*", *(f"{part}/config.json" for part in NETWORKS)]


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
        """All the weights in one go, so that a failed download comes before the work, not in the middle of it."""
        if self._on_hub:
            patterns = [*_SMALL_FILES, *(f"{part}/*.safetensors*" for part in NETWORKS)]
            self.path = hub.snapshot(self.name, patterns, _check_weights, runtime)
            self._on_hub = False

    def fingerprint(self, part: str, runtime: Runtime) -> str:
        """Tells one network's weights from another's, by samples spread through its files."""
        digest = hashlib.sha256()
        for path in self._files(part, runtime):
            with path.open("rb") as file:
                for place in range(0, path.stat().st_size, max(2**16, path.stat().st_size // 256)):
                    file.seek(place)
                    digest.update(file.read(2**16))
        return digest.hexdigest()[:16]

    def _files(self, part: str, runtime: Runtime) -> list[Path]:
        self.fetch(runtime)
        return sorted((self.path / part).glob("*.safetensors"))

    def load(self, network_class: Any, part: str, dtype: torch.dtype, runtime: Runtime) -> Any:
        self.fetch(runtime)
        stage = f"Loading the {part.replace('_', ' ')}"
        runtime.report(stage, 0, 1)
        network = self._load(network_class, part, dtype)
        runtime.report(stage, 1, 1)
        return network

    def _load(self, network_class: Any, part: str, dtype: torch.dtype) -> Any:
        """Strict: `from_pretrained` alone would fill a missing tensor with noise."""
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


def cast(network: Any, dtype: torch.dtype) -> None:
    """As `from_pretrained` does: the layers that a class names stay in float32, in transformers only under float16."""
    spared = getattr(network, "_keep_in_fp32_modules", None) or ()
    if type(network).__module__.startswith("transformers") and dtype != torch.float16:
        spared = ()
    for name, tensor in (*network.named_parameters(), *network.named_buffers()):
        if tensor.is_floating_point():
            tensor.data = tensor.data.to(torch.float32 if set(spared) & set(name.split(".")) else dtype)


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
            read_checkpoint(folder / part / name)
