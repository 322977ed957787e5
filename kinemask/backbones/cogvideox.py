"""CogVideoX image-to-video, the paper's backbone. Inside it, tensors are (B, T, C, H, W)."""

import unicodedata
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from ..errors import KineMaskError, required
from ..kernels import Kernels
from ..runtime import Runtime, Weights
from .base import Anatomy, Backbone, Conditioning, Spec, diffusers
from .folder import ModelFolder

SCHEDULERS = ("CogVideoXDDIMScheduler", "CogVideoXDPMScheduler")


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

    def __init__(self, folder: ModelFolder, dtype: torch.dtype, kernels: Kernels) -> None:
        super().__init__(folder, dtype, kernels)
        self._vae_config = folder.config("vae/config.json")
        self._scheduler_config = folder.config("scheduler/scheduler_config.json")
        self._check_supported()
        self.spec = self._spec()
        self.vae, self.text_encoder = self._codecs()

    def _codecs(self) -> tuple[Weights[Any], Weights[Any]]:
        with required("transformers"):
            from transformers import T5EncoderModel
        vae = Weights(partial(self.folder.load, diffusers().AutoencoderKLCogVideoX, "vae", self.dtype))
        return vae, Weights(partial(self.folder.load, T5EncoderModel, "text_encoder", self.dtype))

    def _check_supported(self) -> None:
        name = self.folder.name
        if self.config.get("patch_size_t") or self._vae_config.get("invert_scale_latents"):
            raise KineMaskError(f"{name} is CogVideoX 1.5, which is not supported. Use CogVideoX-5b-I2V.")
        if self.config["in_channels"] != 2 * self._vae_config["latent_channels"]:
            raise KineMaskError(f"{name} makes videos from text alone. Use CogVideoX-5b-I2V.")
        if (scheduler := self._scheduler_config.get("_class_name")) not in SCHEDULERS:
            raise KineMaskError(f"{name} names the scheduler {scheduler}, not {' or '.join(SCHEDULERS)}.")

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

    def check_prompt(self, prompt: str, name: str = "prompt") -> None:
        """T5 reads any run of characters that it lacks as one unknown token, so two such prompts give one video."""
        super().check_prompt(prompt, name)
        if not self.spec.prompt_tokens or not prompt.strip():
            return
        signs = {each for each in prompt if each.isalpha() or unicodedata.category(each) == "So"}  # with emoji
        unknown = {each for each in signs if self.tokenizer.unk_token_id in self._token_ids(each)}
        words = [word for word in prompt.split() if signs & set(word)]
        damaged = [word for word in words if unknown & set(word)]
        # A rare accent costs one letter of one word, and the rest of the prompt still holds.
        lost = [word for word in damaged if signs & set(word) <= unknown or sum(map(unknown.__contains__, word)) > 1]
        if lost or len(damaged) > max(1, len(words) / 3):
            raise KineMaskError(
                f"CogVideoX reads English, and not {(lost or damaged)[0][:12]!r} in the {name}. Write it in English. "
                "Wan reads Chinese and other languages too."
            )

    def _embed(self, prompt: str, runtime: Runtime) -> Tensor:
        tokens = self.tokenizer(prompt, padding="max_length", max_length=self.spec.prompt_tokens, return_tensors="pt")
        # No attention mask: the model was trained on embeddings that attend to the padding.
        embedding: Tensor = self.text_encoder.module(runtime)(tokens.input_ids.to(runtime.device))[0]
        return embedding

    def _posterior(self, pixels: Tensor, runtime: Runtime) -> Tensor:
        vae = self.vae.on_device(runtime)
        moments: Tensor = vae.encode(pixels.to(runtime.device, self.dtype)).latent_dist.parameters
        return moments

    def _draw(self, posterior: Tensor, generator: torch.Generator) -> Tensor:
        from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution

        return DiagonalGaussianDistribution(posterior).sample(generator) * float(self._vae_config["scaling_factor"])

    def vae_bytes(self, frames: int, height: int, width: int) -> int:
        """The VAE works on up to 9 frames at once, with about ten 256-channel tensors alive, and needs workspace."""
        return 12 * 256 * min(frames, 9) * height * width * self.dtype.itemsize

    def unfolded_bytes(self, frames: int, height: int, width: int) -> int:
        return 27 * 256 * min(frames, 9) * height * width * self.dtype.itemsize

    def tile_vae(self, vae: Any, side: int) -> None:
        vae.enable_tiling(side, side, 1 / 4, 1 / 4)

    def reset_vae(self, vae: Any) -> None:
        vae.disable_tiling()

    def decode(self, latents: Tensor, runtime: Runtime) -> Tensor:
        vae = self.vae.on_device(runtime)
        pixels: Tensor = vae.decode(1 / vae.config.scaling_factor * latents.to(runtime.device, self.dtype)).sample
        return pixels

    def conditioning(self, picture: Tensor, text: Tensor, frames: int) -> Conditioning:
        latent = self._through_time(picture, (frames - 1) // self.config["temporal_compression_ratio"] + 1)
        return Conditioning(text, latent, self._rotary(latent))

    def _through_time(self, picture: Tensor, latent_frames: int) -> Tensor:
        return torch.nn.functional.pad(picture, (0, 0, 0, 0, 0, latent_frames - 1))

    def noised(self, clean: Tensor, noise: Tensor, levels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        t = (levels.cpu() * len(self._signal)).long().clamp(max=len(self._signal) - 1)
        signal = self._signal[t].to(clean.device).view(-1, 1, 1, 1, 1)
        kept, added = signal.sqrt(), (1 - signal).sqrt()
        return kept * clean + added * noise, t, kept * noise - added * clean

    @cached_property
    def _signal(self) -> Tensor:
        """The share of a latent's variance that is left at each timestep."""
        alphas: Tensor = self._scheduler().alphas_cumprod.float()
        return alphas

    def _scheduler(self, name: str | None = None) -> Any:
        return getattr(diffusers(), name or self._scheduler_config["_class_name"]).from_config(self._scheduler_config)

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

    def noise(self, conditioning: Conditioning, generator: torch.Generator) -> Tensor:
        like = conditioning.picture.transpose(1, 2)
        return torch.randn(like.shape, generator=generator, dtype=like.dtype).to(like.device).transpose(1, 2)

    def solver(
        self, steps: int, conditioning: Conditioning, generator: torch.Generator, scheduler: str | None = None
    ) -> "_Solver":
        return _Solver(self._scheduler(scheduler), steps, generator)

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


class _Solver:
    """The stock schedulers. Their float64 tables stay on the CPU, since an Apple GPU has no float64."""

    def __init__(self, scheduler: Any, steps: int, generator: torch.Generator) -> None:
        scheduler.set_timesteps(steps)
        self.timesteps: Tensor = scheduler.timesteps
        signal = torch.cat([scheduler.alphas_cumprod[self.timesteps], torch.ones(1)])
        self._kept, self._added = signal.sqrt(), (1 - signal).sqrt()
        self.levels: Tensor = self._added / (self._kept + self._added)
        self._scheduler = scheduler
        self._generator = generator
        self._clean: Tensor | None = None

    def noised(self, clean: Tensor, noise: Tensor, index: int) -> Tensor:
        return float(self._kept[index]) * clean + float(self._added[index]) * noise

    def estimate(self, prediction: Tensor, index: int, latents: Tensor) -> Tensor:
        return float(self._kept[index]) * latents.float() - float(self._added[index]) * prediction

    def prediction(self, estimate: Tensor, index: int, latents: Tensor) -> Tensor:
        return (float(self._kept[index]) * latents.float() - estimate) / float(self._added[index])

    def forget(self) -> None:
        self._clean = None

    def step(self, prediction: Tensor, index: int, latents: Tensor) -> tuple[Tensor, Tensor]:
        times: tuple[Tensor | None, ...] = (self.timesteps[index],)
        if type(self._scheduler).__name__ == "CogVideoXDPMScheduler":
            times = self._clean, *times, None if self._clean is None else self.timesteps[index - 1]
        following, clean = self._scheduler.step(
            prediction.transpose(1, 2), *times, latents.transpose(1, 2), generator=self._generator, return_dict=False
        )
        self._clean = clean
        return following.to(latents.dtype).transpose(1, 2), clean.transpose(1, 2)
