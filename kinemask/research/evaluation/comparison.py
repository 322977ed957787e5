"""How near `fast` comes to `reference`, beside the plain way to save as much work: fewer steps."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...base.video import Video
from ...denoising.extrapolation import called_steps
from ...sampling import Settings


@dataclass(frozen=True, eq=False)
class Result:
    name: str
    video: Video
    seconds: float
    psnr: float  # against the reference


def compare(make: Callable[[Settings], Video], settings: Settings, guided: bool = False) -> list[Result]:
    steps = len(called_steps(range(settings.steps), "fast")) + guided  # a guide skips the first one
    variants = {
        "reference": replace(settings, quality="reference"),
        "fast": replace(settings, quality="fast"),
        f"{steps} steps": replace(settings, quality="reference", steps=steps),
    }
    results: list[Result] = []
    for name, each in variants.items():
        start = time.perf_counter()
        video = make(each)
        seconds = time.perf_counter() - start
        results.append(Result(name, video, seconds, psnr(video, results[0].video if results else video)))
    return results


def psnr(a: Video, b: Video) -> float:
    """In decibels. Infinite for equal videos."""
    error = np.mean([np.square(x - y).mean() for x, y in zip(a.as_float(), b.as_float(), strict=True)])
    return float(-10 * np.log10(error)) if error else float("inf")
