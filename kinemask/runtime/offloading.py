"""Runs models that do not fit the device: some of their blocks stay in RAM, and are copied over one at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from ..errors import required
from .memory import bytes_of


def blocks_of(module: nn.Module) -> list[nn.Module]:
    """The members of its outermost lists, which in diffusers and transformers alike hold nearly all the weights."""
    if isinstance(module, nn.ModuleList):
        return list(module)
    return [block for child in module.children() for block in blocks_of(child)]


def blocks_to_stream(modules: Sequence[nn.Module], excess_bytes: int) -> list[nn.Module]:
    """The fewest blocks to offload that free this much, and also leave room to load one of them."""
    blocks = sorted((block for module in modules for block in blocks_of(module)), key=bytes_of)
    chosen = blocks[-1:]
    while len(chosen) < len(blocks) and bytes_of(*chosen[1:]) < excess_bytes:
        chosen.append(blocks[-len(chosen) - 1])
    return chosen


@contextmanager
def streamed(modules: Sequence[nn.Module], device: torch.device, excess_bytes: int) -> Iterator[None]:
    """The modules must be in RAM before, and are in RAM again after."""
    with required("diffusers"):
        from diffusers.hooks import HookRegistry, apply_group_offloading
    blocks = blocks_to_stream(modules, excess_bytes)
    offloaded = nn.ModuleDict({"blocks": nn.ModuleList(blocks)})
    try:
        # With low_cpu_mem_usage each block keeps its copy in RAM, so it is never copied back.
        apply_group_offloading(offloaded, device, num_blocks_per_group=1, low_cpu_mem_usage=True)
        for module in modules:
            _move_except(module, set(blocks), device)
        yield
    finally:
        HookRegistry.check_if_exists_or_initialize(offloaded).remove_hook("group_offloading")
        for module in modules:
            module.to("cpu")


def _move_except(module: nn.Module, offloaded: set[nn.Module], device: torch.device) -> None:
    if module not in offloaded:
        module._apply(lambda tensor: tensor.to(device), recurse=False)
        for child in module.children():
            _move_except(child, offloaded, device)
