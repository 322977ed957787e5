"""Time and memory just past each limit, and at ten times the usual job: `python -m benchmarks.limits`."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from safetensors.torch import save_file

from kinemask import examples
from kinemask.arrows import Arrow, dump_arrows
from kinemask.base import defaults
from kinemask.runtime.state_dicts import read_tensors
from tests.support import tiny
from tests.support.pictures import disc, painted

from .timing import picture

ARROW = "--arrow=145,250,300,250"
GENERATE = f"generate table.png {ARROW} --backbone tiny -o out.mp4 --prompt"
REFUSALS = {
    "start-up of draft": f"draft table.png {ARROW} -o out.gif",
    "pixels": f"draft huge.png {ARROW} -o out.mp4",
    "arrows": "draft table.png --arrows many.json -o out.mp4",
    "JSON size": "draft table.png --arrows long.json -o out.mp4",
    "JSON depth": "draft table.png --arrows deep.json -o out.mp4",
    "frames": f"draft table.png {ARROW} --frames 1002 -o out.mp4",
    "video pixels": f"draft table.png {ARROW} --frames 1000 --size 4096x4096 -o out.mp4",
    "start-up of generate": f"{GENERATE} a --seed -1",
    "steps": f"{GENERATE} a --steps 1001",
    "prompt": f"{GENERATE} {'a' * 20_001}",
    "checkpoint dimensions": f"{GENERATE} a --controlnet vast.safetensors",
}
JOBS = {
    "720x480, 1 arrow, 49 frames": f"draft table.png {ARROW} -o out.mp4",
    "10x the picture": "draft large.jpg --arrow 459,790,949,790 -o out.mp4",
    "10x the picture and the video": "draft large.jpg --arrow 459,790,949,790 --size 2276x1518 -o out.mp4",
    "10x the frames": f"draft table.png {ARROW} --frames 490 -o out.mp4",
    "10x the arrows": "draft discs.png --arrows ten.json -o out.mp4",
}


def prepare(folder: Path) -> None:
    Image.open(examples.PICTURE).save(folder / "table.png")
    picture((2277, 1518), 0).save(folder / "large.jpg")
    Image.new("1", (13000, 10000)).save(folder / "huge.png")
    places = [(90 + 130 * (index % 5), 150 + 180 * (index // 5)) for index in range(10)]
    painted((720, 480), *((disc((720, 480), at, 30), (200, 40, 20 * n)) for n, at in enumerate(places))).save(
        folder / "discs.png"
    )
    tails = np.divide(places, (720, 480)).tolist()
    arrows = [Arrow((x, y), (x + 0.08, y + 0.05)) for x, y in tails]
    texts = {"ten": dump_arrows(arrows), "many": dump_arrows(arrows * 4), "long": " " * 10**8, "deep": "[" * 150_000}
    for name, text in texts.items():
        (folder / f"{name}.json").write_text(text)
    tiny.save_backbone(folder / "tiny")
    tensors, metadata = read_tensors(defaults.NANO_FOLDER / "nano_controlnet.safetensors")
    facts = json.loads(metadata["kinemask"])
    facts["layout"]["trunk"] |= {"sample_frames": 10**9, "use_rotary_positional_embeddings": False}
    save_file(tensors, folder / "vast.safetensors", {"kinemask": json.dumps(facts)})


def measure(name: str, command: str, folder: Path) -> None:
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "kinemask", *command.split()], cwd=folder, stderr=subprocess.PIPE, text=True
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    print(
        f"{name:32} {time.perf_counter() - began:6.2f} s {peak / 1e6:6.0f} MB  {process.stderr.read().strip()[:110]}",
        flush=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch))
        for name, command in (REFUSALS | JOBS).items():
            measure(name, command, Path(scratch))
