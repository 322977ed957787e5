"""Counts the bytes of models, and recognises a lack of memory on any device."""

import re
from collections.abc import Callable

import torch
from torch import nn

_OUT_OF_MEMORY = (
    r"out.of.(device.)?memory|not enough .*memory|can't allocate|failed to allocate|alloc_failed|invalid buffer size"
    r"|unable to find an engine"  # cuDNN's words when no kernel's workspace fits
)


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's own allocator has a class for it. Apple GPUs, CPUs and cuDNN raise a plain RuntimeError."""
    worded = isinstance(error, RuntimeError) and re.search(_OUT_OF_MEMORY, str(error), re.IGNORECASE)
    return bool(worded) or isinstance(error, torch.OutOfMemoryError | MemoryError)


def if_it_fits[T](work: Callable[[], T]) -> T | None:
    """None if memory ran out. The error is dropped, since its traceback would keep the attempt's tensors alive."""
    try:
        return work()
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
    return None


def bytes_of(*modules: nn.Module) -> int:
    return sum(_bytes(tensor) for module in modules for tensor in (*module.parameters(), *module.buffers()))


def _bytes(tensor: torch.Tensor) -> int:
    # A torchao fp8 weight reports a 16-bit dtype, and keeps its real bytes in `qdata`.
    stored: torch.Tensor = getattr(tensor, "qdata", tensor)
    return stored.numel() * stored.element_size()
