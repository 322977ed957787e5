"""Start-up, selection and drafts through Python, the command line and a real ComfyUI, on small and large pictures."""

import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from kinemask import examples
from kinemask.arrows import dump_arrows
from kinemask.draft import draft
from kinemask.push import Push
from kinemask.selection import Segmenter
from tests.support import ROOT, host

from .timing import SIZES, picture, seconds, show

OTHER_ARROWS = [replace(examples.ARROW, tail=(0.2, 0.4 + 0.03 * step)) for step in range(3)]
IMPORT = f"""
import importlib.util, sys, time
import aiohttp.web, numpy, torch, PIL.Image  # a host has these loaded already
start = time.perf_counter()
spec = importlib.util.spec_from_file_location("pack", {str(ROOT / "__init__.py")!r})
sys.modules["pack"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["pack"])
print(time.perf_counter() - start)
"""


def python() -> None:
    times = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(3)]
    show("Importing the pack", statistics.median(times), target="< 0.3")
    segmenter = Segmenter()
    segmenter.select(picture((720, 480), 9), [examples.ARROW])  # so that loading the model is not counted
    for variant, (name, size) in enumerate(SIZES.items()):
        image = picture(size, variant)
        first = seconds(partial(segmenter.select, image, [examples.ARROW]))
        second = statistics.median(seconds(partial(segmenter.select, image, [arrow])) for arrow in OTHER_ARROWS)
        show(f"Python, {name}: first arrow", first)
        show(f"Python, {name}: second arrow / first", second / first, "x", "< 0.1")
        push = Push.of(image, [examples.ARROW], segmenter.select(image, [examples.ARROW]))
        show(f"Python, {name}: draft, encoded", seconds(lambda push=push: draft(push, segmenter).mp4()))


def command_line(base: Path) -> None:
    for name, (width, height) in SIZES.items():
        arrow = f"{0.2 * width},{0.52 * height},{0.42 * width},{0.52 * height}"
        command = [sys.executable, "-m", "kinemask", "draft", base / "input" / f"{name}.jpg", "--arrow", arrow]
        show(
            f"Command line, {name}: draft", seconds(partial(subprocess.check_call, [*command, "-o", base / "out.mp4"]))
        )


def comfyui(base: Path) -> None:
    with host.real_host(base) as client:

        def run(image: str, arrow: object) -> float:
            graph = host.workflow("draft", LoadImage={"image": image}, Arrows={"arrows": dump_arrows([arrow])})
            return seconds(lambda: client.files(client.run(graph), ".mp4"))

        show("HTTP API: the first draft after start-up", run(examples.PICTURE.name, examples.ARROW))
        for name in SIZES:
            show(f"HTTP API, {name}: draft of a new picture", run(f"{name}.jpg", examples.ARROW))
            show(
                f"HTTP API, {name}: draft of a new arrow",
                statistics.median(run(f"{name}.jpg", a) for a in OTHER_ARROWS),
            )


if __name__ == "__main__":
    python()
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "input").mkdir()
        for number, (label, shape) in enumerate(SIZES.items(), 1):
            picture(shape, number).save(Path(scratch) / "input" / f"{label}.jpg", quality=92)
        command_line(Path(scratch))
        print(host.WHY) if host.MISSING else comfyui(Path(scratch))
