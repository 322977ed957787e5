"""Wan2.2-TI2V-5B, and its VAE class, which Cosmos uses too."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..errors import KineMaskError, required
from ..runtime import Runtime
from ..runtime.kernels import Kernels
from .base import Backbone
from .codec import Codec
from .flow import FlowSchedule, frame_times, picture_conditioning, with_picture
from .records import Anatomy, Conditioning, Spec
from .source import ModelSource, diffusers
from .text import TextEncoder

# The standard negative prompt of Wan's authors (Apache-2.0): garish, overexposed, static, blurred, and so on.
NEGATIVE_PROMPT = (
    "色调艳丽,过曝,静态,细节模糊不清,字幕,风格,作品,画作,画面,静止,整体发灰,最差质量,"
    "低质量,JPEG压缩残留,丑陋的,残缺的,多余的手指,画得不好的手部,画得不好的脸部,畸形的,毁"
    "容的,形态畸形的肢体,手指融合,静止不动的画面,杂乱的背景,三条腿,背景人很多,倒着走"
)
# Wan's training captions had their quotes straightened and their full-width punctuation narrowed.
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"") | {code + 0xFEE0: code for code in range(0x21, 0x7F)}


def _add_tokens(embedded: Tensor, tokens: Tensor) -> Tensor:
    return embedded + tokens.transpose(1, 2).unflatten(2, embedded.shape[2:])


class Wan(Backbone):
    anatomy = Anatomy(
        family="wan",
        transformer_class="WanTransformer3DModel",
        vae_class="AutoencoderKLWan",
        patch_embedding="patch_embedding",
        add_tokens=_add_tokens,
        blocks="blocks",
        head=("norm_out", "proj_out", "scale_shift_table"),
        latent_side=16,
    )
    spec = Spec(
        size=(1280, 704),
        frames=121,
        fps=24,
        steps=50,
        guidance=5.0,
        prompt_tokens=512,
        side_multiple=32,
        frame_multiple=4,
        fixed=False,
        portrait=True,
        negative_prompt=NEGATIVE_PROMPT,
    )

    def __init__(self, source: ModelSource, dtype: torch.dtype, kernels: Kernels) -> None:
        with required("transformers"):
            from transformers import UMT5EncoderModel
        super().__init__(source, dtype, kernels)
        vae = source.config("vae/config.json")
        if vae.get("scale_factor_spatial") != self.anatomy.latent_side or self.config["in_channels"] != vae["z_dim"]:
            raise KineMaskError(f"{source.name} is a Wan model that is not supported. Use Wan2.2-TI2V-5B.")
        self.schedule, self.codec = FlowSchedule(source), WanVae(source, dtype)
        weights = source.weights(UMT5EncoderModel, "text_encoder", dtype)
        self.text = _Umt5(source, weights, dtype, self.spec.prompt_tokens)

    def conditioning(self, picture: Tensor, text: Tensor, frames: int) -> Conditioning:
        return picture_conditioning(picture, text, (frames - 1) // self.spec.frame_multiple + 1)

    def inputs(self, noisy: Tensor, t: Tensor, conditioning: Conditioning) -> dict[str, Any]:
        _, rows, columns = self.config["patch_size"]
        tokens_a_frame = noisy.shape[3] // rows * (noisy.shape[4] // columns)
        return {
            "hidden_states": with_picture(noisy, conditioning),
            "encoder_hidden_states": conditioning.text,
            # Wan takes a timestep for each token. In sampling, one row is broadcast over both halves of guidance.
            "timestep": frame_times(t, 0, noisy).repeat_interleave(tokens_a_frame, dim=1),
            "return_dict": False,
        }


class _Umt5(TextEncoder):
    def _token_ids(self, prompt: str) -> list[int]:
        return super()._token_ids(" ".join(prompt.translate(_PLAIN).split()))

    def _embed(self, prompt: str, runtime: Runtime) -> Tensor:
        # The stock pipeline encodes masked padding and then zeroes it. Padding afterwards gives the same for less work.
        ids = torch.tensor([self._token_ids(prompt)], device=runtime.device)
        embedding = self.weights.module(runtime)(ids)[0]
        return torch.nn.functional.pad(embedding, (0, 0, 0, self._max_tokens - ids.shape[1]))


class WanVae(Codec):
    def __init__(self, source: ModelSource, dtype: torch.dtype) -> None:
        super().__init__(source.weights(diffusers().AutoencoderKLWan, "vae", dtype), dtype)
        self._config = source.config("vae/config.json")

    def posterior(self, pixels: Tensor, runtime: Runtime) -> Tensor:
        vae = self.weights.on_device(runtime)
        latents: Tensor = vae.encode(pixels.to(runtime.device, self.dtype)).latent_dist.mode()
        mean, deviation = self._statistics(runtime)
        return ((latents.float() - mean) / deviation).to(self.dtype)

    def pixels(self, latents: Tensor, runtime: Runtime) -> Tensor:
        vae = self.weights.on_device(runtime)
        mean, deviation = self._statistics(runtime)
        pixels: Tensor = vae.decode((latents.to(runtime.device) * deviation + mean).to(self.dtype)).sample
        return pixels

    def _statistics(self, runtime: Runtime) -> Tensor:
        rows = [self._config["latents_mean"], self._config["latents_std"]]
        return torch.tensor(rows, device=runtime.device).view(2, -1, 1, 1, 1)

    def work_bytes(self, frames: int, height: int, width: int) -> int:
        """The VAE works on one latent frame at a time, so the video's length hardly counts."""
        return 8000 * height * width * self.dtype.itemsize

    def im2col_bytes(self, frames: int, height: int, width: int) -> int:
        return 27 * 128 * min(frames, 4) * height * width * self.dtype.itemsize

    @contextmanager
    def tiled(self, vae: Any, side: int | None) -> Iterator[None]:
        if side:
            vae.enable_tiling(side, side, side * 3 // 4, side * 3 // 4)
        try:
            yield
        finally:
            vae.disable_tiling()
            vae.clear_cache()  # a call that ran out of memory leaves its frames in this cache
