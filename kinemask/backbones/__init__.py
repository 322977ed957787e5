"""Frozen video models: the seam in `base`, then one file a family."""

from pathlib import Path

import torch

from .. import catalog
from ..errors import KineMaskError
from ..runtime import Runtime
from .base import Anatomy, Backbone, Conditioning, Solver, as_pixels
from .cogvideox import CogVideoX
from .folder import ModelFolder
from .nano import Nano

__all__ = ["FAMILIES", "Anatomy", "Backbone", "Conditioning", "Solver", "as_pixels", "open_backbone"]

FAMILIES: dict[str, type[Backbone]] = {family.anatomy.family: family for family in (CogVideoX, Nano)}


def open_backbone(source: Path | str, precision: str = "auto", runtime: Runtime | None = None) -> Backbone:
    """By Hub name, by folder, or "nano". The family comes from the folder's own config, never from its name."""
    if precision not in catalog.PRECISIONS:
        raise KineMaskError(f"The precision is one of {', '.join(catalog.PRECISIONS)}, not {precision}.")
    runtime = runtime or Runtime()
    folder = ModelFolder(catalog.NANO_FOLDER / "backbone" if source == catalog.NANO else source, runtime)
    folder.name = str(source)
    found, vae = (folder.config(f"{part}/config.json").get("_class_name") for part in ("transformer", "vae"))
    for family in FAMILIES.values():
        if (family.anatomy.transformer_class, family.anatomy.vae_class) == (found, vae):
            try:
                return family(folder, runtime.dtype if precision == "auto" else getattr(torch, precision))
            except KeyError as key:
                raise KineMaskError(f"A config of {source} lacks the key {key}.") from None
    raise KineMaskError(f"{source} holds a {found}, which is not supported. The families are {', '.join(FAMILIES)}.")
