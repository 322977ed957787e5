"""One prediction of a backbone, with or without control. Residuals enter by hooks, so no transformer is forked."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn

from ..backbones import Backbone, Conditioning
from .network import ControlNet


@dataclass(frozen=True, eq=False)
class Control:
    network: ControlNet
    tokens: Tensor  # the encoded control video, which is the same at every step
    weight: float


def predict(
    backbone: Backbone,
    transformer: nn.Module,
    noisy: Tensor,
    t: Tensor,
    conditioning: Conditioning,
    control: Control | None = None,
) -> Tensor:
    inputs = backbone.inputs(noisy, t, conditioning)
    with ExitStack() as hooks:
        if control:
            for block, residual in zip(
                backbone.blocks(transformer), control.network(inputs, control.tokens), strict=False
            ):
                hooks.enter_context(block.register_forward_hook(partial(_add, residual, control.weight)))
        return backbone.output(transformer(**inputs)[0])


def _add(residual: Tensor, weight: float, _block: nn.Module, _args: Any, output: Any) -> Any:
    if isinstance(output, tuple):
        return output[0].add(residual, alpha=weight), *output[1:]
    return output.add(residual, alpha=weight)
