"""A dataset on disk: `dataset.json`, then for each seed a video, its truth, and perhaps a caption."""

import re
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...base.files import read_json, read_text, replacing, write_text
from ...base.types import Array, Mask, Signal
from ...base.video import Video, read_video
from ...errors import KineMaskError
from ...guidance import velocity
from ...push import Push
from ..config import Record, World, first_difference, validated
from .episodes import Kind, Split

if TYPE_CHECKING:
    from ...backbones import Backbone

VERSION = 1
FIXED_CAPTION = "An object moving on a surface."
Renderer = Literal["fast", "blender"]


class Manifest(Record):
    """What all of a dataset's clips share. It names no seeds, so shards from several machines merge by copying."""

    version: int = VERSION
    kind: Kind
    split: Split
    renderer: Renderer
    world: World


@dataclass(frozen=True, eq=False)
class Truth:
    labels: NDArray[np.uint8]  # (T, H, W): 0 is the floor, n is body n - 1
    arrows: Array  # (T, N, 3): velocities as the mask holds them
    positions: Array  # these five are the simulator's Trajectory
    rotations: Array
    velocities: Array
    energies: Array
    contacts: Array
    shapes: NDArray[np.str_]  # (N,)
    half_sizes: Array  # (N, 3)
    colours: Array  # (N, 3)
    pattern: NDArray[np.str_]  # the floor's

    @property
    def pushed(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.velocities[0].any(axis=1))

    def masks(self, frame: int, bodies: NDArray[np.intp]) -> Mask:
        return np.asarray(self.labels[frame] == (bodies + 1).astype(np.uint8)[:, None, None])

    def velocity_mask(self, given: int | None = None) -> Signal:
        """(3, T, H, W), filled for the first `given` frames. Only what was pushed is in it, never what is struck."""
        video, pushed = np.zeros((3, *self.labels.shape), np.float32), self.pushed
        for frame in range(len(self.labels))[:given]:
            video[:, frame] = velocity.encode(self.masks(frame, pushed), self.arrows[frame, pushed])
        return video

    def push(self, picture: NDArray[np.uint8]) -> Push:
        masks = self.masks(0, self.pushed)
        points = np.array([np.argwhere(mask).mean(axis=0)[::-1] + 0.5 for mask in masks])
        image, count, velocities = Image.fromarray(picture), len(masks), self.arrows[0, self.pushed]
        return Push(image, masks, points, velocities, np.ones(count), np.zeros(count), tuple(range(count)))


@dataclass(frozen=True)
class Clip:
    folder: Path
    seed: int

    def file(self, suffix: str) -> Path:
        return self.folder / "clips" / f"{self.seed:09d}{suffix}"

    @property
    def is_whole(self) -> bool:
        return self.file(".npz").is_file() and self.file(".mp4").is_file()

    def video(self) -> Video:
        return read_video(self.file(".mp4"))

    def truth(self) -> Truth:
        try:
            with np.load(self.file(".npz")) as arrays:
                return Truth(**{field.name: arrays[field.name] for field in fields(Truth)})
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
            raise KineMaskError(f"{self.file('.npz')} is damaged. Delete it and run kinemask dataset again.") from None

    def caption(self) -> str | None:
        if not self.file(".txt").exists():
            return None
        if not (text := " ".join(read_text(self.file(".txt")).split())):
            raise KineMaskError(f"The caption {self.file('.txt')} is empty. Write one, or delete the file.")
        return text

    def write(self, video: Video, truth: Truth) -> None:
        with replacing(self.file(".mp4")) as scratch:
            scratch.write_bytes(video.mp4(threads=1))
        with replacing(self.file(".npz")) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, **vars(truth))


@dataclass(frozen=True)
class Dataset:
    folder: Path
    manifest: Manifest
    clips: list[Clip]

    def captions(self) -> list[str]:
        """A dataset with no captions has the fixed one throughout. One with only some was left half done."""
        found = [clip.caption() for clip in self.clips]
        if 0 < (missing := found.count(None)) < len(found):
            raise KineMaskError(f"{missing} clips of {self.folder} have no caption. Run kinemask caption again.")
        return [caption or FIXED_CAPTION for caption in found]

    def check_fits(self, backbone: "Backbone") -> None:
        try:
            backbone.spec.check(self.manifest.world.size, self.manifest.world.frames)
            for clip, caption in zip(self.clips, self.captions(), strict=True):
                backbone.text.check(caption, f"caption of clip {clip.seed}")
        except KineMaskError as error:
            raise KineMaskError(f"The dataset {self.folder} does not suit {backbone.source.name}. {error}") from None


def open_dataset(folder: Path) -> Dataset:
    manifest = _read_manifest(folder)
    promised = {seed for seeds in _ranges(folder) for seed in seeds}
    clips = [Clip(folder, seed) for seed in sorted(promised)]
    if not clips:
        raise KineMaskError(f"The dataset {folder} is empty.")
    if missing := [clip.seed for clip in clips if not clip.is_whole]:
        seeds = next(seeds for seeds in _ranges(folder) if missing[0] in seeds)
        raise KineMaskError(
            f"The dataset {folder} is half written: {len(missing)} of {len(clips)} clips are missing. "
            f"Run kinemask dataset again with --seed {seeds.start} --count {len(seeds)}."
        )
    return Dataset(folder, manifest, clips)


def begin_dataset(folder: Path, manifest: Manifest, seeds: range) -> None:
    """Records what is about to be written, so that a run that dies is known to be unfinished."""
    if (folder / "dataset.json").exists():
        if difference := first_difference(_read_manifest(folder).model_dump(), manifest.model_dump()):
            raise KineMaskError(f"{folder} holds another dataset ({difference}). Choose another folder.")
    elif folder.is_file() or any(folder.glob("[!.]*")):
        raise KineMaskError(f"{folder} is not empty and holds no dataset. Choose another folder.")
    else:
        write_text(folder / "dataset.json", manifest.model_dump_json(indent=2))
    write_text(folder / "ranges" / f"{seeds.start}-{seeds.stop}", "")


def _read_manifest(folder: Path) -> Manifest:
    if not (folder / "dataset.json").is_file():
        raise KineMaskError(f"{folder} is not a dataset: it has no dataset.json. Make one with kinemask dataset.")
    content = read_json(folder / "dataset.json")
    if content.get("version") != VERSION:
        raise KineMaskError(f"{folder} has format {content.get('version')}, and this release reads {VERSION}.")
    return validated(Manifest, content, str(folder / "dataset.json"))


def _ranges(folder: Path) -> Iterable[range]:
    names = (re.fullmatch(r"(\d+)-(\d+)", file.name) for file in sorted(folder.glob("ranges/*")))
    return [range(int(name[1]), int(name[2])) for name in names if name]
