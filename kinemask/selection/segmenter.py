"""Embeds a picture once, then answers any number of points on it."""

import hashlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from .. import catalog, hub
from ..arrows import Arrow, Point, Size
from ..checkpoints import read_checkpoint
from ..errors import KineMaskError
from ..picture import SAM2_SIDE, Mask, as_seen, bounds
from ..runtime import Runtime, Weights
from .weights import load_sam2

if TYPE_CHECKING:
    from transformers import Sam2Model

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HUB_FILE = "model.safetensors"
SPECK = 0.02  # islands and holes under this share of an object's area are noise


@dataclass(frozen=True, eq=False)
class Candidate:
    """One of SAM2's three answers to a prompt."""

    logits: NDArray[np.float32]  # a square over the whole picture, positive inside
    confidence: float  # SAM2's own estimate of its IoU

    @cached_property
    def area(self) -> float:
        return float(np.mean(self.logits > 0))

    @cached_property
    def stability(self) -> float:
        """Near 1 when the outline hardly depends on the threshold."""
        return int(np.sum(self.logits > 1)) / max(1, int(np.sum(self.logits > -1)))

    @cached_property
    def unity(self) -> float:
        """The share of it that lies in its largest piece."""
        sizes = np.bincount(ndimage.label(self.logits > 0)[0].ravel())[1:]
        return float(sizes.max() / sizes.sum()) if len(sizes) else 0.0

    @cached_property
    def border(self) -> float:
        """The share of the picture's border that it covers. SAM2's outermost logits are weak, so this looks one in."""
        return float(np.mean(np.concatenate([self.logits[[1, -2]], self.logits.T[[1, -2]]]) > 0))

    @cached_property
    def fullness(self) -> float:
        """The share of its rows, from end to end, that it fills."""
        inside = self.logits > 0
        spans = np.maximum.accumulate(inside, axis=1) & np.maximum.accumulate(inside[:, ::-1], axis=1)[:, ::-1]
        return int(inside.sum()) / max(1, int(spans.sum()))

    @cached_property
    def wholeness(self) -> float:
        """Prefers the largest mask that is crisp, in one piece, and clear of the picture's border.

        SAM2's own confidence prefers a label or a lid. Size alone prefers a smear over several objects, which
        is soft, has gaps or falls into pieces, or else the backdrop, which runs out of the picture.
        """
        return self.area * self.fullness * (self.stability * self.unity * (1 - self.border)) ** 8

    @cached_property
    def field(self) -> Image.Image:
        """The logits without specks, as an image that can be resampled to any size before the threshold."""
        inside = self.logits > 0
        least = SPECK * inside.sum()
        noise = _specks(inside, least) | _specks(~inside, least / 4)
        return Image.fromarray(np.where(noise, np.where(inside, -1, 1), self.logits).astype(np.float32))

    def mask(self, size: Size) -> Mask:
        """Resamples only around the object, which on a large photo is most of the time saved."""
        mask, inside = np.zeros(size[::-1], bool), np.asarray(self.field) > 0
        if inside.any():
            scale = np.tile(np.divide(size, self.field.size), 2)
            box = (np.add(bounds(inside), (-1, -1, 1, 1)) * scale + (0, 0, 1, 1)).clip(0, np.tile(size, 2)).astype(int)
            left, top, right, bottom = box
            cells = tuple((box / scale).clip(0, np.tile(self.field.size, 2)))
            part = self.field.resize((right - left, bottom - top), Image.Resampling.BILINEAR, cells)
            mask[top:bottom, left:right] = np.asarray(part) > 0
        return mask

    def holds(self, point: Point) -> bool:
        row, column = (min(int(at * side), side - 1) for at, side in zip(point[::-1], self.logits.shape, strict=True))
        return bool(self.logits[row, column] > 0)


def _specks(mask: Mask, least: float) -> Mask:
    labels, _ = ndimage.label(mask)
    return np.asarray(mask & (np.bincount(labels.ravel()) < least)[labels])


class View:
    """One embedded picture."""

    def __init__(self, model: "Sam2Model", embedding: list[torch.Tensor]) -> None:
        self._model = model
        self._embedding = embedding
        self._answers: LRUCache[object, list[Candidate]] = LRUCache(maxsize=2**24, getsizeof=_bytes)
        self._lock = threading.Lock()

    def candidates(
        self, include: Sequence[Point], exclude: Sequence[Point] = (), rough: bool = False
    ) -> list[Candidate]:
        """SAM2's masks for these points: those that obey the most points first, then the most whole.

        Rough ones have half the resolution, and take a quarter of the time.
        """
        key = tuple(include), tuple(exclude), rough

        def rank(candidate: Candidate) -> tuple[int, float]:
            # A lone tail may sit in a ring's hole or on glass, so only points added on purpose must be obeyed.
            obeyed = sum(map(candidate.holds, include)) - sum(map(candidate.holds, exclude))
            return obeyed if len(include) + len(exclude) > 1 else 0, candidate.wholeness

        with self._lock:
            if key not in self._answers:
                self._answers[key] = sorted(self._decode(include, exclude, rough), key=rank, reverse=True)
            return self._answers[key]

    def chosen(self, arrow: Arrow) -> Candidate:
        return self.candidates((arrow.tail, *arrow.include), arrow.exclude)[arrow.candidate]

    @cached_property
    def _maps(self) -> list[torch.Tensor]:
        return [level.contiguous() for level in (*self._embedding, self._model.get_image_wide_positional_embeddings())]

    @cached_property
    def _rough_maps(self) -> list[torch.Tensor]:
        return [torch.nn.functional.avg_pool2d(level, 2) for level in self._maps]

    @torch.inference_mode()
    def _decode(self, include: Sequence[Point], exclude: Sequence[Point], rough: bool) -> list[Candidate]:
        fine, middle, coarse, positions = self._rough_maps if rough else self._maps
        points = torch.tensor([[[*include, *exclude]]], dtype=torch.float32) * SAM2_SIDE
        labels = torch.tensor([[[1] * len(include) + [0] * len(exclude)]])
        prompt, no_mask = self._model.prompt_encoder(points, labels, None, None)
        masks, confidences, *_ = self._model.mask_decoder(
            coarse, positions, prompt, no_mask[..., :1, :1], True, [fine, middle]
        )
        return list(map(Candidate, masks[0, 0].numpy(), confidences[0, 0].tolist()))


def _bytes(candidates: Sequence[Candidate]) -> int:
    return sum(candidate.logits.nbytes for candidate in candidates)


class Segmenter:
    """SAM2.1, by Hub name or from a file. It is safe to share between threads."""

    def __init__(self, source: Path | str = catalog.SAM2_MODELS[0]) -> None:
        if source not in catalog.SAM2_MODELS and not Path(source).exists():
            raise KineMaskError(f"The SAM2 model {source} is not a file, nor one of {', '.join(catalog.SAM2_MODELS)}.")
        self._weights = Weights(lambda runtime: load_sam2(_checkpoint(source, runtime)))
        self._views: LRUCache[bytes, View] = LRUCache(maxsize=4)  # 16 MB each
        self._lock = threading.Lock()

    def select(self, picture: Image.Image, arrows: Sequence[Arrow], runtime: Runtime | None = None) -> Mask:
        """(N, H, W): the object under each arrow's tail."""
        runtime = runtime or Runtime()
        view = self.view(picture, runtime)
        masks = np.empty((len(arrows), picture.height, picture.width), bool)
        for index, arrow in enumerate(arrows):
            masks[index] = view.chosen(arrow).mask(picture.size)
            if not masks[index].any():
                raise KineMaskError(f"SAM2 finds no object at arrow {index + 1}'s tail. Start the arrow on an object.")
            runtime.check()
        return masks

    def view(self, picture: Image.Image, runtime: Runtime) -> View:
        pixels = np.array(as_seen(picture))
        key = hashlib.sha256(pixels.data).digest()
        with self._lock:
            if key not in self._views:
                model = self._weights.module(runtime)
                runtime.report("Selecting", 0, 1)
                self._views[key] = View(model, _embed(model, pixels, runtime))
                runtime.report("Selecting", 1, 1)
            return self._views[key]


@torch.inference_mode()
def _embed(model: "Sam2Model", pixels: NDArray[np.uint8], runtime: Runtime) -> list[torch.Tensor]:
    """Only the image encoder visits the device, and only for this call, so SAM2 never holds a video model's VRAM."""
    normalised = torch.from_numpy(((pixels / 255 - MEAN) / STD).astype(np.float32))
    runtime.make_room(3 * 2**30)
    try:
        features = model.vision_encoder.to(runtime.device)(normalised.permute(2, 0, 1)[None].to(runtime.device))
        fine, middle, coarse = (level.cpu() for level in features.fpn_hidden_states)
    finally:
        model.vision_encoder.to("cpu")
    decoder = model.mask_decoder
    return [decoder.conv_s0(fine), decoder.conv_s1(middle), coarse + model.no_memory_embedding.view(1, -1, 1, 1)]


def _checkpoint(source: Path | str, runtime: Runtime) -> Path:
    if source in catalog.SAM2_MODELS:
        source = hub.snapshot(str(source), [HUB_FILE], lambda folder: read_checkpoint(folder / HUB_FILE), runtime)
    return Path(source) / HUB_FILE if Path(source).is_dir() else Path(source)
