"""Lists the models in the host's folders, and finds one by the name in a workflow."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from ..kinemask.base import defaults
from ..kinemask.errors import KineMaskError
from . import host, wires

if TYPE_CHECKING:
    from ..kinemask.selection import Segmenter


@dataclass(frozen=True)
class ModelMenu:
    folder: str  # under the host's models folder
    built_in: Sequence[str]  # names that need no file
    marker: str | None = None  # the file that marks a model that is a whole folder
    advice: str = ""

    def names(self) -> list[str]:
        found = set()
        for root in host.model_folders(self.folder):
            for folder, _, files in os.walk(root, followlinks=True):
                place = Path(folder).relative_to(root)
                if self.marker is None:
                    found |= {
                        (place / file).as_posix() for file in files if file.lower().endswith(defaults.WEIGHT_SUFFIXES)
                    }
                elif self.marker in files and place.parts:
                    found.add(place.as_posix())
        return list(dict.fromkeys([*self.built_in, *sorted(found)]))

    def find(self, name: str) -> Path | str:
        """A local copy comes before a built-in name, so nothing is downloaded twice."""
        for root in host.model_folders(self.folder):
            if (path := root / wires.relative(name)).exists():
                return path
        if name in self.built_in:
            return name
        raise KineMaskError(f"There is no {name} in models/{self.folder}. {self.advice}".strip())

    def stamp(self, name: str) -> str:
        found = self.find(name)
        return wires.stamp(found) if isinstance(found, Path) else found


NO_CONTROLNET = "none"
SAM2 = ModelMenu("sam2", defaults.SAM2_MODELS)
BACKBONES = ModelMenu("diffusers", (*defaults.BACKBONES, defaults.NANO), marker="model_index.json")
BACKBONE_FILES = {
    "diffusion_model": ModelMenu("diffusion_models", ()),
    "vae": ModelMenu("vae", ()),
    "text_encoder": ModelMenu("text_encoders", ()),
}
CONTROLNETS = ModelMenu(
    "controlnet",
    (NO_CONTROLNET, defaults.NANO),
    advice="Put it there. The goal_force and force_prompting templates link to their public files. No KineMask "
    "checkpoint is public: make one with `kinemask train`, or open draft or wan_14b, which need none.",
)

# Lets the editor and a run share one SAM2 and its embeddings. The references are weak, so unloading frees it.
_segmenters: "WeakValueDictionary[tuple[str, str], Segmenter]" = WeakValueDictionary()
_lock = threading.Lock()


def segmenter(name: str) -> "Segmenter":
    from ..kinemask.selection import Segmenter

    source = SAM2.find(name)
    with _lock:
        return _segmenters.setdefault((str(source), SAM2.stamp(name)), Segmenter(source))
