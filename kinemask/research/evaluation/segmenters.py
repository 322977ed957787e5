"""Finds a clip's bodies again in a generated video."""

from typing import Any, Protocol

import numpy as np
import torch

from ...base import defaults, hub
from ...base.types import Bytes
from ...runtime import Runtime, Weights
from ...runtime.state_dicts import read_tensors
from ..dataset.clips import Truth
from ..dataset.textures import texture


class Labeller(Protocol):
    name: str

    def __call__(self, video: Bytes, truth: Truth) -> Bytes:
        """(T, H, W) labels. Of the truth, only frame 0 and the colours may be used."""


class ByColour:
    """For a plain world, in which each body has one colour and the floor another."""

    name = "nearest known colour"

    def __call__(self, video: Bytes, truth: Truth) -> Bytes:
        palette = np.vstack([texture("plain", 0)[0], truth.colours * 255]).astype(np.float32)
        nearest = [((palette**2).sum(axis=1) - frame @ (2 * palette.T)).argmin(axis=2) for frame in video]
        return np.array(nearest, np.uint8)


class BySam2:
    """As in the paper: SAM2 tracks the true masks of frame 0 through the video."""

    name = f"{defaults.SAM2_MODELS[0]}, video tracking"

    def __init__(self, runtime: Runtime) -> None:
        from transformers import Sam2VideoModel, Sam2VideoProcessor

        def check(folder: Any) -> None:
            read_tensors(folder / "model.safetensors")
            Sam2VideoProcessor.from_pretrained(folder)

        folder = hub.snapshot(defaults.SAM2_MODELS[0], ["*.json", "*.safetensors"], check, runtime)
        self._processor: Any = Sam2VideoProcessor.from_pretrained(folder)
        self._model: Weights[Any] = Weights(lambda _: Sam2VideoModel.from_pretrained(folder))
        self._runtime = runtime

    @torch.no_grad()
    def __call__(self, video: Bytes, truth: Truth) -> Bytes:
        model, bodies = self._model.on_device(self._runtime), np.arange(len(truth.colours))
        session = self._processor.init_video_session(video=video, inference_device=self._runtime.device)
        self._processor.add_inputs_to_inference_session(
            session, 0, bodies.tolist(), input_masks=list(truth.masks(0, bodies))
        )
        labels = np.zeros(video.shape[:3], np.uint8)
        for output in model.propagate_in_video_iterator(session, start_frame_idx=0):
            logits = torch.nn.functional.interpolate(output.pred_masks, video.shape[1:3], mode="bilinear")[:, 0]
            labels[output.frame_idx] = torch.cat([torch.zeros_like(logits[:1]), logits]).argmax(dim=0).cpu().numpy()
            self._runtime.check()
        return labels
