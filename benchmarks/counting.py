"""Counts the arithmetic and the memory of a piece of work, which may run on tensors that hold no data."""

from collections.abc import Callable

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

_ATTENTION = {  # the counter knows only the GPU's kernels
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: lambda *shapes, **_: sdpa_flop_count(*shapes[:3]),
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: (
        lambda *shapes, **_: sdpa_backward_flop_count(*shapes[:4])
    ),
}


class Peak(TorchDispatchMode):
    """Of the tensors that are made while it is on."""

    def __init__(self) -> None:
        super().__init__()
        self.most = 0
        self._sizes: dict[StorageWeakRef, int] = {}

    def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        given = {StorageWeakRef(storage) for storage in _storages((args, kwargs))}
        made = {StorageWeakRef(storage): storage.nbytes() for storage in _storages(result)}
        self._sizes = {key: size for key, size in self._sizes.items() if not key.expired()}
        self._sizes |= {key: size for key, size in made.items() if key not in given}
        self.most = max(self.most, sum(self._sizes.values()))
        return result


def _storages(tree: object) -> list[torch.UntypedStorage]:
    return [leaf.untyped_storage() for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def flops(work: Callable[[], object]) -> int:
    with FlopCounterMode(display=False, custom_mapping=_ATTENTION) as counter:
        work()
    return counter.get_total_flops()


def peak(work: Callable[[], object]) -> int:
    with Peak() as counter:
        work()
    return counter.most
