"""Cosmos-Predict2.5-2B, with the guardrail that its licence requires."""

from typing import Any

import torch
from torch import Tensor, nn

from ..errors import KineMaskError, required
from ..runtime import Runtime, Weights
from ..runtime.kernels import Kernels
from .base import Backbone
from .flow import FlowSchedule, FlowSolver, frame_times, picture_conditioning, with_picture
from .guardrail import CosmosGuardrail
from .records import Anatomy, Conditioning, Spec
from .schedule import Solver
from .source import ModelSource
from .text import TextEncoder
from .wan import WanVae

SYSTEM_PROMPT = "You are a helpful assistant who will provide prompts to an image generator."  # as in its training
PICTURE_TIME = 1e-4  # the timestep that the stock pipeline gives the picture's frame


def _add_tokens(embedded: Tensor, tokens: Tensor) -> Tensor:
    return embedded + tokens.unflatten(1, embedded.shape[1:4])


class Cosmos(Backbone):
    anatomy = Anatomy(
        family="cosmos",
        transformer_class="CosmosTransformer3DModel",
        vae_class="AutoencoderKLWan",
        patch_embedding="patch_embed",
        add_tokens=_add_tokens,
        blocks="transformer_blocks",
        head=("norm_out", "proj_out"),
    )

    def __init__(self, source: ModelSource, dtype: torch.dtype, kernels: Kernels) -> None:
        super().__init__(source, dtype, kernels)
        channels = source.config("vae/config.json")["z_dim"] + 1  # the latents, and the mask of given frames
        if not self.config.get("use_crossattn_projection") or self.config["in_channels"] != channels:
            raise KineMaskError(f"{source.name} is a Cosmos model that is not supported. Use Cosmos-Predict2.5.")
        self.schedule, self.codec, self.guardrail = _Schedule(source), WanVae(source, dtype), CosmosGuardrail()
        self.config |= {"use_crossattn_projection": False}  # the text encoder applies it, so a ControlNet has none
        self.spec = self._spec()
        self.text = _Qwen(source, self.transformer, dtype, self.spec.prompt_tokens)

    def _spec(self) -> Spec:
        with required("diffusers"):
            from diffusers.pipelines.cosmos.pipeline_cosmos2_5_predict import DEFAULT_NEGATIVE_PROMPT
        latent_frames, *latent_sides = self.config["max_size"]
        return Spec(
            size=(1280, 704),
            frames=93,
            fps=16,
            steps=36,
            guidance=8.0,  # the stock pipeline counts from 0, and calls this 7
            prompt_tokens=512,
            side_multiple=16,
            frame_multiple=4,
            fixed=False,
            negative_prompt=DEFAULT_NEGATIVE_PROMPT,
            largest=(min(latent_sides) * self.anatomy.latent_side, latent_frames * 4 - 3),
        )

    def _load_transformer(self, runtime: Runtime) -> Any:
        """Bypasses the text projection. The text encoder applies it, so a cached caption takes 1 MB and not 100."""
        transformer = super()._load_transformer(runtime)
        bypass = nn.Identity()  # it keeps the weights under their names, so that a fine-tuned model is saved whole
        for name, tensor in transformer.crossattn_proj[0].state_dict().items():
            bypass.register_buffer(name, tensor)
        transformer.crossattn_proj = nn.Sequential(bypass)
        return transformer

    def conditioning(self, picture: Tensor, text: Tensor, frames: int) -> Conditioning:
        return picture_conditioning(picture, text, (frames - 1) // self.spec.frame_multiple + 1)

    def inputs(self, noisy: Tensor, t: Tensor, conditioning: Conditioning) -> dict[str, Any]:
        given = torch.zeros_like(noisy[:, :1])
        given[:, :, 0] = 1
        return {
            "hidden_states": with_picture(noisy, conditioning),
            "encoder_hidden_states": conditioning.text,
            "timestep": frame_times(t, PICTURE_TIME, noisy).expand(len(noisy), -1)[:, None, :, None, None],
            "condition_mask": given,
            "padding_mask": noisy.new_zeros(1, 1, *noisy.shape[3:]),
            "return_dict": False,
        }


class _Schedule(FlowSchedule):
    time_scale = 1

    def solver(
        self, steps: int, conditioning: Conditioning, generator: torch.Generator, scheduler: str | None = None
    ) -> Solver:
        stock = self._scheduler(steps, scheduler)
        # The stock pipeline assumes that its first sigma is 1. It is less, so a trace of noise stays in frame 0.
        return FlowSolver(stock, stock.sigmas[:-1], conditioning, reach=float(stock.sigmas[0]))


class _Qwen(TextEncoder):
    """Qwen2.5-VL's hidden states, through the projection that is stored with the transformer."""

    def __init__(self, source: ModelSource, transformer: Weights[Any], dtype: torch.dtype, max_tokens: int) -> None:
        with required("transformers"):
            from transformers import Qwen2_5_VLForConditionalGeneration
        weights = source.weights(Qwen2_5_VLForConditionalGeneration, "text_encoder", dtype)
        super().__init__(source, weights, dtype, max_tokens)
        self._transformer = transformer

    def fingerprint(self, runtime: Runtime) -> str:
        return super().fingerprint(runtime) + self._source.fingerprint("transformer", runtime)

    def _token_ids(self, prompt: str, **options: Any) -> list[int]:
        chat = [
            {"role": role, "content": [{"type": "text", "text": text}]}
            for role, text in (("system", SYSTEM_PROMPT), ("user", prompt))
        ]
        return list(self.tokenizer.apply_chat_template(chat, return_dict=True, **options)["input_ids"])

    def _embed(self, prompt: str, runtime: Runtime) -> Tensor:
        ids = self._token_ids(prompt, padding="max_length", truncation=True, max_length=self._max_tokens)
        # No attention mask, as in the stock pipeline.
        encoder = self.weights.module(runtime).model
        _, *layers = encoder(torch.tensor([ids], device=runtime.device), output_hidden_states=True).hidden_states
        text = torch.cat([(x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-8) for x in layers], dim=-1)
        projection = self._transformer.module(runtime).crossattn_proj[0]
        return nn.functional.gelu(nn.functional.linear(text, projection.weight.to(text), projection.bias.to(text)))
