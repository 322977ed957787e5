"""Drafts a folder of shots from their arrows alone: `python -m benchmarks.shots SHOTS VIDEOS [CHANGE]`.

SHOTS holds pictures/NAME.* and shots.json, which gives each NAME's "tail" and "head" in pixels. VIDEOS gets NAME.mp4
and a contact sheet. CHANGE is mirrored, rescaled or recompressed. A mirrored shot's video is mirrored back.
"""

import io
import json
import statistics
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from kinemask import draft
from kinemask.arrows import Arrow
from kinemask.base.video import Video, draft_size
from kinemask.errors import KineMaskError
from kinemask.picture import read_picture
from kinemask.push import Push
from kinemask.runtime import Runtime
from kinemask.selection import Segmenter

from .timing import seconds, show

FRAMES, TILE, SHEET_FRAMES, SHEET_COLUMNS = 121, (300, 225), (10, -1), 2


def recompressed(picture: Image.Image) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=70)
    return Image.open(file).convert("RGB")


CHANGES = {
    "": lambda picture: picture,
    "mirrored": ImageOps.mirror,
    "rescaled": lambda picture: ImageOps.scale(picture, 0.75),
    "recompressed": recompressed,
}


def main(shots: Path, videos: Path, change: str = "", names: Sequence[str] = ()) -> None:
    segmenter, shares, rows = Segmenter(), [], []
    segmenter.view(Image.new("RGB", TILE), Runtime())  # loads SAM2
    for name, shot in json.loads((shots / "shots.json").read_text()).items():
        if names and name not in names:
            continue
        picture = read_picture(next((shots / "pictures").glob(f"{name}.*")))
        ends = np.divide([shot["tail"], shot["head"]], picture.size)
        arrow = Arrow(*((1 - x if change == "mirrored" else x, y) for x, y in ends.tolist()))
        picture = CHANGES[change](picture)
        embedding = seconds(partial(segmenter.view, picture, Runtime()))
        try:
            push = Push.of(picture, [arrow], segmenter.select(picture, [arrow]))
        except KineMaskError as error:
            print(f"{name}: {error}")
            continue
        shares.append(seconds(partial(draft.scene.read_scene, push, segmenter, draft.Tuning(), Runtime())) / embedding)
        simulation = draft.simulate(push, segmenter)
        frames = draft.render(draft.Stage(simulation, draft_size(picture.size, None, FRAMES), FRAMES, draft.FPS)).frames
        Video(frames[:, :, ::-1].copy() if change == "mirrored" else frames, draft.FPS).save(videos / f"{name}.mp4")
        rows.append(row(name, [draft.preview(simulation), *(Image.fromarray(frames[each]) for each in SHEET_FRAMES)]))
    sheet(rows).save(videos / "sheet.png")
    show("Reading a scene / one embedding, median", statistics.median(shares), "", "<= 1")
    show("The same, in the slowest shot", max(shares), "", "<= 1")
    print(f"Within the target in {sum(share <= 1 for share in shares)} of {len(shares)}.")


def row(name: str, pictures: Sequence[Image.Image]) -> Image.Image:
    tiles = Image.fromarray(np.hstack([ImageOps.pad(picture, TILE) for picture in pictures]))
    ImageDraw.Draw(tiles).text((TILE[0] + 4, 2), name, "yellow", font_size=16, stroke_width=2, stroke_fill="black")
    return tiles


def sheet(rows: list[Image.Image]) -> Image.Image:
    rows = rows + [Image.new("RGB", rows[0].size)] * (-len(rows) % SHEET_COLUMNS)
    return Image.fromarray(np.hstack([np.vstack(rows[column::SHEET_COLUMNS]) for column in range(SHEET_COLUMNS)]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
