"""Start-up, and one nano video through Python, the command line and a real ComfyUI's nodes."""

import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from kinemask import examples
from kinemask.backbones import open_backbone
from kinemask.controlnet import open_controlnet
from kinemask.picture import read_picture
from kinemask.push import Push
from kinemask.sampling import generate
from kinemask.selection import Segmenter
from tests.support import host

from .models import quietly
from .tables import kinemask
from .timing import seconds, show

IMPORTS = {
    "torch": "import torch",
    "torch and SAM2": "from transformers import Sam2Model",
    "torch and a backbone": "from diffusers import CogVideoXImageToVideoPipeline",
}


def median(work: partial) -> float:
    return statistics.median(seconds(work) for _ in range(3))


def main() -> None:
    quietly()
    show("Command line: --help", median(partial(kinemask, "--help")))
    for name, code in IMPORTS.items():
        show(f"Start-up: importing {name}", median(partial(subprocess.check_call, [sys.executable, "-c", code])))
    picture, arrows = read_picture(examples.NANO_PICTURE), [examples.NANO_ARROW]
    push = Push.of(picture, arrows, Segmenter().select(picture, arrows))
    models = open_backbone("nano"), open_controlnet("nano")
    show("Python: nano from a mask, encoded", median(partial(lambda: generate(push, "", *models).mp4())))
    with tempfile.TemporaryDirectory() as scratch:
        options = "--arrow=17,40,39,36", "--backbone=nano", "--controlnet=nano", "-o", Path(scratch) / "out.mp4"
        show(
            "Command line: nano from a picture", median(partial(kinemask, "generate", examples.NANO_PICTURE, *options))
        )
        print(host.WHY) if host.MISSING else comfyui(Path(scratch))


def comfyui(base: Path) -> None:
    with host.real_host(base) as client:

        def run(seed: int) -> float:
            return seconds(lambda: client.files(client.run(host.workflow("nano", Sampler={"seed": seed})), ".mp4"))

        show("HTTP API: the first nano video after start-up", run(0))
        show("HTTP API: nano with a new seed", statistics.median(map(run, (1, 2, 3))))


if __name__ == "__main__":
    main()
