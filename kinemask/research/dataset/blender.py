"""Renders an episode with Cycles. `bpy` needs NumPy 1 and one Python version, so it runs in a process of its own."""

import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from ...base.types import Bytes
from ...picture import read_picture
from ..config import World
from ..external_python import run_python
from .episodes import Episode, camera_of
from .raycast import AMBIENT
from .textures import texture

SCRIPT = Path(__file__).with_name("blender_script.py")
SET_UP = 'python3.11 -m venv blender && blender/bin/pip install "bpy==4.5.*"'


def check(python: Path) -> None:
    run_python(python, SET_UP, "-c", "import bpy")


def render(world: World, episode: Episode, python: Path) -> tuple[Bytes, Bytes]:
    """As `raycast.render`."""
    camera, motion = camera_of(world), episode.motion
    poses = np.concatenate([motion.rotations, motion.positions[..., None]], axis=3)
    moved = np.r_[True, np.abs(np.diff(poses, axis=0)).max(axis=(1, 2, 3)) > 1e-5]  # frames at rest are drawn once
    job = {
        "world": world.model_dump(),
        "ambient": AMBIENT,
        "camera": np.c_[(camera.axes * [[1], [-1], [-1]]).T, camera.position].tolist(),
        "light": episode.light.tolist(),
        "bodies": [
            (body.shape, body.half_size, list(colour))
            for body, colour in zip(episode.bodies, episode.colours, strict=True)
        ],
        "poses": poses[moved].tolist(),
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "job.json").write_text(json.dumps(job), encoding="utf-8")
        Image.fromarray(texture(episode.pattern, episode.texture_seed)).save(folder / "floor.png")
        run_python(python, SET_UP, SCRIPT, folder)
        frames, labels = (
            np.stack([np.asarray(read_picture(folder / f"{name}{index}.png")) for index in np.cumsum(moved) - 1])
            for name in ("frame", "labels")
        )
    return frames, np.rint(labels[..., 0] / 32).astype(np.uint8)
