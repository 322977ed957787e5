"""One ControlNet for every family: a control encoder, a shallow copy of the backbone, a projection a block."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from ..backbones import FAMILIES, Backbone
from ..backbones.source import diffusers
from ..errors import required
from ..runtime import Runtime

LAYERS = 8  # the paper's
UNSHUFFLE = 8  # pixels: the side of the blocks that the control encoder folds into channels


@dataclass(frozen=True)
class Layout:
    """Enough to build a ControlNet without its backbone."""

    family: str
    trunk: dict[str, Any]  # the config of the shallow transformer
    encoder_channels: tuple[int, int] = (96, 48)
    projection: int | None = None  # the width that residuals are projected to, if they are

    @property
    def width(self) -> int:
        return width_of(self.trunk)

    @property
    def residual_width(self) -> int:
        return self.projection or self.width


def width_of(config: dict[str, Any]) -> int:
    return int(config["num_attention_heads"] * config["attention_head_dim"])


class ControlEncoder(nn.Module):
    """A control video to one token for each of the backbone's."""

    def __init__(self, channels: tuple[int, int], width: int, patch: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(before, after, 1), nn.GroupNorm(2, after), nn.ReLU())
            for before, after in zip((3 * UNSHUFFLE**2, channels[0]), channels, strict=True)
        )
        self.patches = nn.Conv2d(channels[1], width, patch, stride=patch, bias=False)

    def forward(self, control: Tensor) -> Tensor:
        """(B, 3, T, H, W) to (B, tokens, width)."""
        return _each_frame(self.patches, self.features(control)).permute(0, 1, 3, 4, 2).flatten(1, 3)

    def features(self, control: Tensor) -> Tensor:
        """(B, 3, T, H, W) to (B, latent frames, channels, H / 8, W / 8)."""
        frames = nn.functional.pixel_unshuffle(control.transpose(1, 2), UNSHUFFLE)
        for stage in self.stages:
            frames = _halve_time(_each_frame(stage, frames))
        return frames


def _each_frame(layer: nn.Module, frames: Tensor) -> Tensor:
    output: Tensor = layer(frames.flatten(0, 1)).unflatten(0, frames.shape[:2])
    return output


def _halve_time(frames: Tensor) -> Tensor:
    """Averages pairs and keeps frame 0, as the VAE does: 49, 25, 13."""
    return torch.cat([frames[:, :1], (frames[:, 1::2] + frames[:, 2::2]) / 2], dim=1)


class _Finished(Exception):
    pass


class _Exit(nn.Module):
    """Takes the place of the trunk's head, and ends its stock forward after the last block."""

    def forward(self, *_: Any, **__: Any) -> NoReturn:
        raise _Finished


def _remove(trunk: nn.Module, name: str) -> None:
    part = getattr(trunk, name)
    delattr(trunk, name)
    if isinstance(part, nn.Parameter):  # the stock forward reads it before it reaches an _Exit
        trunk.register_buffer(name, torch.zeros(part.shape), persistent=False)
    else:
        trunk.add_module(name, _Exit())


class ControlNet(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.anatomy = FAMILIES[layout.family].anatomy
        with required("diffusers"):
            trunk_class = getattr(diffusers(), self.anatomy.transformer_class)
        self.trunk = trunk_class.from_config(layout.trunk)
        for name in self.anatomy.head:
            _remove(self.trunk, name)
        token_side = self.anatomy.latent_side * int(np.ravel(layout.trunk["patch_size"])[-1])
        self.encoder = ControlEncoder(layout.encoder_channels, layout.width, token_side // UNSHUFFLE)
        self.projections = nn.ModuleList(
            _zero_linear(layout.width, layout.projection) if layout.projection else nn.Identity()
            for _ in range(layout.trunk["num_layers"])
        )

    @property
    def blocks(self) -> list[nn.Module]:
        return list(self.trunk.get_submodule(self.anatomy.blocks))

    @classmethod
    def from_backbone(cls, backbone: Backbone, layers: int = LAYERS, runtime: Runtime | None = None) -> "ControlNet":
        """A fresh one: the backbone's first layers behind zero projections, so it changes nothing until trained."""
        config = {key: value for key, value in backbone.config.items() if not key.startswith("_")}
        config["num_layers"] = min(layers, config["num_layers"])
        network = cls(Layout(backbone.anatomy.family, config, projection=width_of(config)))
        source = backbone.transformer.module(runtime or Runtime()).state_dict()
        network.trunk.load_state_dict({key: source[key] for key in network.trunk.state_dict()})
        return network

    def forward(self, inputs: dict[str, Any], tokens: Tensor) -> list[Tensor]:
        """One residual a block, from the backbone's own inputs and the encoder's tokens."""
        states: list[Tensor] = []

        def add_control(_module: nn.Module, _args: Any, embedded: Tensor) -> Tensor:
            return self.anatomy.add_tokens(embedded, tokens)

        def keep(_module: nn.Module, _args: Any, output: Any) -> None:
            states.append(output[0] if isinstance(output, tuple) else output)

        # Some public ControlNets read the noisy latents alone, without the picture's channels after them.
        latents = inputs["hidden_states"].split(self.layout.trunk["in_channels"], self.anatomy.channel_axis)[0]
        with ExitStack() as hooks, suppress(_Finished):
            hooks.enter_context(
                self.trunk.get_submodule(self.anatomy.patch_embedding).register_forward_hook(add_control)
            )
            for block in self.blocks:
                hooks.enter_context(block.register_forward_hook(keep))
            self.trunk(**inputs | {"hidden_states": latents})
        return [projection(states.pop(0)) for projection in self.projections]  # each state is freed as it is used


def _zero_linear(before: int, after: int) -> nn.Linear:
    layer = nn.Linear(before, after)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
