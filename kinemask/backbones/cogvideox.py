"""CogVideoX image-to-video, the paper's backbone. Inside it, tensors are (B, T, C, H, W)."""

import unicodedata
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
from .diffusion import DiffusionSchedule
from .records import Anatomy, Conditioning, Spec
from .source import ModelSource, diffusers
from .text import TextEncoder


def _add_tokens(embedded: Tensor, tokens: Tensor) -> Tensor:
    text = embedded.shape[1] - tokens.shape[1]
    return torch.cat([embedded[:, :text], embedded[:, text:] + tokens], dim=1)


class CogVideoX(Backbone):
    anatomy = Anatomy(
        family="cogvideox",
        transformer_class="CogVideoXTransformer3DModel",
        vae_class="AutoencoderKLCogVideoX",
        patch_embedding="patch_embed",
        add_tokens=_add_tokens,
        blocks="transformer_blocks",
        head=("norm_final", "norm_out", "proj_out"),
        channel_axis=2,
    )

    def __init__(self, source: ModelSource, dtype: torch.dtype, kernels: Kernels) -> None:
        super().__init__(source, dtype, kernels)
        self._check_supported(source.config("vae/config.json"))
        self.schedule = DiffusionSchedule(source)
        self.spec = self._spec()
        self.codec, self.text = self._encoders()

    def _encoders(self) -> tuple[Codec, TextEncoder]:
        with required("transformers"):
            from transformers import T5EncoderModel
        weights = self.source.weights(T5EncoderModel, "text_encoder", self.dtype)
        return _Vae(self.source, self.dtype), _T5(self.source, weights, self.dtype, self.spec.prompt_tokens)

    def _check_supported(self, vae: dict[str, Any]) -> None:
        name = self.source.name
        if self.config.get("patch_size_t") or vae.get("invert_scale_latents"):
            raise KineMaskError(f"{name} is CogVideoX 1.5, which is not supported. Use CogVideoX-5b-I2V.")
        if self.config["in_channels"] != 2 * vae["latent_channels"]:
            raise KineMaskError(f"{name} makes videos from text alone. Use CogVideoX-5b-I2V.")

    def _spec(self) -> Spec:
        config, scale = self.config, self.anatomy.latent_side
        return Spec(
            size=(config["sample_width"] * scale, config["sample_height"] * scale),
            frames=config["sample_frames"],
            fps=8,
            steps=50,
            guidance=6.0,
            prompt_tokens=config["max_text_seq_length"],
            side_multiple=scale * config["patch_size"],
            # The VAE decodes latent frames in pairs after the first; any other count comes back too long.
            frame_multiple=2 * config["temporal_compression_ratio"],
            fixed=config.get("use_learned_positional_embeddings", False),
        )

    def conditioning(self, picture: Tensor, text: Tensor, frames: int) -> Conditioning:
        latent = self._through_time(picture, (frames - 1) // self.config["temporal_compression_ratio"] + 1)
        return Conditioning(text, latent, self._rotary(latent))

    def _through_time(self, picture: Tensor, latent_frames: int) -> Tensor:
        return torch.nn.functional.pad(picture, (0, 0, 0, 0, 0, latent_frames - 1))

    def _rotary(self, latent: Tensor) -> tuple[Tensor, Tensor] | None:
        config, patch = self.config, self.config["patch_size"]
        if not config.get("use_rotary_positional_embeddings"):
            return None
        with required("diffusers"):
            from diffusers.pipelines.cogvideo import pipeline_cogvideox_image2video as stock
        grid = latent.shape[3] // patch, latent.shape[4] // patch
        crop = stock.get_resize_crop_region_for_grid(
            grid, config["sample_width"] // patch, config["sample_height"] // patch
        )
        cos, sin = stock.get_3d_rotary_pos_embed(config["attention_head_dim"], crop, grid, latent.shape[2])
        return cos.to(latent.device), sin.to(latent.device)

    def inputs(self, noisy: Tensor, t: Tensor, conditioning: Conditioning) -> dict[str, Any]:
        picture = conditioning.picture.expand(len(noisy), -1, -1, -1, -1)
        return {
            "hidden_states": torch.cat([noisy, picture], dim=1).transpose(1, 2),
            "encoder_hidden_states": conditioning.text,
            "timestep": t.to(noisy.device).expand(len(noisy)),
            "image_rotary_emb": conditioning.positions,
            "return_dict": False,
        }

    def output(self, prediction: Tensor) -> Tensor:
        return prediction.transpose(1, 2)


class _T5(TextEncoder):
    def check(self, prompt: str, name: str = "prompt") -> None:
        """Also refuses scripts that T5 lacks. It reads them as one unknown token, and the prompt is lost."""
        super().check(prompt, name)
        if not prompt.strip():
            return
        signs = {each for each in prompt if each.isalpha() or unicodedata.category(each) == "So"}  # with emoji
        unknown = {each for each in signs if self.tokenizer.unk_token_id in self._token_ids(each)}
        words = [word for word in prompt.split() if signs & set(word)]
        damaged = [word for word in words if unknown & set(word)]
        # A rare accent loses only one letter of one word, so a few are allowed.
        lost = [word for word in damaged if signs & set(word) <= unknown or sum(map(unknown.__contains__, word)) > 1]
        if lost or len(damaged) > max(1, len(words) / 3):
            raise KineMaskError(
                f"CogVideoX reads English, and not {(lost or damaged)[0][:12]!r} in the {name}. Write it in English. "
                "Wan reads Chinese and other languages too."
            )

    def _embed(self, prompt: str, runtime: Runtime) -> Tensor:
        tokens = self.tokenizer(prompt, padding="max_length", max_length=self._max_tokens, return_tensors="pt")
        # No attention mask: the model was trained on embeddings that attend to the padding.
        embedding: Tensor = self.weights.module(runtime)(tokens.input_ids.to(runtime.device))[0]
        return embedding


class _Vae(Codec):
    def __init__(self, source: ModelSource, dtype: torch.dtype) -> None:
        super().__init__(source.weights(diffusers().AutoencoderKLCogVideoX, "vae", dtype), dtype)
        self._scale = float(source.config("vae/config.json")["scaling_factor"])

    def posterior(self, pixels: Tensor, runtime: Runtime) -> Tensor:
        vae = self.weights.on_device(runtime)
        moments: Tensor = vae.encode(pixels.to(runtime.device, self.dtype)).latent_dist.parameters
        return moments

    def sample(self, posterior: Tensor, generator: torch.Generator) -> Tensor:
        from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution

        return DiagonalGaussianDistribution(posterior).sample(generator) * self._scale

    def pixels(self, latents: Tensor, runtime: Runtime) -> Tensor:
        vae = self.weights.on_device(runtime)
        pixels: Tensor = vae.decode(1 / self._scale * latents.to(runtime.device, self.dtype)).sample
        return pixels

    def work_bytes(self, frames: int, height: int, width: int) -> int:
        """The VAE works on up to 9 frames at once, with about ten 256-channel tensors alive, and needs workspace."""
        return 12 * 256 * min(frames, 9) * height * width * self.dtype.itemsize

    def im2col_bytes(self, frames: int, height: int, width: int) -> int:
        return 27 * 256 * min(frames, 9) * height * width * self.dtype.itemsize

    @contextmanager
    def tiled(self, vae: Any, side: int | None) -> Iterator[None]:
        if side:
            vae.enable_tiling(side, side, 1 / 4, 1 / 4)
        try:
            yield
        finally:
            vae.disable_tiling()
