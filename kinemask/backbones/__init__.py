"""Frozen video models: the seam in `base`, its collaborators, and one file for each family."""

from pathlib import Path

import torch

from ..base import defaults
from ..errors import KineMaskError
from ..runtime import Runtime
from ..runtime.kernels import Kernels
from .base import Backbone
from .codec import as_pixels
from .cogvideox import CogVideoX
from .cosmos import Cosmos
from .folder import ModelFolder
from .nano import Nano
from .records import Anatomy, Conditioning
from .schedule import Solver
from .single_files import SingleFiles
from .source import ModelSource
from .wan import Wan

__all__ = [
    "FAMILIES",
    "Anatomy",
    "Backbone",
    "Conditioning",
    "Solver",
    "as_pixels",
    "open_backbone",
    "open_backbone_files",
]

FAMILIES: dict[str, type[Backbone]] = {family.anatomy.family: family for family in (CogVideoX, Wan, Cosmos, Nano)}


def open_backbone(
    source: Path | str,
    precision: str = "auto",
    runtime: Runtime | None = None,
    *,
    compile: bool = False,
    attention: str = "torch",
) -> Backbone:
    """By Hub name, by folder, or "nano". The family comes from the folder's own config, never from its name."""
    runtime = runtime or Runtime()
    arithmetic = _dtype_and_kernels(precision, compile, attention, runtime)
    folder = ModelFolder(defaults.NANO_FOLDER / "backbone" if source == defaults.NANO else source, runtime)
    folder.name = str(source)
    return _open(folder, *arithmetic)


def open_backbone_files(
    transformer: Path | str,
    vae: Path | str,
    text_encoder: Path | str,
    precision: str = "auto",
    runtime: Runtime | None = None,
    *,
    compile: bool = False,
    attention: str = "torch",
) -> Backbone:
    """From the single files that ComfyUI's own loaders read."""
    arithmetic = _dtype_and_kernels(precision, compile, attention, runtime or Runtime())
    return _open(SingleFiles(Path(transformer), Path(vae), Path(text_encoder)), *arithmetic)


def _dtype_and_kernels(precision: str, compile: bool, attention: str, runtime: Runtime) -> tuple[torch.dtype, Kernels]:
    if precision not in defaults.PRECISIONS:
        raise KineMaskError(f"The precision is one of {', '.join(defaults.PRECISIONS)}, not {precision}.")
    dtype = runtime.dtype if precision in ("auto", "float8") else getattr(torch, precision)
    kernels = Kernels(compile, attention, float8=precision == "float8")
    kernels.check(runtime.device, dtype)
    return dtype, kernels


def _open(source: ModelSource, dtype: torch.dtype, kernels: Kernels) -> Backbone:
    found, vae = (source.config(f"{part}/config.json").get("_class_name") for part in ("transformer", "vae"))
    for family in FAMILIES.values():
        if (family.anatomy.transformer_class, family.anatomy.vae_class) == (found, vae):
            try:
                return family(source, dtype, kernels)
            except KeyError as key:
                raise KineMaskError(f"A config of {source.name} lacks the key {key}.") from None
    raise KineMaskError(
        f"{source.name} holds a {found} with a {vae}, which is not supported. The families are {', '.join(FAMILIES)}."
    )
