"""Copies a trained nano into the package, at half precision: `python tools/bundle_nano.py BACKBONE [CONTROLNET]`."""

import shutil
import sys
from pathlib import Path

from safetensors.torch import save_file

from kinemask.base.defaults import NANO_FOLDER
from kinemask.runtime.state_dicts import read_tensors


def halve(source: Path, target: Path) -> None:
    tensors, metadata = read_tensors(source)
    save_file({key: tensor.half() for key, tensor in tensors.items()}, target, metadata)


if __name__ == "__main__":
    backbone, *controlnet = map(Path, sys.argv[1:])
    shutil.copytree(backbone, NANO_FOLDER / "backbone", dirs_exist_ok=True)
    weights = "transformer/diffusion_pytorch_model.safetensors"
    halve(backbone / weights, NANO_FOLDER / "backbone" / weights)
    for file in controlnet:
        halve(file, NANO_FOLDER / "nano_controlnet.safetensors")
