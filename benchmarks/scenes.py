"""Selects and drafts a folder of labelled scenes: `python -m benchmarks.scenes SCENES VIDEOS`.

SCENES holds pictures/NAME.png, masks/NAME.png (1 is the pushed object) and scenes.json, which gives each
NAME's "tail" and "head" in pixels.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from kinemask import examples
from kinemask.arrows import Arrow, arrow_from_pixels
from kinemask.draft import draft
from kinemask.picture import read_picture
from kinemask.push import Push
from kinemask.runtime import Runtime
from kinemask.selection import Segmenter
from tests.support.pictures import iou

from .timing import seconds, show


def main(scenes: Path, videos: Path) -> None:
    segmenter, scores, shares = Segmenter(), [], []
    draft(push_of(read_picture(examples.PICTURE), examples.ARROW, segmenter), segmenter)  # loads SAM2 and MuJoCo
    for name, scene in json.loads((scenes / "scenes.json").read_text()).items():
        picture = read_picture(scenes / "pictures" / f"{name}.png")
        arrow = arrow_from_pixels(",".join(map(str, scene["tail"] + scene["head"])), picture.size)
        embedding = seconds(partial(segmenter.view, picture, Runtime()))
        began = time.perf_counter()
        push = push_of(picture, arrow, segmenter)
        draft(push, segmenter).save(videos / f"{name}.mp4")
        shares.append((time.perf_counter() - began) / embedding)
        truth = np.asarray(Image.open(scenes / "masks" / f"{name}.png")) == 1
        stock = max(segmenter.view(picture, Runtime()).candidates([arrow.tail]), key=lambda each: each.confidence)
        scores.append((iou(push.masks[0], truth), iou(stock.mask(picture.size), truth)))
        print(f"{name:16} IoU {scores[-1][0]:.2f}, stock {scores[-1][1]:.2f}; {shares[-1]:.2f} of {embedding:.2f} s")
    ours, theirs = (np.array(scores) >= 0.8).sum(axis=0)
    print(f"Whole object in {ours} of {len(scores)}; SAM2's most confident mask in {theirs}.")
    show("A new arrow's video / one embedding, median", float(np.median(shares)), "", "0.5")
    show("The same, in the slowest scene", max(shares), "", "0.5")
    print(f"Within the target in {sum(share <= 0.5 for share in shares)} of {len(shares)}.")


def push_of(picture: Image.Image, arrow: Arrow, segmenter: Segmenter) -> Push:
    return Push.of(picture, [arrow], segmenter.select(picture, [arrow]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
