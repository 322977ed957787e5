"""What the loop learns from. Sample n of a stage is the same whichever process draws it, and whenever."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

from ...backbones import Backbone, as_pixels
from ...base.files import replacing
from ...runtime import Runtime
from ...runtime.state_dicts import Tensors, read_tensors
from ..config import Recipe
from ..dataset.clips import Clip, Dataset

BACKBONE_STAGE = 0


@dataclass(frozen=True)
class Entry:
    """A clip, and where its encodings are cached. Their names change with whatever they were made from."""

    clip: Clip
    caption: str
    latents: Path
    text: Path


def entries_of(datasets: Sequence[Dataset], backbone: Backbone, runtime: Runtime) -> list[Entry]:
    precision = str(backbone.dtype).removeprefix("torch.")
    vae = f"vae-{backbone.source.fingerprint('vae', runtime)}-{precision}"
    text = f"text_encoder-{backbone.text.fingerprint(runtime)}-{precision}"
    entries = []
    for dataset in datasets:
        cache = dataset.folder / "cache"
        for clip, caption in zip(dataset.clips, dataset.captions(), strict=True):
            words = hashlib.sha256(caption.encode() if backbone.spec.prompt_tokens else b"").hexdigest()[:32]
            entries.append(
                Entry(clip, caption, cache / vae / f"{clip.seed}.safetensors", cache / text / f"{words}.safetensors")
            )
    return entries


@torch.no_grad()
def fill_cache(entries: Sequence[Entry], share: slice, backbone: Backbone, runtime: Runtime) -> None:
    """Encodes this process's share of what is missing: all text first, so that the text encoder can then leave."""
    captions = list({entry.text: entry.caption for entry in entries}.items())[share]
    for done, (path, caption) in enumerate(captions, 1):
        if not path.exists():
            _save({"text": backbone.text.embed([caption], runtime)}, path)
        runtime.report("Encoding captions", done, len(captions))
    clips = entries[share]
    for done, entry in enumerate(clips, 1):
        if not entry.latents.exists():
            pixels, generator = as_pixels(entry.clip.video().as_bytes()), torch.Generator().manual_seed(entry.clip.seed)
            parts = {"clean": pixels, "picture": pixels[:, :, :1]}
            _save(
                {name: backbone.codec.encode(part, generator, runtime) for name, part in parts.items()}, entry.latents
            )
        runtime.report("Encoding clips", done, len(clips))


def _save(batches: Tensors, path: Path) -> None:
    with replacing(path) as scratch:
        save_file({name: batch[0].contiguous() for name, batch in batches.items()}, scratch)


def cutoff(rng: np.random.Generator, frames: int, recipe: Recipe) -> int:
    """How many frames keep their mask in stage 2."""
    if rng.random() < recipe.first_frame_share:
        return 1
    return 2 + int(rng.random() ** recipe.cutoff_power * (frames - 1))


@lru_cache(maxsize=2)
def _shuffled(count: int, *key: int) -> list[int]:
    return list(np.random.default_rng(key).permutation(count))


class Samples(torch.utils.data.Dataset[Tensors]):
    def __init__(self, entries: Sequence[Entry], recipe: Recipe, stage: int) -> None:
        self.entries, self.recipe, self.stage = entries, recipe, stage

    def __getitem__(self, number: int) -> dict[str, Tensor]:
        epoch, place = divmod(number, len(self.entries))
        entry = self.entries[_shuffled(len(self.entries), self.recipe.seed, self.stage, epoch, 1)[place]]
        rng = np.random.default_rng([self.recipe.seed, self.stage, number, 2])
        sample = read_tensors(entry.latents)[0] | read_tensors(entry.text)[0]
        sample["noise"] = torch.from_numpy(rng.standard_normal(sample["clean"].shape, np.float32))
        sample["level"] = torch.tensor(rng.random() ** self.recipe.noise_power)
        if self.stage != BACKBONE_STAGE:
            truth = entry.clip.truth()
            given = cutoff(rng, len(truth.labels), self.recipe) if self.stage == 2 else None
            sample["control"] = torch.from_numpy(truth.velocity_mask(given))
        return sample
