"""Selects and drafts a folder of labelled scenes: `python -m benchmarks.scenes SCENES VIDEOS`.

SCENES holds pictures/NAME.png, masks/NAME.png (1 is the pushed object) and scenes.json, which gives each
NAME's "tail" and "head" in pixels.
"""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from kinemask.arrows import arrow_from_pixels
from kinemask.draft import draft
from kinemask.picture import read_picture
from kinemask.push import Push
from kinemask.runtime import Runtime
from kinemask.selection import Segmenter
from tests.support.pictures import iou


def main(scenes: Path, videos: Path) -> None:
    segmenter, scores = Segmenter(), []
    for name, scene in json.loads((scenes / "scenes.json").read_text()).items():
        picture = read_picture(scenes / "pictures" / f"{name}.png")
        truth = np.asarray(Image.open(scenes / "masks" / f"{name}.png")) == 1
        arrow = arrow_from_pixels(",".join(map(str, scene["tail"] + scene["head"])), picture.size)
        masks = segmenter.select(picture, [arrow])
        stock = max(segmenter.view(picture, Runtime()).candidates([arrow.tail]), key=lambda each: each.confidence)
        scores.append((iou(masks[0], truth), iou(stock.mask(picture.size), truth)))
        draft(Push.of(picture, [arrow], masks), segmenter).save(videos / f"{name}.mp4")
        print(f"{name:16} IoU {scores[-1][0]:.2f}, stock {scores[-1][1]:.2f}", flush=True)
    ours, theirs = (np.array(scores) >= 0.8).sum(axis=0)
    print(f"Whole object in {ours} of {len(scores)}; SAM2's most confident mask in {theirs}.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
