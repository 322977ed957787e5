"""How near `fast` comes to `reference`, beside the plain way to save as much work: fewer steps."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..forecast import called_steps
from ..sampling import Settings
from ..video import Video


@dataclass(frozen=True, eq=False)
class Take:
    name: str
    video: Video
    seconds: float
    psnr: float  # against the reference


def compare(make: Callable[[Settings], Video], settings: Settings, guided: bool = False) -> list[Take]:
    steps = len(called_steps(range(settings.steps), "fast")) + guided  # a guide skips the first one
    rivals = {
        "reference": replace(settings, quality="reference"),
        "fast": replace(settings, quality="fast"),
        f"{steps} steps": replace(settings, quality="reference", steps=steps),
    }
    takes: list[Take] = []
    for name, each in rivals.items():
        start = time.perf_counter()
        video = make(each)
        seconds = time.perf_counter() - start
        takes.append(Take(name, video, seconds, psnr(video, takes[0].video if takes else video)))
    return takes


def psnr(a: Video, b: Video) -> float:
    """In decibels. Infinite for equal videos."""
    error = np.mean([np.square(x - y).mean() for x, y in zip(a.as_float(), b.as_float(), strict=True)])
    return float(-10 * np.log10(error)) if error else float("inf")
