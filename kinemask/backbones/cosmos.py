"""Cosmos-Predict2.5-2B, with the guardrail that its licence requires."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..checkpoints import BUILDING
from ..errors import KineMaskError, first_line, how_to_install, required
from ..kernels import Kernels
from ..runtime import Runtime, Weights, if_it_fits
from .base import Anatomy, Conditioning, Spec
from .flow import Flow, FlowSolver, frame_times, with_picture
from .folder import ModelFolder

T = TypeVar("T")
SYSTEM_PROMPT = "You are a helpful assistant who will provide prompts to an image generator."  # as in its training
PICTURE_TIME = 1e-4
GUARDRAIL_BYTES = 10 * 2**30  # an estimate: a 3-billion-parameter judge of text, and a face detector


def _add_tokens(embedded: Tensor, tokens: Tensor) -> Tensor:
    return embedded + tokens.unflatten(1, embedded.shape[1:4])


class Cosmos(Flow):
    anatomy = Anatomy(
        family="cosmos",
        transformer_class="CosmosTransformer3DModel",
        vae_class="AutoencoderKLWan",
        patch_embedding="patch_embed",
        add_tokens=_add_tokens,
        blocks="transformer_blocks",
        head=("norm_out", "proj_out"),
    )
    time_scale = 1
    previews = False  # they would show what the guardrail has not yet seen

    def __init__(self, folder: ModelFolder, dtype: torch.dtype, kernels: Kernels) -> None:
        super().__init__(folder, dtype, kernels)
        self._guardrail = _Guardrail()
        with required("transformers"):
            from transformers import Qwen2_5_VLForConditionalGeneration
        self.config |= {"use_crossattn_projection": False}  # as we run it, and so as a ControlNet copies it
        self.spec = self._spec()
        self.text_encoder = Weights(partial(folder.load, Qwen2_5_VLForConditionalGeneration, "text_encoder", dtype))

    def _check_supported(self) -> None:
        config = self.config
        if not config.get("use_crossattn_projection") or config["in_channels"] != self._vae_config["z_dim"] + 1:
            raise KineMaskError(f"{self.folder.name} is a Cosmos model that is not supported. Use Cosmos-Predict2.5.")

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
        """Its text projection is left to `_embed`, so that a cached caption takes 1 MB and not 100."""
        transformer = super()._load_transformer(runtime)
        bypass = nn.Identity()  # with the weights under their own names, so that a fine-tuned one is saved whole
        for name, tensor in transformer.crossattn_proj[0].state_dict().items():
            bypass.register_buffer(name, tensor)
        transformer.crossattn_proj = nn.Sequential(bypass)
        return transformer

    def fingerprint(self, part: str, runtime: Runtime) -> str:
        parts = (part, "transformer") if part == "text_encoder" else (part,)
        return "".join(self.folder.fingerprint(each, runtime) for each in parts)

    def _token_ids(self, prompt: str, **options: Any) -> list[int]:
        chat = [
            {"role": role, "content": [{"type": "text", "text": text}]}
            for role, text in (("system", SYSTEM_PROMPT), ("user", prompt))
        ]
        return list(self.tokenizer.apply_chat_template(chat, return_dict=True, **options)["input_ids"])

    def _embed(self, prompt: str, runtime: Runtime) -> Tensor:
        ids = self._token_ids(prompt, padding="max_length", truncation=True, max_length=self.spec.prompt_tokens)
        # No attention mask, as in the stock pipeline.
        encoder = self.text_encoder.module(runtime).model
        _, *layers = encoder(torch.tensor([ids], device=runtime.device), output_hidden_states=True).hidden_states
        text = torch.cat([(x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-8) for x in layers], dim=-1)
        projection = self.transformer.module(runtime).crossattn_proj[0]
        return nn.functional.gelu(nn.functional.linear(text, projection.weight.to(text), projection.bias.to(text)))

    def screen_prompt(self, prompt: str, runtime: Runtime) -> None:
        if not self._guardrail.run(lambda checker: checker.check_text_safety(prompt), runtime):
            raise KineMaskError("Cosmos's guardrail, which its licence requires, refused the prompt. Reword it.")

    def screen_video(self, frames: NDArray[np.float32], runtime: Runtime) -> NDArray[Any]:
        video = np.stack([np.rint(each * 255).astype(np.uint8) for each in frames])
        screened = self._guardrail.run(lambda checker: checker.check_video_safety(video), runtime)
        if screened is None:
            raise KineMaskError("Cosmos's guardrail, which its licence requires, refused the video.")
        return np.asarray(screened)  # with faces blurred

    def solver(
        self, steps: int, conditioning: Conditioning, generator: torch.Generator, scheduler: str | None = None
    ) -> FlowSolver:
        stock = self._scheduler(steps, scheduler)
        # The stock pipeline takes its first level for 1, and so leaves a trace of noise in frame 0.
        return FlowSolver(stock, stock.sigmas[:-1], conditioning, reach=float(stock.sigmas[0]))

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


class _Guardrail:
    """NVIDIA's checker. It moves its own models, which are not its submodules, so it only visits the device."""

    def __init__(self) -> None:
        try:
            from cosmos_guardrail import CosmosSafetyChecker
        except Exception as error:  # a broken install raises anything
            raise KineMaskError(
                f"Cosmos's licence requires its guardrail, which is missing or broken ({first_line(error)}). "
                + how_to_install("cosmos-guardrail")
            ) from error
        self._class = CosmosSafetyChecker
        self._checker: Any = None

    def _load(self) -> Any:
        try:
            with BUILDING:
                return self._class()
        except Exception as error:
            raise KineMaskError(
                f"Cannot load Cosmos's guardrail ({first_line(error)}). Its models are gated: accept the terms of "
                "nvidia/Cosmos-1.0-Guardrail and nvidia/Cosmos-Guardrail1 on huggingface.co, then set HF_TOKEN."
            ) from error

    def run(self, check: Callable[[Any], T], runtime: Runtime) -> T:
        """On the device if it has room for all of the checker, and otherwise on the CPU."""
        runtime.report("Running the guardrail", 0, 1)
        self._checker = self._checker or runtime.wait_for(self._load)
        verdicts = None if runtime.excess(GUARDRAIL_BYTES) else if_it_fits(lambda: [self._visit(check, runtime)])
        [verdict] = verdicts or [check(self._checker)]
        runtime.report("Running the guardrail", 1, 1)
        return verdict

    def _visit(self, check: Callable[[Any], T], runtime: Runtime) -> T:
        runtime.make_room(GUARDRAIL_BYTES)
        try:
            self._checker.to(runtime.device)
            return check(self._checker)
        finally:
            self._checker.to("cpu")
