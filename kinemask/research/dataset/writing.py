"""Writes a range of seeds on all cores. A second run writes only what is missing."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from PIL import Image

from ...base.files import replacing
from ...base.video import Video
from ...guidance import velocity
from . import blender, raycast
from .clips import Clip, Manifest, Truth, begin_dataset
from .episodes import camera_of, make_episode

SHEET_CLIPS = 6


def write_dataset(
    folder: Path,
    manifest: Manifest,
    seeds: range,
    blender_python: Path | None = None,
    workers: int = -1,
    report: Callable[[str, int, int], None] = lambda *_: None,
) -> None:
    if blender_python:
        blender.check(blender_python)
        workers = 1  # Cycles uses every core itself
    make_episode(manifest.world, manifest.kind, manifest.split, seeds.start)  # an impossible world leaves no folder
    begin_dataset(folder, manifest, seeds)
    clips = [Clip(folder, seed) for seed in seeds]
    missing = [clip for clip in clips if not clip.is_whole]
    jobs = (delayed(_write_clip)(clip, manifest, blender_python) for clip in missing)
    for done, _ in enumerate(Parallel(workers, return_as="generator_unordered")(jobs), len(clips) - len(missing) + 1):
        report("Writing clips", done, len(clips))
    _write_sheet(clips[:SHEET_CLIPS], folder / "sheet.jpg")


def _write_clip(clip: Clip, manifest: Manifest, blender_python: Path | None) -> None:
    world = manifest.world
    episode = make_episode(world, manifest.kind, manifest.split, clip.seed)
    frames, labels = (
        blender.render(world, episode, blender_python) if blender_python else raycast.render(world, episode)
    )
    truth = Truth(
        labels=labels,
        arrows=camera_of(world).as_arrows(episode.motion.positions, episode.motion.velocities) / world.full_speed,
        shapes=np.array([body.shape for body in episode.bodies]),
        half_sizes=np.array([body.half_size for body in episode.bodies]),
        colours=episode.colours,
        pattern=np.array(episode.pattern),
        **vars(episode.motion),
    )
    clip.write(Video(frames, world.fps), truth)


def _write_sheet(clips: list[Clip], path: Path) -> None:
    """A row a clip: early frames and the last, each beside its velocity mask."""
    rows = []
    for clip in clips:
        frames, masks = clip.video().frames, clip.truth().velocity_mask()
        shown = np.minimum((0, 3, 7, len(frames)), len(frames) - 1)
        rows.append(np.hstack([np.hstack([frames[at], np.asarray(velocity.preview(masks[:, at]))]) for at in shown]))
    sheet = Image.fromarray(np.vstack(rows))
    with replacing(path) as scratch:
        sheet.resize((1920, round(sheet.height * 1920 / sheet.width))).save(scratch, "JPEG", quality=90)
