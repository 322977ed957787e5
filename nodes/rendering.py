"""The nodes that make a video."""

from typing import TYPE_CHECKING, Any

import torch

from ..kinemask import catalog, limits
from ..kinemask.push import Push
from . import host, wires
from .wires import Drawing

if TYPE_CHECKING:
    from ..kinemask.sampling import Settings
    from ..kinemask.video import Video


def _whole(default: int, most: int, tooltip: str, step: int = 1) -> tuple[str, dict[str, Any]]:
    return "INT", {"default": default, "min": 0, "max": most, "step": step, "tooltip": tooltip}


def _size_inputs(otherwise: str) -> dict[str, Any]:
    return {side: _whole(0, limits.VIDEO_SIDE, f"0 {otherwise}.", step=2) for side in ("width", "height")}


class _Renderer:
    CATEGORY = wires.CATEGORY
    FUNCTION = "run"
    RETURN_TYPES = ("IMAGE", "VIDEO")
    RETURN_NAMES = ("frames", "video")

    @staticmethod
    def pack(video: "Video", runtime: host.HostRuntime) -> dict[str, Any]:
        result = torch.from_numpy(video.as_float()), host.video(video.mp4())
        return {"ui": {"kinemask_notes": runtime.notes}, "result": result}


class Sampler(_Renderer):
    TITLE = "Sampler"
    DESCRIPTION = "The paper's method: a video model decides what follows the push."

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        seed = {"default": 0, "min": 0, "max": 2**64 - 1, "control_after_generate": True}
        guidance = "How hard to follow the prompt. 0 follows the backbone; 1 turns it off and halves the work."
        weight = {"default": catalog.CONTROL_WEIGHT, "min": 0.0, "max": 10.0, "step": 0.05}
        return {
            "required": {
                "backbone": (wires.BACKBONE, {"tooltip": "The video model, from KineMask Load Backbone."}),
                "velocity": (wires.VELOCITY, {"lazy": True, "tooltip": "The push, from KineMask Velocity Mask."}),
                "seed": ("INT", seed | {"tooltip": "The same seed gives the same video."}),
                "steps": _whole(0, limits.STEPS, "Denoising steps. 0 follows the backbone."),
                "guidance": ("FLOAT", {"default": 0.0, "min": 0.0, "max": 100.0, "step": 0.5, "tooltip": guidance}),
                "control_weight": ("FLOAT", weight | {"tooltip": "How hard the ControlNet steers."}),
                **_size_inputs("follows the backbone"),
                "frames": _whole(0, limits.FRAMES, "0 follows the backbone."),
                "negative_prompt": ("STRING", {"default": "", "tooltip": "What to steer away from."}),
            },
            "optional": {
                "prompt": ("STRING", {"lazy": True, "forceInput": True, "tooltip": "What happens after the push."}),
                "controlnet": (wires.CONTROLNET, {"tooltip": "Without one, the arrows do not steer."}),
            },
        }

    def check_lazy_status(self, velocity: Push | None, prompt: str | None = "", **inputs: Any) -> list[str]:
        """Refuses bad settings before the graph pays for a prompt, and a bad prompt before it loads SAM2."""
        from ..kinemask.sampling import check_prompt

        self.settings(**inputs)
        if prompt is None:
            return ["prompt"]
        check_prompt(prompt, inputs["backbone"])
        return ["velocity"]

    @staticmethod
    def settings(width: int, height: int, frames: int, steps: int, guidance: float, **inputs: Any) -> "Settings":
        from ..kinemask.sampling import settings_for

        size = wires.to_size(width, height)
        return settings_for(size=size, frames=frames or None, steps=steps or None, guidance=guidance or None, **inputs)

    def run(self, velocity: Push, prompt: str = "", **inputs: Any) -> dict[str, Any]:
        from ..kinemask.sampling import generate

        runtime, settings = host.HostRuntime(), self.settings(**inputs)
        video = generate(velocity, prompt, inputs["backbone"], inputs.get("controlnet"), settings, runtime)
        return self.pack(video, runtime)


class Draft(_Renderer):
    TITLE = "Draft"
    DESCRIPTION = "A rigid-body simulation of cut-outs. It needs no GPU, key or checkpoint."

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {
            "required": {
                "arrows": wires.ARROWS_INPUT,
                "sam2": wires.SAM2_INPUT,
                **_size_inputs("keeps the picture's size, up to a megapixel"),
                "frames": _whole(catalog.DRAFT_FRAMES, limits.FRAMES, "How many frames, at 16 a second."),
            },
            "optional": {"masks": ("MASK", {"tooltip": "One mask an arrow. Without any, SAM2 selects."})},
        }

    def run(
        self, arrows: Drawing, sam2: Any, width: int, height: int, frames: int, masks: torch.Tensor | None = None
    ) -> dict[str, Any]:
        from ..kinemask.draft import draft
        from ..kinemask.video import draft_size

        runtime, picture = host.HostRuntime(), arrows.picture
        size = draft_size(picture.size, wires.to_size(width, height), frames)
        given = None if masks is None else wires.to_masks(masks)
        if given is not None and not given.any():
            runtime.note("The mask is empty, so SAM2 selects instead.")
            given = None
        push = Push.of(picture, arrows.arrows, sam2.select(picture, arrows.arrows, runtime) if given is None else given)
        return self.pack(draft(push, sam2, size, frames, runtime), runtime)
