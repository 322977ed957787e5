"""The node that runs a video model, and the outputs of any node that makes a video."""

from typing import TYPE_CHECKING, Any

import torch

from ..kinemask import catalog, limits
from ..kinemask.errors import KineMaskError
from ..kinemask.push import Push
from . import host, wires

if TYPE_CHECKING:
    from ..kinemask.sampling import Settings
    from ..kinemask.video import Video


class Sampler(wires.Node):
    TITLE = "Sampler"
    DESCRIPTION = "A video model makes what follows the push, steered by a ControlNet, by a draft, or by both."
    RETURN_TYPES = ("IMAGE", "VIDEO")
    RETURN_NAMES = ("frames", "video")

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        seed = {"default": 0, "min": 0, "max": 2**64 - 1, "control_after_generate": True}
        guidance = "How hard to follow the prompt. 0 follows the backbone; 1 turns it off and halves the work."
        weight = {"default": catalog.CONTROL_WEIGHT, "min": 0.0, "max": 10.0, "step": 0.05}
        velocity = "The push, from KineMask Velocity Mask or Dense Velocity."
        quality = "fast does a quarter of the work or less. It has not yet been compared on real weights."
        guide = "From KineMask Draft. The video follows its motion, with no ControlNet needed."
        return {
            "required": {
                "backbone": (wires.BACKBONE, {"tooltip": "The video model, from KineMask Load Backbone."}),
                "seed": ("INT", seed | {"tooltip": "The same seed gives the same video."}),
                "steps": wires.whole(0, limits.STEPS, "Denoising steps. 0 follows the backbone."),
                "guidance": ("FLOAT", {"default": 0.0, "min": 0.0, "max": 100.0, "step": 0.5, "tooltip": guidance}),
                "control_weight": ("FLOAT", weight | {"tooltip": "How hard the ControlNet steers."}),
                **wires.size_inputs("follows the ControlNet's training, or the backbone"),
                "frames": wires.whole(0, limits.FRAMES, "0 follows the ControlNet's training, or the backbone."),
                "negative_prompt": ("STRING", {"default": "", "tooltip": "What to steer away from."}),
            },
            "optional": {
                "velocity": (wires.VELOCITY, {"lazy": True, "tooltip": velocity}),
                "prompt": ("STRING", {"lazy": True, "forceInput": True, "tooltip": "What happens after the push."}),
                "controlnet": (wires.CONTROLNET, {"tooltip": "Without one or a guide, the arrows do not steer."}),
                "guide": (wires.DRAFT, {"lazy": True, "tooltip": guide}),
                "quality": (list(catalog.QUALITIES), {"tooltip": quality}),
                **wires.LEVEL_INPUTS,
            },
        }

    def check_lazy_status(self, prompt: str | None = "", **inputs: Any) -> list[str]:
        """Refuses bad settings before the graph pays for a prompt, and a bad prompt before it loads SAM2."""
        from ..kinemask.sampling import check_prompt

        pushes = {name: inputs.pop(name) for name in ("velocity", "guide") if name in inputs}
        if not pushes:
            raise KineMaskError("The Sampler has no push. Connect its velocity input, its guide input, or both.")
        self.settings(**inputs)
        if prompt is None:
            return ["prompt"]
        check_prompt(prompt, inputs["backbone"])
        return list(pushes)

    @staticmethod
    def settings(width: int, height: int, frames: int, steps: int, guidance: float, **inputs: Any) -> "Settings":
        from ..kinemask.sampling import settings_for

        size, levels = wires.to_size(width, height), {name: inputs.pop(name, -1) for name in wires.LEVEL_INPUTS}
        inputs |= dict(zip(levels, wires.to_levels(**levels), strict=True))
        return settings_for(size=size, frames=frames or None, steps=steps or None, guidance=guidance or None, **inputs)

    def run(self, velocity: Any = None, guide: Any = None, prompt: str = "", **inputs: Any) -> dict[str, Any]:
        from ..kinemask.steering import Steering, generate_steered

        dense = None if isinstance(velocity, Push) else velocity
        steering = Steering(None if dense else velocity, guide and guide.stage.simulation, dense)
        runtime, settings = host.HostRuntime(), self.settings(picture_size=steering.push.picture.size, **inputs)
        video = generate_steered(steering, prompt, inputs["backbone"], inputs.get("controlnet"), settings, runtime)
        return video_outputs(video, runtime)


def video_outputs(video: "Video", runtime: host.HostRuntime) -> dict[str, Any]:
    result = torch.from_numpy(video.as_float()), host.video(video.mp4())
    return {"ui": {"kinemask_notes": runtime.notes}, "result": result}
