"""The plain records of the backbone seam."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ..base.types import Size
from ..errors import KineMaskError


@dataclass(frozen=True)
class Spec:
    """What a backbone makes unless told otherwise, and what else it can make."""

    size: Size
    frames: int
    fps: int
    steps: int
    guidance: float
    prompt_tokens: int  # 0 if it reads no prompt
    side_multiple: int
    frame_multiple: int  # a video has one frame more than a multiple of this
    fixed: bool  # its position embeddings are learned, so no other size or frame count works
    portrait: bool = False  # it also makes its size with width and height swapped
    caveat: str = ""  # a note that is shown with every video
    negative_prompt: str = ""
    largest: tuple[int, int] | None = None  # the longest side and the most frames that it has positions for

    def size_for(self, picture: Size | None) -> Size:
        upright = self.portrait and picture is not None and picture[1] > picture[0]
        return (self.size[1], self.size[0]) if upright else self.size

    def check(self, size: Size, frames: int) -> None:
        asked = f"{size[0]}x{size[1]}"
        if self.fixed and size != self.size:
            raise KineMaskError(f"This backbone makes only {self.size[0]}x{self.size[1]} videos, not {asked}.")
        if self.fixed and frames != self.frames:
            raise KineMaskError(f"This backbone makes only {self.frames} frames, not {frames}.")
        if any(side % self.side_multiple for side in size):
            raise KineMaskError(f"This backbone needs sides that are multiples of {self.side_multiple}, not {asked}.")
        if self.largest and (max(size) > self.largest[0] or frames > self.largest[1]):
            raise KineMaskError(
                f"This backbone makes up to {self.largest[0]} pixels a side and {self.largest[1]} frames, "
                f"not {frames} frames of {asked}."
            )
        if frames < 2 or (frames - 1) % self.frame_multiple:
            below = max(1, (frames - 1) // self.frame_multiple) * self.frame_multiple + 1
            raise KineMaskError(
                f"This backbone cannot make {frames} frames. The nearest counts are {below} and "
                f"{below + self.frame_multiple}."
            )


@dataclass(frozen=True)
class Anatomy:
    """The names of a family's classes and layers, for hooks. A ControlNet is a shallow copy of the same class."""

    family: str
    transformer_class: str  # in diffusers
    vae_class: str
    patch_embedding: str
    add_tokens: Callable[[Tensor, Tensor], Tensor]  # adds (B, T * h * w, width) to the patch embedding's output
    blocks: str
    head: tuple[str, ...]  # the layers and parameters after the last block
    latent_side: int = 8  # in pixels
    channel_axis: int = 1  # of the transformer's own input


@dataclass(frozen=True, eq=False)
class Conditioning:
    """All that a prediction needs besides the noisy latents and the time."""

    text: Tensor  # (B, tokens, channels)
    picture: Tensor  # (B or 1, C, T, h, w): the picture's latent, in frame 0 at least
    positions: tuple[Tensor, Tensor] | None  # rotary tables
