"""torch.compile, SageAttention and float8 for a transformer's blocks. Each is opt-in, since not all can run it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..base import defaults
from ..errors import KineMaskError, first_line, required

FLOAT8_CAPABILITY = 8, 9


@dataclass(frozen=True)
class Kernels:
    compile: bool = False
    attention: str = "torch"
    float8: bool = False

    def check(self, device: torch.device, dtype: torch.dtype) -> None:
        """Refuses a kernel that cannot run here, before any weights load."""
        if self.attention not in defaults.ATTENTIONS:
            raise KineMaskError(f"The attention is {' or '.join(defaults.ATTENTIONS)}, not {self.attention}.")
        if self.attention == "sage":
            _check_sage(device, dtype)
        if self.float8:
            _check_float8(device)

    def prepare(self, blocks: Sequence[nn.Module]) -> None:
        """Quantises the blocks. It is called once, as they load."""
        if self.float8:
            _quantize(nn.ModuleList(blocks))

    @contextmanager
    def applied(self, blocks: Sequence[nn.Module]) -> Iterator[None]:
        """Swaps in the kernels for one run, and restores the blocks afterwards."""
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
        # A norm's linear layers scale every token, so their rounding matters most, and they cost little.
        if isinstance(layer, nn.Linear) and "norm" not in name:
            quantize_(layer, Float8DynamicActivationFloat8WeightConfig())
            layer.__class__ = _Float8Linear


class _Float8Linear(nn.Linear):
    """Nodes run in inference mode, where a torchao weight moved by `.to()` still reports its old device."""

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        packed: Any = self.weight
        self.weight = nn.Parameter(packed._apply_fn_to_data(fn), requires_grad=False)
        if self.bias is not None:
            self.bias = nn.Parameter(fn(self.bias), requires_grad=False)
        return self


@contextmanager
def _compiled(blocks: Sequence[nn.Module]) -> Iterator[None]:
    """Compiles only `forward`, so hooks stay outside and all blocks share one graph, which torch caches."""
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
    """The first block's inputs are slices, and their other strides would trigger a second compilation."""

    def packed(value: Any) -> Any:
        return value.contiguous() if isinstance(value, Tensor) else value

    return forward(*map(packed, args), **{name: packed(value) for name, value in named.items()})


class _Sage(TorchFunctionMode):
    """Intercepts torch's attention, because two of the families ignore diffusers' choice of backend."""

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
