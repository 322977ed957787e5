"""Loads SAM2, embeds pictures, and gives the mask of each arrow's object."""

import hashlib
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray
from PIL import Image

from ..arrows import Arrow
from ..base import defaults, hub
from ..base.types import Mask, Size
from ..errors import KineMaskError
from ..picture import as_seen, displayed, is_panorama, squared
from ..runtime import Runtime, Weights
from ..runtime.state_dicts import read_tensors
from .backdrop import is_backdrop
from .views import Embedded, Panorama, View
from .weights import load_sam2

if TYPE_CHECKING:
    from transformers import Sam2Model

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ENCODER_BYTES = 3 * 2**30  # an estimate for the largest image encoder, with its activations
HUB_FILE = "model.safetensors"


class Segmenter:
    """SAM2.1, by Hub name or from a file. It is safe to share between threads."""

    def __init__(self, source: Path | str = defaults.SAM2_MODELS[0]) -> None:
        if source not in defaults.SAM2_MODELS and not Path(source).exists():
            raise KineMaskError(f"The SAM2 model {source} is not a file, nor one of {', '.join(defaults.SAM2_MODELS)}.")
        self._weights = Weights(lambda runtime: load_sam2(_checkpoint(source, runtime)))
        self._views: LRUCache[bytes, Embedded] = LRUCache(maxsize=8)  # 70 MB each
        self._lock = threading.Lock()

    def select(self, picture: Image.Image, arrows: Sequence[Arrow], runtime: Runtime | None = None) -> Mask:
        """(N, H, W): the object under each arrow's tail."""
        runtime = runtime or Runtime()
        view = self.view(picture, runtime)
        masks = np.empty((len(arrows), picture.height, picture.width), bool)
        for index, arrow in enumerate(arrows):
            masks[index] = object_mask(view, arrow, picture.size, f"Arrow {index + 1}")
            runtime.check()
        return masks

    def view(self, picture: Image.Image, runtime: Runtime) -> View:
        seen = as_seen(displayed(picture))
        if is_panorama(seen.size):
            return Panorama(seen, lambda part: self._embedded(squared(part), runtime))
        return self._embedded(seen, runtime)

    def _embedded(self, square: Image.Image, runtime: Runtime) -> Embedded:
        pixels = np.array(square)
        key = hashlib.sha256(pixels.data).digest()
        with self._lock:
            if key not in self._views:
                model = self._weights.module(runtime)
                runtime.report("Selecting", 0, 1)
                self._views[key] = Embedded(square, model, _embed(model, pixels, runtime))
                runtime.report("Selecting", 1, 1)
            return self._views[key]


def object_mask(view: View, arrow: Arrow, size: Size, name: str = "The arrow") -> Mask:
    """The mask of what the arrow pushes. A backdrop is refused, unless the user confirmed it with an added point."""
    if not arrow.include and is_backdrop(view.chosen(arrow), view.offered(arrow), view.picture):
        raise KineMaskError(
            f"{name} starts on the backdrop, such as a table, floor or wall. Start it on an object. "
            "If this is one, add a second point on it: Shift-click in the editor, or use include in the arrows' JSON."
        )
    mask = view.chosen(arrow).mask(size)
    if not mask.any():
        raise KineMaskError(f"{name} starts where SAM2 finds no object. Start it on an object.")
    return mask


@torch.inference_mode()
def _embed(model: "Sam2Model", pixels: NDArray[np.uint8], runtime: Runtime) -> list[torch.Tensor]:
    """The image encoder is on the device only during this call, so SAM2 never keeps VRAM from a video model."""
    normalised = torch.from_numpy(((pixels / 255 - MEAN) / STD).astype(np.float32))
    runtime.make_room(ENCODER_BYTES)
    try:
        features = model.vision_encoder.to(runtime.device)(normalised.permute(2, 0, 1)[None].to(runtime.device))
        fine, middle, coarse = (level.cpu() for level in features.fpn_hidden_states)
    finally:
        model.vision_encoder.to("cpu")
    decoder = model.mask_decoder
    return [decoder.conv_s0(fine), decoder.conv_s1(middle), coarse + model.no_memory_embedding.view(1, -1, 1, 1)]


def _checkpoint(source: Path | str, runtime: Runtime) -> Path:
    if source in defaults.SAM2_MODELS:
        source = hub.snapshot(str(source), [HUB_FILE], lambda folder: read_tensors(folder / HUB_FILE), runtime)
    return Path(source) / HUB_FILE if Path(source).is_dir() else Path(source)
