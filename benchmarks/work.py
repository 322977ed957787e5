"""Arithmetic and memory at true size in bfloat16, counted on tensors that hold no data. It needs no GPU.

Memory is the peak of the tensors alive at once. A card also needs room for kernels' workspaces and for gaps.
"""

import gc
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from torch._subclasses import FakeTensorMode

from kinemask.backbones import Backbone, open_backbone
from kinemask.backbones.source import diffusers
from kinemask.controlnet import Control, predict
from kinemask.denoising.denoiser import activation_bytes
from kinemask.denoising.extrapolation import called_steps
from kinemask.guidance.time_to_move import LevelOverrides, guided_steps
from kinemask.research.config import load_config
from kinemask.research.training.loop import Objective
from kinemask.runtime import Runtime, Weights
from kinemask.runtime.memory import bytes_of
from kinemask.runtime.offloading import blocks_to_stream

from .counting import flops, peak
from .models import FAMILIES, GB, blank_controlnet, built, class_of, default_dtype, outlined, quietly, shape_of
from .timing import show

RUNTIME = Runtime("cpu")


@dataclass(eq=False)
class Outline:
    """A family's models and inputs, without data."""

    family: str
    backbone: Backbone

    def __post_init__(self) -> None:
        backbone, ((width, height), self.frames) = self.backbone, shape_of(self.family, true_size=True)
        with default_dtype(backbone.dtype):
            self.transformer = getattr(diffusers(), backbone.anatomy.transformer_class).from_config(backbone.config)
            self.vae = getattr(diffusers(), backbone.anatomy.vae_class).from_config(
                backbone.source.config("vae/config.json")
            )
            self.network = blank_controlnet(backbone)
            channels = backbone.config.get("text_dim") or backbone.config["text_embed_dim"]
            self.text, self.pixels = (
                torch.empty(2, backbone.spec.prompt_tokens, channels),
                torch.empty(1, 3, self.frames, height, width),
            )
        self.transformer.requires_grad_(False)
        backbone.codec.weights = Weights(lambda _: self.vae)
        self.vae.to = lambda *_: self.vae  # tensors without data refuse to move
        with torch.no_grad():
            self.conditioning = backbone.conditioning(self.encode(1), self.text, self.frames)

    def encode(self, frames: int | None = None) -> torch.Tensor:
        return self.backbone.codec.encode(self.pixels[:, :, :frames], None, RUNTIME)

    def decode(self) -> None:
        self.backbone.codec.pixels(self.conditioning.picture, RUNTIME)

    def step(self, controlled: bool = True) -> None:
        """Both halves of guidance."""
        control = Control(self.network, self.network.encoder(self.pixels), 0.5) if controlled else None
        noisy = self.conditioning.picture.expand(2, -1, -1, -1, -1)
        predict(self.backbone, self.transformer, noisy, torch.tensor(1), self.conditioning, control)


@torch.no_grad()
def arithmetic(outline: Outline, steps: int, first_guided: int) -> None:
    name, plain, controlled = outline.family, flops(lambda: outline.step(False)), flops(outline.step)
    picture, video, decode = flops(lambda: outline.encode(1)), flops(outline.encode), flops(outline.decode)
    stock = steps * plain + decode + (video if name == "cosmos" else picture)
    show(f"{name}: stock pipeline, no ControlNet", stock / 1e15, "PFLOP")
    for way, step, first, more in (
        ("no ControlNet", plain, 0, 0),
        ("ControlNet", controlled, 0, 0),
        ("Guided", plain, first_guided, video),
    ):
        reference, fast = (
            len(called_steps(range(first, steps), quality)) * step + picture + decode + more
            for quality in ("reference", "fast")
        )
        show(f"{name}, {way}: reference", reference / 1e15, "PFLOP")
        show(f"{name}, {way}: fast", fast / 1e15, "PFLOP")
        show(f"{name}, {way}: fast / reference", fast / reference, "x", "<= 0.25")


@torch.no_grad()
def memory(outline: Outline) -> None:
    name, backbone, models = outline.family, outline.backbone, [outline.transformer, outline.network]
    activations, streaming = peak(outline.step), blocks_to_stream(models, bytes_of(*models))
    allowed = activation_bytes(backbone, outline.conditioning, len(outline.network.blocks))
    show(f"{name}: sampling with a ControlNet", (bytes_of(*models) + activations) / GB, "GB")
    resting = bytes_of(*models) - bytes_of(*streaming[1:])
    show(f"{name}: the same, every block streamed", (resting + activations) / GB, "GB", "< 8")
    show(f"{name}: its activations / our allowance for them", activations / allowed, "x", "<= 1")
    whole = peak(outline.decode)
    with backbone.codec.tiled(outline.vae, 256):
        tiled = peak(outline.decode)
    show(f"{name}: decoding", (bytes_of(outline.vae) + whole) / GB, "GB")
    show(f"{name}: the same, in tiles of 256", (bytes_of(outline.vae) + tiled) / GB, "GB", "< 8")
    show(
        f"{name}: its activations / our allowance",
        whole / backbone.codec.work_bytes(*outline.pixels.shape[2:]),
        "x",
        "<= 1",
    )
    folder = backbone.source.path
    text_encoder = built(class_of(folder, "text_encoder"), folder / "text_encoder", backbone.dtype)
    show(f"{name}: all weights, in RAM", bytes_of(*models, outline.vae, text_encoder) / GB, "GB")


def training(outline: Outline) -> None:
    """Two samples, since the second meets the first one's gradients."""
    name, latents = outline.family, outline.conditioning.picture
    batch = {"clean": latents, "noise": latents.float(), "picture": latents[:, :, :1], "text": outline.text[:1]}
    batch |= {"control": outline.pixels.float(), "level": torch.ones(1)}
    for offload in (False, True):
        recipe = load_config(name).controlnet.model_copy(update={"offload": offload})
        network = blank_controlnet(outline.backbone)
        network.float = lambda network=network: network  # it is so already, and tensors without data refuse a cast
        objective = Objective(outline.backbone, outline.transformer, network, recipe, outline.frames)

        def sample(objective: Objective = objective) -> None:
            with torch.autocast("cpu", torch.bfloat16):
                loss = objective(batch)
            loss.backward()

        moments = 0 if offload else 2 * bytes_of(objective)
        total = bytes_of(outline.transformer, objective) + moments + peak(lambda: (sample(), sample()))
        where, target = ("RAM", "< 24" * (name == "wan")) if offload else ("the GPU", "")
        show(f"{name}: training, the optimiser in {where}", total / GB, "GB", target)
    show(f"{name}: a training sample", flops(sample) / 1e12, "TFLOP")


def main(families: tuple[str, ...] = FAMILIES) -> None:
    quietly()
    gc.disable()  # torch 2.14 can crash if a collection meets fake tensors inside a checkpointed block
    for family in families:
        with tempfile.TemporaryDirectory() as scratch:
            backbone = open_backbone(outlined(family, Path(scratch)), "bfloat16", RUNTIME)
            # A scheduler's tables need real numbers, so they are made first.
            backbone.schedule.noised(*torch.zeros(2, 1, 1, 1, 1, 1), torch.ones(1))
            tiny_run = backbone.conditioning(torch.zeros(1, 1, 1, 2, 2), torch.zeros(1), 1)
            levels = backbone.schedule.solver(backbone.spec.steps, tiny_run, None).levels
            first_guided = guided_steps(
                levels, LevelOverrides().levels(backbone.spec.steps, backbone.schedule.flow)
            ).start
            with FakeTensorMode(allow_non_fake_inputs=True):
                outline = Outline(family, backbone)
                arithmetic(outline, backbone.spec.steps, first_guided)
                memory(outline)
                training(outline)


if __name__ == "__main__":
    main(tuple(sys.argv[1:]) or FAMILIES)
