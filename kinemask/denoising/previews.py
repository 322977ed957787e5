"""Shows latents without the VAE: the picture and its own latent give a linear map from latents to colours."""

from dataclasses import dataclass
from functools import cached_property

import torch
from PIL import Image
from torch import Tensor

from ..backbones import Conditioning


@dataclass(eq=False)
class LatentPreview:
    picture: Tensor
    conditioning: Conditioning

    @cached_property
    def _to_rgb(self) -> Tensor:
        latent = self.conditioning.picture[0, :, 0]
        known = _rows(latent)
        colours = torch.nn.functional.adaptive_avg_pool2d(self.picture[0, :, 0], (latent.shape[1], latent.shape[2]))
        ridge = 1e-3 * len(known) * torch.eye(known.shape[1])
        fitted: Tensor = torch.linalg.solve(known.T @ known + ridge, known.T @ colours.flatten(1).T)
        return fitted

    def __call__(self, clean: Tensor) -> Image.Image:
        """A picture of the last frame of these latents."""
        height, width = clean.shape[3:]
        rgb = (_rows(clean[0, :, -1]) @ self._to_rgb).view(height, width, 3).nan_to_num()
        small = Image.fromarray(((rgb + 1) * 127.5).clamp(0, 255).byte().numpy())
        return small.resize((width * 4, height * 4), Image.Resampling.BICUBIC)


def _rows(frame: Tensor) -> Tensor:
    return torch.nn.functional.pad(frame.flatten(1).T.to("cpu", torch.float32), (0, 1), value=1.0)
