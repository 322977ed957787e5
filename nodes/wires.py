"""The types on the wires between nodes, and conversions from the host's tensors and file names."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image

from ..kinemask.arrows import Arrow, check_count
from ..kinemask.base import limits
from ..kinemask.base.types import Mask, Size
from ..kinemask.errors import KineMaskError
from ..kinemask.picture import check_size, displayed
from ..kinemask.push import Push

if TYPE_CHECKING:
    from ..kinemask.draft import Simulation, Stage

ARROWS = "KINEMASK_ARROWS"
SAM2 = "KINEMASK_SAM2"
VELOCITY = "KINEMASK_VELOCITY"
DRAFT = "KINEMASK_DRAFT"
BACKBONE = "KINEMASK_BACKBONE"
CONTROLNET = "KINEMASK_CONTROLNET"

ARROWS_INPUT = (ARROWS, {"tooltip": "The picture with its arrows, from KineMask Arrows."})
SAM2_INPUT = (SAM2, {"tooltip": "The model that finds objects, from KineMask Load SAM2."})
DRAFT_INPUT = (DRAFT, {"tooltip": "The simulated motion, from KineMask Draft."})

_LEVEL = {"default": -1.0, "min": -1.0, "max": 1.0, "step": 0.01, "round": 0.0001}
LEVEL_INPUTS = {
    name: ("FLOAT", _LEVEL | {"tooltip": f"{meaning} From 1 (noise) to 0. Below 0 follows the schedule."})
    for name, meaning in {
        "start_level": "The noise level at which sampling starts from the draft. Lower keeps more of its look.",
        "release_level": "The level at which the objects are let go. Lower follows more closely; 0 holds to the end.",
    }.items()
}


def int_input(default: int, most: int, tooltip: str, step: int = 1) -> tuple[str, dict[str, Any]]:
    return "INT", {"default": default, "min": 0, "max": most, "step": step, "tooltip": tooltip}


def size_inputs(otherwise: str) -> dict[str, Any]:
    return {side: int_input(0, limits.VIDEO_SIDE, f"0 {otherwise}.", step=2) for side in ("width", "height")}


class Node:
    CATEGORY = "KineMask"
    FUNCTION = "run"


@dataclass(frozen=True, eq=False)
class Drawing:
    """An ARROWS wire. It may be empty, so that a first run can bring the editor a picture to draw on."""

    picture: Image.Image
    drawn: tuple[Arrow, ...]

    @property
    def arrows(self) -> tuple[Arrow, ...]:
        check_count(self.drawn)
        return self.drawn


@dataclass(frozen=True, eq=False)
class Velocity:
    """A VELOCITY wire. It holds no control video, since only the node that reads it knows the video's shape."""

    push: Push
    dense: "Simulation | None" = None  # if every frame is to be filled from a draft, and not only the first


@dataclass(frozen=True, eq=False)
class Drafted:
    """A DRAFT wire."""

    stage: "Stage"
    frames: torch.Tensor  # Draft's own IMAGE output, so that no node draws or converts the frames again

    @cached_property
    def masks(self) -> Mask:
        from ..kinemask.draft import moving_masks

        return moving_masks(self.stage)


def unless_negative(value: float) -> float | None:
    return None if value < 0 else value


def to_picture(image: torch.Tensor) -> Image.Image:
    if image.ndim != 4 or image.shape[3] not in (1, 2, 3, 4):
        raise KineMaskError(f"An IMAGE is [batch, height, width, channels], not {list(image.shape)}.")
    if len(image) != 1:
        raise KineMaskError(f"Arrows go on one picture, and this batch has {len(image)}. Pick one with ImageFromBatch.")
    check_size((image.shape[2], image.shape[1]))
    # It is converted in strips, since a float copy of a 50-megapixel photo would take 600 MB.
    strips = [(strip.float() * 255).round_().clamp_(0, 255).byte() for strip in image[0].split(64)]
    return displayed(Image.fromarray(torch.cat(strips).squeeze(2).cpu().numpy()))


def to_image(picture: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(picture))[None] / 255


def to_masks(mask: torch.Tensor) -> Mask:
    masks: Mask = (mask > 0.5).reshape(-1, *mask.shape[-2:]).cpu().numpy()
    return masks


def to_size(width: int, height: int) -> Size | None:
    if bool(width) != bool(height):
        raise KineMaskError(f"Set both width and height, or leave both at 0, not {width}x{height}.")
    return (width, height) if width else None


def relative(name: str) -> Path:
    """A name that stays inside its folder. A workflow saved on Windows has backslashes in it."""
    path = PureWindowsPath(name)
    if path.anchor or not path.parts or "\0" in name or any(not part.strip(". ") for part in path.parts):
        raise KineMaskError(f"The name {name!r:.200} points outside ComfyUI's folders.")
    return Path(*path.parts)


def inside(folder: Path, name: str) -> Path:
    """A file of this folder, even after links are followed."""
    path = Path(os.path.realpath(folder / relative(name)))
    if not path.is_relative_to(folder.resolve()) or not os.path.isfile(path):  # noqa: PTH113 - survives long names
        raise KineMaskError(f"There is no picture {name!r:.200} in ComfyUI's {folder.name} folder.")
    return path


def stamp(path: Path) -> str:
    """Changes when a file, or any file of a folder, is replaced."""
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return repr([(file.name, file.stat().st_mtime_ns, file.stat().st_size) for file in files])
