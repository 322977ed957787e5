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
from ..runtime import Runtime, Weights, if_it_fits
from ..streaming import bytes_of

if TYPE_CHECKING:
    from .base import Backbone

TILE_SIDES = 384, 256, 192, 128, 64  # in pixels. Three quarters of each, its stride, is whole in every latent grid.
Shape = tuple[int, int, int]  # frames, height, width
Work = Callable[["Backbone", Runtime], Tensor]


def through_vae(stage: str, work: Work, shape: Shape, backbone: Backbone, runtime: Runtime) -> Tensor:
    """Neither a lack of memory nor an overflow ends it, since minutes of sampling may hang on it."""
    runtime.report(stage, 0, 1)
    result = _on_device(stage, work, shape, backbone, runtime)
    if result is not None and backbone.dtype == torch.float16 and not result.isfinite().all():
        runtime.note(f"{stage} overflowed in float16, and is tried again in float32.")
        del result
        result = _on_device(stage, work, shape, _in_float32(backbone, runtime), runtime)
    if result is None:
        runtime.note(f"{stage} does not fit the GPU even in small tiles, so it is done on the CPU. That is slow.")
        result = _on_cpu(stage, work, shape, backbone, runtime)
    runtime.report(stage, 1, 1)
    return result


def needed_bytes(backbone: Backbone, runtime: Runtime, shape: Shape, side: int | None = None) -> int:
    """An estimate of the activations, in tiles of this side, and of the video that the pieces add up to."""
    frames, height, width = shape
    piece = (frames, min(height, side), min(width, side)) if side else shape
    if not (activations := backbone.vae_bytes(*piece)):
        return 0
    unfolded = backbone.unfolded_bytes(*piece) if runtime.unfolds_convolutions(backbone.dtype) else 0
    return activations + unfolded + (4 if side else 2) * 3 * frames * height * width * backbone.dtype.itemsize


def _sides(shape: Shape) -> list[int]:
    return [side for side in TILE_SIDES if side < max(shape[1:])]


def _on_device(stage: str, work: Work, shape: Shape, backbone: Backbone, runtime: Runtime) -> Tensor | None:
    weights = bytes_of(backbone.vae.module(runtime))
    sides: list[int | None] = [None, *_sides(shape)]
    *larger, smallest = sides if backbone.vae_bytes(*shape) else sides[:1]
    # Not left to the error alone: Windows and macOS spill over instead of raising it, and crawl.
    fitting = [side for side in larger if not runtime.excess(weights + needed_bytes(backbone, runtime, shape, side))]

    def attempt(side: int | None) -> Tensor:
        runtime.bring(backbone.vae, work_bytes=needed_bytes(backbone, runtime, shape, side))
        with _tiled(backbone, side, runtime):
            return work(backbone, runtime)

    for side in (*fitting, smallest):
        if (result := if_it_fits(partial(attempt, side))) is not None:
            if side:
                runtime.note(f"{stage} was done in tiles of {side} pixels, to fit the free memory.")
            return result
        runtime.clear()
        backbone.vae.module(runtime).to("cpu")  # the host does not know of one that got only halfway there
    return None


def _on_cpu(stage: str, work: Work, shape: Shape, backbone: Backbone, runtime: Runtime) -> Tensor:
    spare, side = _in_float32(backbone, runtime), next(iter(_sides(shape)), None)
    with _tiled(spare, side, runtime):
        result = if_it_fits(partial(work, spare, Runtime("cpu")))
    if result is None:
        raise KineMaskError(f"{stage} ran out of RAM. Close other programs, and run again.")
    return result


def _in_float32(backbone: Backbone, runtime: Runtime) -> Backbone:
    """A twin with a VAE of its own, so that the next run finds the backbone as it was."""
    runtime.clear()
    twin, vae = copy.copy(backbone), copy.deepcopy(backbone.vae.module(runtime))
    twin.dtype, twin.vae = torch.float32, Weights(lambda _: torch.nn.Module.float(vae))
    return twin


@contextmanager
def _tiled(backbone: Backbone, side: int | None, runtime: Runtime) -> Iterator[None]:
    vae = backbone.vae.module(runtime)
    with ExitStack() as stack:
        for half in vae.children():  # called for each tile and each few frames, so a cancel need not wait for all
            stack.enter_context(half.register_forward_pre_hook(lambda *_: runtime.check()))
        stack.callback(backbone.reset_vae, vae)
        if side:
            backbone.tile_vae(vae, side)
        yield
