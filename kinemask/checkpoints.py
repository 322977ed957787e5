"""Reads tensors from disk without running code, and puts every one of them in its place."""

import pickle
import threading
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from . import catalog
from .errors import KineMaskError, first_line

Tensors = dict[str, torch.Tensor]
# Loaders patch torch for the whole process while they build a model, and the editor builds SAM2 beside a running job.
BUILDING = threading.RLock()


def read_checkpoint(path: Path) -> tuple[Tensors, dict[str, str]]:
    """A file's tensors and metadata. The tensors are mapped, so only those that are used get read."""
    if not path.is_file():
        raise KineMaskError(f"The checkpoint {path} does not exist.")
    if path.suffix.lower() not in catalog.WEIGHTS:
        raise KineMaskError(f"The checkpoint {path} must end in one of {', '.join(catalog.WEIGHTS)}.")
    if path.suffix.lower() != ".safetensors":
        return _read_pickle(path), {}
    try:
        with safe_open(path, "pt") as file:
            return {key: file.get_tensor(key) for key in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise _damaged(path, error) from None


def _read_pickle(path: Path) -> Tensors:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        raise KineMaskError(f"{path} holds more than weights. Loading it could run code, so it is refused.") from None
    except Exception as error:  # a damaged pickle raises anything
        raise _damaged(path, error) from None
    if isinstance(content, dict):
        content = content.get("state_dict", content.get("model", content))
    if not isinstance(content, dict) or not all(
        isinstance(key, str) and isinstance(value, torch.Tensor) for key, value in content.items()
    ):
        raise KineMaskError(f"{path} does not hold a model's weights.")
    return content


def _damaged(path: Path, error: Exception) -> KineMaskError:
    return KineMaskError(f"{path} is damaged or cut short ({first_line(error)}). Delete it and download it again.")


def load_strictly(module: torch.nn.Module, tensors: Tensors, name: str, dtype: torch.dtype | None = None) -> None:
    """Fills a module, which may be on the meta device. A missing, spare or misshapen tensor is an error."""
    check_shapes(tensors, {key: tensor.shape for key, tensor in module.state_dict().items()}, name)
    module.load_state_dict({key: tensor.to(dtype=dtype) for key, tensor in tensors.items()}, assign=True)


def check_shapes(tensors: Tensors, wanted: Mapping[str, tuple[int, ...]], name: str) -> None:
    if missing := sorted(wanted.keys() - tensors.keys()):
        raise KineMaskError(f"{name} lacks {len(missing)} of its tensors, such as {missing[0]}.")
    if spare := sorted(tensors.keys() - wanted.keys()):
        raise KineMaskError(f"{name} has {len(spare)} unknown tensors, such as {spare[0]!r:.100}.")
    for key, tensor in tensors.items():
        if tensor.shape != wanted[key]:
            raise KineMaskError(f"{name} has {key} of shape {list(tensor.shape)}, not {list(wanted[key])}.")
