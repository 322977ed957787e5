"""What the benchmarks share. Run each from the repository's root, as `python -m benchmarks.NAME`."""

import time
from collections.abc import Callable

from PIL import Image

from kinemask import examples
from kinemask.picture import read_picture

SIZES = {"720x480": (720, 480), "12 MP": (4242, 2828), "50 MP": (8660, 5774)}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def picture(size: tuple[int, int], variant: int) -> Image.Image:
    """The example, slightly turned, so that no cache has seen it."""
    return read_picture(examples.PICTURE).rotate(0.2 * variant).resize(size)


def show(what: str, value: float, unit: str = "s", target: str = "") -> None:
    print(f"{what:70} {value:9.3f} {unit:5} {target and f'target {target}'}", flush=True)
