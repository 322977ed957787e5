"""Fits the VAE's work to the device: whole, in ever smaller tiles, or at last on the CPU."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..errors import KineMaskError
from ..runtime import Runtime, Weights
from ..runtime.memory import bytes_of, if_it_fits

if TYPE_CHECKING:
    from .codec import Codec

TILE_SIDES = 384, 256, 192, 128, 64  # pixels. Each stride, 3/4 of a side, is a whole number of latents.
VideoShape = tuple[int, int, int]  # frames, height, width
Work = Callable[["Codec", Runtime], Tensor]


def fit_to_memory(task: str, work: Work, shape: VideoShape, codec: Codec, runtime: Runtime) -> Tensor:
    """Retries after a lack of memory or an overflow, since failing would throw away minutes of sampling."""
    runtime.report(task, 0, 1)
    result = _on_device(task, work, shape, codec, runtime)
    if result is not None and codec.dtype == torch.float16 and not result.isfinite().all():
        runtime.note(f"{task} overflowed in float16, and is tried again in float32.")
        del result
        result = _on_device(task, work, shape, _in_float32(codec, runtime), runtime)
    if result is None:
        runtime.note(f"{task} does not fit the GPU even in small tiles, so it is done on the CPU. That is slow.")
        result = _on_cpu(task, work, shape, codec, runtime)
    runtime.report(task, 1, 1)
    return result


def needed_bytes(codec: Codec, runtime: Runtime, shape: VideoShape, side: int | None = None) -> int:
    """An estimate of the activations, in tiles of this side, and of the video that the pieces add up to."""
    frames, height, width = shape
    piece = (frames, min(height, side), min(width, side)) if side else shape
    if not (activations := codec.work_bytes(*piece)):
        return 0
    unfolded = codec.im2col_bytes(*piece) if runtime.uses_im2col(codec.dtype) else 0
    return activations + unfolded + (4 if side else 2) * 3 * frames * height * width * codec.dtype.itemsize


def _sides(shape: VideoShape) -> list[int]:
    return [side for side in TILE_SIDES if side < max(shape[1:])]


def _on_device(task: str, work: Work, shape: VideoShape, codec: Codec, runtime: Runtime) -> Tensor | None:
    weights = bytes_of(codec.weights.module(runtime))
    sides: list[int | None] = [None, *_sides(shape)]
    *larger, smallest = sides if codec.work_bytes(*shape) else sides[:1]
    # Sizes are estimated first, because Windows and macOS swap slowly instead of raising an error.
    fitting = [side for side in larger if not runtime.excess(weights + needed_bytes(codec, runtime, shape, side))]

    def attempt(side: int | None) -> Tensor:
        runtime.bring(codec.weights, work_bytes=needed_bytes(codec, runtime, shape, side))
        with _tiled(codec, side, runtime):
            return work(codec, runtime)

    for side in (*fitting, smallest):
        if (result := if_it_fits(partial(attempt, side))) is not None:
            if side:
                runtime.note(f"{task} was done in tiles of {side} pixels, to fit the free memory.")
            return result
        runtime.clear()
        codec.weights.module(runtime).to("cpu")  # ComfyUI does not track a model whose loading failed halfway
    return None


def _on_cpu(task: str, work: Work, shape: VideoShape, codec: Codec, runtime: Runtime) -> Tensor:
    copied, side = _in_float32(codec, runtime), next(iter(_sides(shape)), None)
    with _tiled(copied, side, runtime):
        result = if_it_fits(partial(work, copied, Runtime("cpu")))
    if result is None:
        raise KineMaskError(f"{task} ran out of RAM. Close other programs, and run again.")
    return result


def _in_float32(codec: Codec, runtime: Runtime) -> Codec:
    """A float32 copy, so that the next run finds the codec unchanged."""
    runtime.clear()
    copied, vae = copy.copy(codec), copy.deepcopy(codec.weights.module(runtime))
    copied.dtype, copied.weights = torch.float32, Weights(lambda _: torch.nn.Module.float(vae))
    return copied


@contextmanager
def _tiled(codec: Codec, side: int | None, runtime: Runtime) -> Iterator[None]:
    vae = codec.weights.module(runtime)
    with ExitStack() as stack:
        # The encoder and decoder are called for each tile and each few frames, so a cancel is seen soon.
        for half in vae.children():
            stack.enter_context(half.register_forward_pre_hook(lambda *_: runtime.check()))
        stack.enter_context(codec.tiled(vae, side))
        yield
