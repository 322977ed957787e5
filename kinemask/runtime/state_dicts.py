"""Reads a state dict from disk without running code, and loads it strictly into a module."""

import pickle
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from ..base import defaults
from ..errors import KineMaskError, first_line

Tensors = dict[str, torch.Tensor]
# Loaders patch torch for the whole process while they build a model, and the editor builds SAM2 beside a running job.
BUILD_LOCK = threading.RLock()


def read_tensors(path: Path) -> tuple[Tensors, dict[str, str]]:
    """A file's tensors and metadata. The tensors are mapped, so only those that are used get read."""
    if not path.is_file():
        raise KineMaskError(f"The checkpoint {path} does not exist.")
    if path.suffix.lower() not in defaults.WEIGHT_SUFFIXES:
        raise KineMaskError(f"The checkpoint {path} must end in one of {', '.join(defaults.WEIGHT_SUFFIXES)}.")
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


def cast(network: Any, dtype: torch.dtype) -> None:
    """Casts as `from_pretrained` does, which keeps some layers in float32. transformers does so only under float16."""
    spared = getattr(network, "_keep_in_fp32_modules", None) or ()
    if type(network).__module__.startswith("transformers") and dtype != torch.float16:
        spared = ()
    for name, tensor in (*network.named_parameters(), *network.named_buffers()):
        if tensor.is_floating_point():
            tensor.data = tensor.data.to(torch.float32 if set(spared) & set(name.split(".")) else dtype)
