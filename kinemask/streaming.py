"""Runs models that do not fit the device: some of their blocks stay in RAM, and visit it one at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from .errors import required


def bytes_of(*modules: nn.Module) -> int:
    return sum(_bytes(tensor) for module in modules for tensor in (*module.parameters(), *module.buffers()))


def _bytes(tensor: torch.Tensor) -> int:
    stored: torch.Tensor = getattr(tensor, "qdata", tensor)  # torchao's fp8 weights report the precision of their sums
    return stored.numel() * stored.element_size()


def blocks_of(module: nn.Module) -> list[nn.Module]:
    """The members of its outermost lists, which in diffusers and transformers alike hold nearly all the weights."""
    if isinstance(module, nn.ModuleList):
        return list(module)
    return [block for child in module.children() for block in blocks_of(child)]


def visitors(modules: Sequence[nn.Module], excess_bytes: int) -> list[nn.Module]:
    """The fewest blocks whose absence frees this much, with room left for one of them."""
    blocks = sorted((block for module in modules for block in blocks_of(module)), key=bytes_of)
    chosen = blocks[-1:]
    while len(chosen) < len(blocks) and bytes_of(*chosen[1:]) < excess_bytes:
        chosen.append(blocks[-len(chosen) - 1])
    return chosen


@contextmanager
def streamed(modules: Sequence[nn.Module], device: torch.device, excess_bytes: int) -> Iterator[None]:
    """Takes the modules from RAM, and leaves them there."""
    with required("diffusers"):
        from diffusers.hooks import HookRegistry, apply_group_offloading
    blocks = visitors(modules, excess_bytes)
    visiting = nn.ModuleDict({"blocks": nn.ModuleList(blocks)})
    try:
        # Low memory use here means that each block keeps its copy in RAM, so it never travels back.
        apply_group_offloading(visiting, device, num_blocks_per_group=1, low_cpu_mem_usage=True)
        for module in modules:
            _move_around(module, set(blocks), device)
        yield
    finally:
        HookRegistry.check_if_exists_or_initialize(visiting).remove_hook("group_offloading")
        for module in modules:
            module.to("cpu")


def _move_around(module: nn.Module, staying: set[nn.Module], device: torch.device) -> None:
    if module not in staying:
        module._apply(lambda tensor: tensor.to(device), recurse=False)
        for child in module.children():
            _move_around(child, staying, device)
