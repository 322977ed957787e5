"""Where models run, and who hears how a job goes. The command line and ComfyUI each bring their own."""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import torch
from PIL import Image
from torch.backends import cudnn

from .streaming import bytes_of, streamed

RESERVED_BYTES = 2**29  # for the libraries' workspaces and the allocator's gaps
T = TypeVar("T")
M = TypeVar("M", bound=torch.nn.Module)
Preview = Callable[[], Image.Image]  # a function, so that a preview nobody watches costs nothing

_OUT_OF_MEMORY = (
    r"out.of.(device.)?memory|not enough .*memory|can't allocate|failed to allocate|alloc_failed|invalid buffer size"
    r"|unable to find an engine"  # cuDNN's words when no kernel's workspace fits
)


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's own allocator has a class for it. Apple GPUs, CPUs and cuDNN raise a plain RuntimeError."""
    worded = isinstance(error, RuntimeError) and re.search(_OUT_OF_MEMORY, str(error), re.IGNORECASE)
    return bool(worded) or isinstance(error, torch.OutOfMemoryError | MemoryError)


def if_it_fits(work: Callable[[], T]) -> T | None:
    """None if memory ran out. By then no traceback holds the attempt's tensors, so another may follow."""
    try:
        return work()
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
    return None


class Weights(Generic[M]):
    """A model that is read on first use, so that bad input is refused before any weights load."""

    def __init__(self, load: Callable[["Runtime"], M]) -> None:
        self._load = load
        self._module: M | None = None
        self.ticket: Any = None  # a runtime's own record of the model, which must die with it

    def module(self, runtime: "Runtime") -> M:
        if self._module is None:
            self._module = self._load(runtime).eval().requires_grad_(False)
        return self._module

    def on_device(self, runtime: "Runtime", work_bytes: int = 0) -> M:
        runtime.bring(self, work_bytes=work_bytes)
        return self.module(runtime)


class Runtime:
    """Keeps the models of the current stage on the device, and reports to nobody."""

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
        if self.device.type == "mps":  # it shares the RAM, and swaps long before it reports a lack of it
            return int(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
        card = torch.get_device_module(self.device)
        cached = card.memory_reserved(self.device) - card.memory_allocated(self.device)
        return int(card.mem_get_info(self.device)[0] + cached)

    def unfolds_convolutions(self, dtype: torch.dtype) -> bool:
        """Whether a Conv3d lacks cuDNN, and so first copies its input once for each place in its kernel."""
        if self.device.type in ("cpu", "mps", "xpu"):
            return False
        # ComfyUI turns it off on recent AMD cards, and torch 2.9 avoids these versions in 16 bits.
        avoided = (
            torch.__version__ >= "2.9" and dtype != torch.float32 and (cudnn.version() or 0) in range(90800, 91500)
        )
        return not cudnn.enabled or avoided

    def excess(self, size_bytes: int) -> int:
        """How much of this would not fit."""
        capacity = self.capacity()
        return 0 if capacity is None else max(0, size_bytes - capacity)

    def _bytes(self, *models: Weights[Any]) -> int:
        return bytes_of(*(model.module(self) for model in models))

    def bring(self, *models: Weights[Any], work_bytes: int = 0) -> None:
        """Puts these models on the device together, leaving `work_bytes` for their activations."""
        others = tuple(model for model in self._resident if model not in models)
        # Leaving takes seconds, so the others stay on a card that has a third to spare.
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
        """Frees device memory for a short visit by a model that minds itself."""
        self.bring(work_bytes=size_bytes)

    def clear(self) -> None:
        """Sends every model back to RAM."""
        self.make_room(2**62)

    def report(self, stage: str, done: int, total: int, preview: Preview | None = None) -> None:
        self.check()

    def check(self) -> None:
        """Raises if the job has been cancelled."""

    def note(self, text: str) -> None:
        """Tells the user something that the result alone would not show."""
        logging.getLogger("kinemask").warning(text)

    def wait_for(self, job: Callable[[], T], meanwhile: Callable[[], None] | None = None) -> T:
        """Runs a call that blocks on the network, and stays open to cancelling."""
        result: Future[T] = Future()

        def work() -> None:
            try:
                result.set_result(job())
            except BaseException as error:
                result.set_exception(error)

        # A daemon, not a pool: a cancelled command must not wait for it at exit.
        threading.Thread(target=work, daemon=True).start()
        while not wait([result], timeout=0.2).done:
            (meanwhile or self.check)()
        return result.result()
