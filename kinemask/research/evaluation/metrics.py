"""Scores of one clip. Labels are (T, H, W): 0 is the floor and n is body n - 1."""

import math
from collections.abc import Iterable

import numpy as np

from ...base.types import Array, Bytes
from ..dataset.clips import Truth

MOVED = 0.02  # of the picture's width: a smaller shift may be the segmenter's noise
FOLLOWS_DEGREES = 30
SPEED_FRAMES = 3


def mse(a: Bytes, b: Bytes) -> float:
    """On the scale of 0 to 255."""
    return float(np.mean([np.square(x.astype(np.float32) - y).mean() for x, y in zip(a, b, strict=True)]))


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def iou(found: Bytes, true: Bytes, bodies: Iterable[int]) -> float | None:
    """The mean over these bodies and all frames but the given first. Frames with the body in neither do not count."""

    def of(body: int) -> float | None:
        ours, theirs = found[1:] == body + 1, true[1:] == body + 1
        both, either = (ours & theirs).sum(axis=(1, 2)), (ours | theirs).sum(axis=(1, 2))
        return mean(both[either > 0] / either[either > 0])

    return mean(map(of, bodies))


def travel(labels: Bytes, body: int) -> Array:
    """(T, 2): how far a body's centre is from its start, in widths of the picture. While unseen, it stays put."""
    centres = np.zeros((len(labels), 2))
    start = None
    for frame, mask in enumerate(labels == body + 1):
        if not mask.any():
            centres[frame] = centres[frame - 1] if frame else 0
            continue
        centre = np.argwhere(mask).mean(axis=0)[::-1] / labels.shape[2]
        start = centre if start is None else start
        centres[frame] = centre - start
    return centres


def onset(path: Array) -> int | None:
    """The first frame in which it has visibly moved."""
    moved = np.linalg.norm(path, axis=1) >= MOVED
    return int(np.argmax(moved)) if moved.any() else None


def direction_error(path: Array, arrow: Array) -> float:
    """Degrees between an arrow (right, down) and the first visible movement. What never moves is 180 out."""
    if (frame := onset(path)) is None:
        return 180.0
    return abs(math.degrees(np.angle(complex(*path[frame]) / complex(*arrow))))


def speed_error(path: Array, true_path: Array) -> float | None:
    """Over the first frames, as a share of the true speed."""
    ours, theirs = (float(np.linalg.norm(each[: SPEED_FRAMES + 1][-1])) for each in (path, true_path))
    return abs(ours - theirs) / theirs if theirs else None


def score(video: Bytes, found: Bytes, true_video: Bytes, truth: Truth) -> dict[str, float | None]:
    pushed = truth.pushed.tolist()
    paths, true_paths = ([travel(each, body) for body in range(len(truth.colours))] for each in (found, truth.labels))
    # A still body's mask shifts when another passes in front, so it must also have moved in the simulator.
    touched = set(truth.contacts[:, :2].ravel().astype(int).tolist()) - set(pushed)
    struck = [body for body in sorted(touched) if onset(true_paths[body]) is not None]
    hit, true_hit = (
        min(filter(None, (onset(each[body]) for body in struck)), default=None) for each in (paths, true_paths)
    )
    angles = [direction_error(paths[body], truth.arrows[0, body, 1:]) for body in pushed]
    return {
        "mse": mse(video, true_video),
        "iou": iou(found, truth.labels, pushed + struck),
        "iou_struck": iou(found, truth.labels, struck),
        "follows": float(max(angles) <= FOLLOWS_DEGREES),
        "direction_error_degrees": mean(angles),
        "speed_error": mean(speed_error(paths[body], true_paths[body]) for body in pushed),
        "collision_happens": float(hit is not None) if struck else None,
        "collision_error_frames": abs(hit - true_hit) if hit and true_hit else None,
    }
