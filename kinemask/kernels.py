"""Faster ways to do a block's work. Each needs a package or a card that many lack, so each is asked for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from . import catalog
from .errors import KineMaskError, first_line, required

FLOAT8_CAPABILITY = 8, 9


@dataclass(frozen=True)
class Kernels:
    compile: bool = False
    attention: str = "torch"
    float8: bool = False

    def check(self, device: torch.device, dtype: torch.dtype) -> None:
        """Before any weights load."""
        if self.attention not in catalog.ATTENTIONS:
            raise KineMaskError(f"The attention is {' or '.join(catalog.ATTENTIONS)}, not {self.attention}.")
        if self.attention == "sage":
            _check_sage(device, dtype)
        if self.float8:
            _check_float8(device)

    def prepare(self, blocks: Sequence[nn.Module]) -> None:
        """Once, as the blocks load."""
        if self.float8:
            _quantize(nn.ModuleList(blocks))

    @contextmanager
    def applied(self, blocks: Sequence[nn.Module]) -> Iterator[None]:
        """For one run."""
        with ExitStack() as stack:
            if self.compile:
                stack.enter_context(_compiled(blocks))
            if self.attention == "sage":
                stack.enter_context(_Sage())
            yield


def _check_sage(device: torch.device, dtype: torch.dtype) -> None:
    if device.type != "cuda" or dtype == torch.float32:
        raise KineMaskError("SageAttention needs an NVIDIA GPU, and a precision below float32.")
    with required("sageattention"):
        from sageattention import sageattn  # noqa: F401


def _check_float8(device: torch.device) -> None:
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < FLOAT8_CAPABILITY:
        raise KineMaskError("float8 needs an NVIDIA RTX 40, an H100 or a later card. Set the precision to auto.")
    with required("torchao"):
        from torchao.quantization import Float8Tensor  # noqa: F401


def _quantize(blocks: nn.Module) -> None:
    from torchao.quantization import Float8DynamicActivationFloat8WeightConfig, quantize_

    for name, layer in blocks.named_modules():
        # The layers inside a norm scale every token, and are a small part of the work.
        if isinstance(layer, nn.Linear) and "norm" not in name:
            quantize_(layer, Float8DynamicActivationFloat8WeightConfig())
            layer.__class__ = _Float8Linear


class _Float8Linear(nn.Linear):
    """In inference mode, where nodes run, torchao's own move leaves a weight that names the device it came from."""

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        packed: Any = self.weight
        self.weight = nn.Parameter(packed._apply_fn_to_data(fn), requires_grad=False)
        if self.bias is not None:
            self.bias = nn.Parameter(fn(self.bias), requires_grad=False)
        return self


@contextmanager
def _compiled(blocks: Sequence[nn.Module]) -> Iterator[None]:
    """`forward` alone, so that hooks stay outside and all blocks share one graph, which torch keeps between runs."""
    from torch._dynamo.exc import TorchDynamoException

    for block in blocks:
        block.forward = partial(_contiguously, torch.compile(block.forward))
    try:
        yield
    except TorchDynamoException as error:
        raise KineMaskError(
            f"Compiling failed ({first_line(error)}). It needs a C++ compiler, and Triton on a GPU. Turn compile off."
        ) from error
    finally:
        for block in blocks:
            del block.forward


def _contiguously(forward: Callable[..., Any], *args: Any, **named: Any) -> Any:
    """A first block is given slices, whose strides would earn it a graph of its own."""

    def packed(value: Any) -> Any:
        return value.contiguous() if isinstance(value, Tensor) else value

    return forward(*map(packed, args), **{name: packed(value) for name, value in named.items()})


class _Sage(TorchFunctionMode):
    """Every family ends in torch's attention, where diffusers' own switch is ignored by two of them."""

    def __init__(self) -> None:
        super().__init__()
        from sageattention import sageattn

        self._kernel = sageattn

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = kwargs or {}
        if function is not nn.functional.scaled_dot_product_attention or named.get("attn_mask") is not None:
            return function(*args, **named)
        query, key, value = args or (named["query"], named["key"], named["value"])
        return self._kernel(query, key, value, tensor_layout="HND", is_causal=False)
