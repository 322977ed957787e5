"""What a bug report needs to know about a machine. It holds no key and no path, and asks no server."""

import os
import platform
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from pathlib import Path

from .. import __version__
from ..base import defaults
from ..errors import first_line

PACKAGES = (
    "torch",
    "diffusers",
    "transformers",
    "accelerate",
    "huggingface-hub",
    "numpy",
    "scipy",
    "pillow",
    "av",
    "mujoco-core",
    "openai",
)
OPTIONAL = ("tensorboard", "torchao", "cosmos-guardrail")


def report(model_folders: Sequence[Path] = ()) -> Iterator[tuple[str, str]]:
    yield "KineMask", __version__
    yield "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    yield "Memory", _tried(_memory)
    yield "Device", _tried(_device)
    for package in (*PACKAGES, *OPTIONAL):
        yield package, _version(package)
    for name in (*defaults.SAM2_MODELS, *defaults.BACKBONES):
        yield name, _tried(lambda name=name: _cached(name))  # type: ignore[misc]
    for folder in model_folders:
        for kind in ("sam2", "controlnet", "diffusers"):
            yield f"models/{kind}", ", ".join(sorted(path.name for path in (folder / kind).glob("[!.]*"))) or "empty"
    for variable in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "HF_TOKEN"):
        yield variable, "set" if os.environ.get(variable, "").strip() else "not set"


def _tried(find: Callable[[], str]) -> str:
    """A broken install is the very thing to report."""
    try:
        return find()
    except Exception as error:
        return f"BROKEN: {first_line(error)}"


def _memory() -> str:
    import psutil

    memory = psutil.virtual_memory()
    return f"{memory.available / 1e9:.1f} of {memory.total / 1e9:.1f} GB free, {os.cpu_count()} cores"


def _device() -> str:
    import torch

    from ..runtime import Runtime

    runtime = Runtime()
    described = f"{runtime.device.type}, {str(runtime.dtype).removeprefix('torch.')}"
    if runtime.device.type != "cuda":
        return described
    free, total = torch.cuda.mem_get_info(runtime.device)
    return f"{described}, {torch.cuda.get_device_name(runtime.device)}, {free / 1e9:.1f} of {total / 1e9:.1f} GB free"


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed (optional)" if package in OPTIONAL else "MISSING"


def _cached(name: str) -> str:
    from huggingface_hub import constants

    folder = Path(constants.HF_HUB_CACHE) / f"models--{name.replace('/', '--')}"
    size = sum(file.stat().st_size for file in folder.glob("snapshots/*/**/*") if file.is_file())
    return f"{size / 1e6:,.0f} MB in the cache" if size else "not downloaded"
