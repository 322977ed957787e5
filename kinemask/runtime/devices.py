"""Decides which models are on the device. ComfyUI overrides this with its own memory management."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.backends import cudnn

from ..base.progress import Progress
from .memory import bytes_of
from .offloading import streamed

RESERVED_BYTES = 2**29  # for the libraries' workspaces and the allocator's gaps


class Weights[M: torch.nn.Module]:
    """A model that is read on first use, so that bad input is refused before any weights load."""

    def __init__(self, load: Callable[["Runtime"], M]) -> None:
        self._load = load
        self._module: M | None = None
        self.handle: Any = None  # a runtime's wrapper for the model, such as ComfyUI's ModelPatcher

    def module(self, runtime: "Runtime") -> M:
        if self._module is None:
            self._module = self._load(runtime).eval().requires_grad_(False)
        return self._module

    def on_device(self, runtime: "Runtime", work_bytes: int = 0) -> M:
        runtime.bring(self, work_bytes=work_bytes)
        return self.module(runtime)


class Runtime(Progress):
    """Keeps the models of the current task on the device."""

    def __init__(self, device: torch.device | str | None = None) -> None:
        self.device = torch.device(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        self._resident: tuple[Weights[Any], ...] = ()

    @property
    def dtype(self) -> torch.dtype:
        """The precision that suits the device."""
        if self.device.type == "cpu":
            return torch.float32
        if self.device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.float16
        return torch.bfloat16

    def capacity(self) -> int | None:
        """The bytes that models and their activations can have, once all others have left. None if it is not known."""
        if self.device.type not in ("cuda", "xpu", "mps"):
            return None
        return self._free_bytes() + self._bytes(*self._resident) - RESERVED_BYTES

    def _free_bytes(self) -> int:
        if self.device.type == "mps":  # an Apple GPU shares the RAM, and swaps long before it reports a lack of it
            return int(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
        card = torch.get_device_module(self.device)
        cached = card.memory_reserved(self.device) - card.memory_allocated(self.device)
        return int(card.mem_get_info(self.device)[0] + cached)

    def uses_im2col(self, dtype: torch.dtype) -> bool:
        """Whether a Conv3d lacks cuDNN, and so first copies its input once for each place in its kernel."""
        if self.device.type in ("cpu", "mps", "xpu"):
            return False
        # ComfyUI turns cuDNN off on recent AMD cards, and torch 2.9 avoids cuDNN 9.8 to 9.14 in 16 bits.
        avoided = (
            torch.__version__ >= "2.9" and dtype != torch.float32 and (cudnn.version() or 0) in range(90800, 91500)
        )
        return not cudnn.enabled or avoided

    def excess(self, size_bytes: int) -> int:
        """How many of these bytes would not fit the device."""
        capacity = self.capacity()
        return 0 if capacity is None else max(0, size_bytes - capacity)

    def _bytes(self, *models: Weights[Any]) -> int:
        return bytes_of(*(model.module(self) for model in models))

    def bring(self, *models: Weights[Any], work_bytes: int = 0) -> None:
        """Puts these models on the device together, leaving `work_bytes` for their activations."""
        others = tuple(model for model in self._resident if model not in models)
        # Offloading takes seconds, so other models stay while a third of the card would still be free.
        if self._bytes(*others, *models) + work_bytes >= (self.capacity() or 0) * 2 / 3:
            for model in others:
                model.module(self).to("cpu")
            others = ()
        self._resident = (*others, *models)
        for model in models:
            model.module(self).to(self.device)

    @contextmanager
    def running(self, *models: Weights[Any], work_bytes: int = 0) -> Iterator[None]:
        """As `bring`, but models that do not fit are streamed."""
        needed = self._bytes(*models) + work_bytes
        if excess := self.excess(needed):
            self.note(
                "The GPU's free memory is short, so blocks stream from RAM. That is slower, and changes no pixel."
            )
            self.clear()
            with streamed([model.module(self) for model in models], self.device, excess):
                yield
        else:
            self.bring(*models, work_bytes=work_bytes)
            yield

    def make_room(self, size_bytes: int) -> None:
        """Frees device memory for a model that its caller moves there and back."""
        self.bring(work_bytes=size_bytes)

    def clear(self) -> None:
        """Sends every model back to RAM."""
        self.make_room(2**62)
