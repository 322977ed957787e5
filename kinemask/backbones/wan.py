"""Wan2.2-TI2V-5B."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..errors import KineMaskError, required
from ..kernels import Kernels
from ..runtime import Runtime, Weights
from .base import Anatomy, Conditioning, Spec
from .flow import Flow, FlowSolver, frame_times, with_picture
from .folder import ModelFolder

# Its authors' standard one (Apache-2.0): garish, overexposed, static, blurred, subtitles, deformed, and so on.
NEGATIVE_PROMPT = (
    "色调艳丽,过曝,静态,细节模糊不清,字幕,风格,作品,画作,画面,静止,整体发灰,最差质量,"
    "低质量,JPEG压缩残留,丑陋的,残缺的,多余的手指,画得不好的手部,画得不好的脸部,畸形的,毁"
    "容的,形态畸形的肢体,手指融合,静止不动的画面,杂乱的背景,三条腿,背景人很多,倒着走"
)
# Its training captions had their quotes straightened and their full-width punctuation narrowed.
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"") | {code + 0xFEE0: code for code in range(0x21, 0x7F)}


def _add_tokens(embedded: Tensor, tokens: Tensor) -> Tensor:
    return embedded + tokens.transpose(1, 2).unflatten(2, embedded.shape[2:])


class Wan(Flow):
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
    time_scale = 1000

    def __init__(self, folder: ModelFolder, dtype: torch.dtype, kernels: Kernels) -> None:
        with required("transformers"):
            from transformers import UMT5EncoderModel
        super().__init__(folder, dtype, kernels)
        self.text_encoder = Weights(partial(folder.load, UMT5EncoderModel, "text_encoder", dtype))

    def _check_supported(self) -> None:
        vae, side = self._vae_config, self.anatomy.latent_side
        if vae.get("scale_factor_spatial") != side or self.config["in_channels"] != vae["z_dim"]:
            raise KineMaskError(f"{self.folder.name} is a Wan model that is not supported. Use Wan2.2-TI2V-5B.")

    def _token_ids(self, prompt: str) -> list[int]:
        return super()._token_ids(" ".join(prompt.translate(_PLAIN).split()))

    def _embed(self, prompt: str, runtime: Runtime) -> Tensor:
        # The stock pipeline encodes the padding too, masked, and then replaces it with zeros.
        ids = torch.tensor([self._token_ids(prompt)], device=runtime.device)
        embedding = self.text_encoder.module(runtime)(ids)[0]
        return torch.nn.functional.pad(embedding, (0, 0, 0, self.spec.prompt_tokens - ids.shape[1]))

    def solver(
        self, steps: int, conditioning: Conditioning, generator: torch.Generator, scheduler: str | None = None
    ) -> FlowSolver:
        stock = self._scheduler(steps, scheduler)
        return FlowSolver(stock, stock.timesteps, conditioning)

    def inputs(self, noisy: Tensor, t: Tensor, conditioning: Conditioning) -> dict[str, Any]:
        _, rows, columns = self.config["patch_size"]
        tokens_a_frame = noisy.shape[3] // rows * (noisy.shape[4] // columns)
        return {
            "hidden_states": with_picture(noisy, conditioning),
            "encoder_hidden_states": conditioning.text,
            # A time for each token. In sampling one row serves both halves of guidance.
            "timestep": frame_times(t, 0, noisy).repeat_interleave(tokens_a_frame, dim=1),
            "return_dict": False,
        }
