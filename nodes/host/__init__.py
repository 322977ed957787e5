"""All that the pack asks of ComfyUI. Nothing outside this folder imports it."""

import io
import logging
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from ...kinemask import examples
from ...kinemask.base.files import replacing
from ...kinemask.base.progress import Preview
from ...kinemask.errors import KineMaskError, first_line
from ...kinemask.picture import digest
from ...kinemask.runtime import Runtime, Weights
from ...kinemask.runtime.memory import bytes_of
from .. import wires
from ..graph import GraphNode


def present() -> bool:
    return "folder_paths" in sys.modules


def add_model_folder(kind: str) -> None:
    import folder_paths

    folder_paths.add_model_folder_path(kind, str(Path(folder_paths.models_dir) / kind))


def model_folders(kind: str) -> list[Path]:
    """Those of extra_model_paths.yaml included."""
    if not present():
        return []
    import folder_paths

    return [Path(folder) for folder in folder_paths.get_folder_paths(kind)]


def add_examples() -> None:
    """Gives the bundled workflows their pictures."""
    import folder_paths

    for picture in (examples.PICTURE, examples.NANO_PICTURE):
        target = Path(folder_paths.get_input_directory()) / picture.name
        try:
            if not target.exists():
                with replacing(target) as scratch:
                    shutil.copyfile(picture, scratch)
        except KineMaskError as error:
            logging.warning("KineMask's workflows will lack an example picture. %s", error)


def web_server() -> tuple[Any, Any]:
    """The aiohttp application, and the route table that the host also serves under /api."""
    from server import PromptServer

    return PromptServer.instance.app, PromptServer.instance.routes


def graph_node(node: str | None = None) -> GraphNode:
    """This node, or else the one that is running, in the graph of the job that is running."""
    from comfy_execution.utils import get_executing_context

    context = get_executing_context()
    if (node := node or (context and context.node_id)) is None:
        return GraphNode({}, "")
    from server import PromptServer

    running, _ = PromptServer.instance.prompt_queue.get_current_queue_volatile()
    return GraphNode(running[0][2] if running else {}, node)


def picture_path(name: str) -> Path:
    """The file that Load Image means by this name, if it is in the input, output or temp folder."""
    import folder_paths

    relative, folder = folder_paths.annotated_filepath(name)
    return wires.inside(Path(folder or folder_paths.get_input_directory()), relative)


def load_picture(name: str) -> Image.Image:
    """Through the host's own Load Image, whose decoder differs between versions, so the editor sees what a run sees."""
    try:
        image = sys.modules["nodes"].LoadImage().load_image(name)[0]
    except Exception as error:
        raise KineMaskError(f"Load Image cannot read {name}: {first_line(error)}") from None
    return wires.to_picture(image)


def show(picture: Image.Image) -> dict[str, str]:
    """Saves a temporary picture, once however often it is shown, and returns the frontend's reference to it."""
    import folder_paths

    path = Path(folder_paths.get_temp_directory()) / f"kinemask_{digest(picture)}.png"
    if not path.exists():
        with replacing(path) as scratch:
            picture.save(scratch, "PNG", compress_level=1)
    return {"filename": path.name, "subfolder": "", "type": "temp"}


def video(mp4: bytes) -> Any:
    """A core VIDEO. It is already encoded, so Save Video only copies it."""
    from comfy_api.input_impl import VideoFromFile

    return VideoFromFile(io.BytesIO(mp4))


class HostRuntime(Runtime):
    """The host's device, memory management, progress bar and cancel button, for one run of one node."""

    def __init__(self) -> None:
        from comfy import model_management, utils

        super().__init__(model_management.get_torch_device())
        self.notes: list[str] = []
        self._memory = model_management
        self._bar = utils.ProgressBar(1)

    def capacity(self) -> int | None:
        if self.device.type == "cpu":
            return None
        loaded = filter(None, self._memory.loaded_models())
        # Loaded models can be offloaded to make room, except under --highvram, which offloads them to the GPU.
        held = sum(model.loaded_size() for model in loaded if model.load_device == self.device != model.offload_device)
        free = self._free_bytes() if self.device.type == "mps" else self._memory.get_free_memory(self.device)
        return int(free + held - self._memory.extra_reserved_memory())

    def bring(self, *models: Weights[Any], work_bytes: int = 0) -> None:
        for model in models:
            # The host holds only a weak reference, so keeping the patcher here frees it with the loader's output.
            model.handle = model.handle or _patcher(model.module(self), self.device)
        self._memory.load_models_gpu([model.handle for model in models], work_bytes, force_full_load=True)

    def make_room(self, size_bytes: int) -> None:
        if self.device.type != "cpu":
            self._memory.free_memory(size_bytes, self.device)

    def report(self, task: str, done: int, total: int, preview: Preview | None = None) -> None:
        self.check()
        self._bar.update_absolute(done, total, ("JPEG", preview(), 512) if preview else None)

    def check(self) -> None:
        self._memory.throw_exception_if_processing_interrupted()

    def note(self, text: str) -> None:
        from server import PromptServer

        if text in self.notes:  # the text encoder and the transformer may both stream
            return
        super().note(text)
        self.notes.append(text)
        PromptServer.instance.send_sync("kinemask.note", {"text": text}, PromptServer.instance.client_id)


def _patcher(module: torch.nn.Module, device: torch.device) -> Any:
    from comfy import model_patcher

    class Whole(model_patcher.ModelPatcher):
        """Always loads fully. --novram asks for a partial load, and plain torch layers cannot run that way."""

        def partially_load(self, device_to: torch.device, _extra_memory: float = 0, **options: Any) -> Any:
            return super().partially_load(device_to, 1e32, **options)

        def partially_unload(self, *_: Any, **__: Any) -> int:
            return 0

    # The host sets `device` on a model, and that is read-only on diffusers' and transformers' classes.
    wrapped = torch.nn.ModuleDict({"model": module})
    # Ours offload to RAM even under --highvram. We give the size, since the host counts float8 as 16 bits.
    return Whole(wrapped, device, torch.device("cpu"), size=bytes_of(module))
