"""Nano: CogVideoX's transformer at a size that a CPU can train, over a linear codec and no text."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from ..base.files import write_text
from ..base.types import Size
from ..runtime import Runtime, Weights
from ..runtime.state_dicts import load_strictly, read_tensors
from .codec import Codec
from .cogvideox import CogVideoX
from .records import Spec
from .source import ModelSource, diffusers
from .text import TextEncoder

BLOCK = 4, 8, 8  # frames, rows and columns that become one latent, as in CogVideoX's VAE
CHANNELS = 16
CAVEAT = "Nano models its own toy world, three discs seen from above. It is not for photographs."
CODEC_FILE = "vae/diffusion_pytorch_model.safetensors"
TRANSFORMER = {
    "num_attention_heads": 4,
    "attention_head_dim": 32,
    "num_layers": 4,
    "in_channels": 2 * CHANNELS,
    "out_channels": CHANNELS,
    "time_embed_dim": 64,
    "text_embed_dim": 8,
    "max_text_seq_length": 1,
    "use_rotary_positional_embeddings": True,
}
SCHEDULER = {  # CogVideoX-5b's
    "clip_sample": False,
    "prediction_type": "v_prediction",
    "rescale_betas_zero_snr": True,
    "snr_shift_scale": 1.0,
    "timestep_spacing": "trailing",
}


class BlockCodec(nn.Module):
    """The leading principal components of each block. Frame 0 fills the first group of frames alone."""

    mean: Tensor
    basis: Tensor
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        values = 3 * BLOCK[0] * BLOCK[1] * BLOCK[2]
        for name, shape in {"mean": (values,), "basis": (values, CHANNELS), "scale": ()}.items():
            self.register_buffer(name, torch.zeros(shape))

    def fit(self, videos: Iterable[Tensor]) -> "BlockCodec":
        blocks = torch.cat([_blocks(video).flatten(0, 3) for video in videos])
        self.mean = blocks.mean(dim=0)
        variances, directions = torch.linalg.eigh(torch.cov(blocks.T).double())
        self.basis, self.scale = (
            directions[:, -CHANNELS:].float().contiguous(),
            variances[-CHANNELS:].mean().sqrt().float(),
        )
        return self

    def encode(self, pixels: Tensor) -> Tensor:
        return ((_blocks(pixels) - self.mean) @ self.basis / self.scale).movedim(-1, 1)

    def decode(self, latents: Tensor) -> Tensor:
        blocks = (latents.movedim(1, -1) * self.scale) @ self.basis.T + self.mean
        pixels = blocks.unflatten(-1, (3, *BLOCK)).permute(0, 4, 1, 5, 2, 6, 3, 7)
        return pixels.flatten(6, 7).flatten(4, 5).flatten(2, 3)[:, :, BLOCK[0] - 1 :]


def _blocks(pixels: Tensor) -> Tensor:
    """(B, 3, T, H, W) to (B, t, h, w, values)."""
    pixels = torch.cat([pixels[:, :, :1]] * (BLOCK[0] - 1) + [pixels], dim=2)
    for axis, side in zip((4, 3, 2), BLOCK[::-1], strict=True):
        pixels = pixels.unflatten(axis, (-1, side))
    return pixels.permute(0, 2, 4, 6, 1, 3, 5, 7).flatten(4)


class Nano(CogVideoX):
    anatomy = replace(CogVideoX.anatomy, family="nano", vae_class=BlockCodec.__name__)

    def _spec(self) -> Spec:
        return replace(super()._spec(), guidance=1.0, prompt_tokens=0, fixed=True, caveat=CAVEAT)

    def _encoders(self) -> tuple[Codec, TextEncoder]:
        return _Codec(self.source, self.dtype), _NoText(self.source, self.dtype, self.config["text_embed_dim"])

    def _through_time(self, picture: Tensor, latent_frames: int) -> Tensor:
        """Repeats the picture where CogVideoX pads with zeros, or nano's four layers would be spent on copying it."""
        return picture.expand(-1, -1, latent_frames, -1, -1)


class _Codec(Codec):
    def __init__(self, source: ModelSource, dtype: torch.dtype) -> None:
        def load(runtime: Runtime) -> BlockCodec:
            source.fetch(runtime)
            codec, path = BlockCodec(), source.files("vae")[0]
            load_strictly(codec, read_tensors(path)[0], str(path), torch.float32)
            return codec

        super().__init__(Weights(load), dtype)

    def posterior(self, pixels: Tensor, runtime: Runtime) -> Tensor:
        latents: Tensor = self.weights.on_device(runtime).encode(pixels.to(runtime.device))
        return latents.to(self.dtype)

    def pixels(self, latents: Tensor, runtime: Runtime) -> Tensor:
        pixels: Tensor = self.weights.on_device(runtime).decode(latents.to(runtime.device, torch.float32))
        return pixels


class _NoText(TextEncoder):
    """Accepts any prompt, and gives one token of zeros."""

    def __init__(self, source: ModelSource, dtype: torch.dtype, channels: int) -> None:
        super().__init__(source, Weights(lambda _: nn.Identity()), dtype, max_tokens=0)
        self._channels = channels

    def check(self, prompt: str, name: str = "prompt") -> None:
        pass

    def _embed(self, prompt: str, runtime: Runtime) -> Tensor:
        return torch.zeros(1, 1, self._channels)


def create_nano(folder: Path, videos: Iterable[Tensor], size: Size, frames: int) -> None:
    """An untrained nano, in the Hub's layout, with its codec fitted to these videos."""
    shape = {"sample_width": size[0] // BLOCK[2], "sample_height": size[1] // BLOCK[1], "sample_frames": frames}
    diffusers().CogVideoXTransformer3DModel(**TRANSFORMER, **shape).save_pretrained(folder / "transformer")
    diffusers().CogVideoXDDIMScheduler(**SCHEDULER).save_pretrained(folder / "scheduler")
    write_text(
        folder / "vae/config.json", json.dumps({"_class_name": BlockCodec.__name__, "latent_channels": CHANNELS})
    )
    save_file(BlockCodec().fit(videos).state_dict(), folder / CODEC_FILE)
    parts = {"transformer": Nano.anatomy.transformer_class, "vae": BlockCodec.__name__}
    write_text(folder / "model_index.json", json.dumps(parts))  # last: it marks the folder as whole
