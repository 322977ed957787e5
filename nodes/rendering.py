"""The node that runs a video model, and the outputs of any node that makes a video."""

from typing import TYPE_CHECKING, Any

import torch

from ..kinemask import catalog, limits
from ..kinemask.errors import KineMaskError
from ..kinemask.push import Push
from . import host, wires

if TYPE_CHECKING:
    from ..kinemask.sampling import Settings
    from ..kinemask.steering import Steering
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
        weight = {"default": -1.0, "min": -1.0, "max": 10.0, "step": 0.05}
        velocity = "The push, from KineMask Velocity Mask or Dense Velocity."
        quality = "fast does a quarter of the work or less. It has not yet been compared on real weights."
        guide = "From KineMask Draft. The video follows its motion, with no ControlNet needed."
        return {
            "required": {
                "backbone": (wires.BACKBONE, {"tooltip": "The video model, from KineMask Load Backbone."}),
                "seed": ("INT", seed | {"tooltip": "The same seed gives the same video."}),
                "steps": wires.whole(0, limits.STEPS, "Denoising steps. 0 follows the backbone."),
                "guidance": ("FLOAT", {"default": 0.0, "min": 0.0, "max": 100.0, "step": 0.5, "tooltip": guidance}),
                "control_weight": (
                    "FLOAT",
                    weight | {"tooltip": "How hard the ControlNet steers. Below 0 follows its file."},
                ),
                **wires.size_inputs("follows the ControlNet's training, or the backbone"),
                "frames": wires.whole(0, limits.FRAMES, "0 follows the ControlNet's training, or the backbone."),
                "negative_prompt": (
                    "STRING",
                    {"default": "", "tooltip": "What to steer away from. Empty follows the backbone."},
                ),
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
        """Asks for the cheapest input first, so that a refusal comes before SAM2 loads or a prompt is paid for."""
        from ..kinemask.sampling import check_prompt
        from ..kinemask.steering import check_steering

        pushes: dict[str, Any] = {name: inputs.pop(name) for name in ("velocity", "guide") if name in inputs}
        if not pushes:
            raise KineMaskError("The Sampler has no push. Connect its velocity input, its guide input, or both.")
        self.settings(**inputs)
        wanted = ["prompt"] if prompt is None and inputs["backbone"].spec.prompt_tokens else []
        if not wanted:
            check_prompt(prompt or "", inputs["backbone"])
        elif host.place().has_typed("prompt"):
            return wanted
        if missing := [name for name, push in pushes.items() if push is None]:
            return missing
        if wanted:
            steering = self.steering(**pushes)
            settings = self.settings(picture_size=steering.push.picture.size, **inputs)
            check_steering(steering, inputs.get("controlnet"), settings)
        return wanted

    @staticmethod
    def settings(width: int, height: int, frames: int, steps: int, guidance: float, **inputs: Any) -> "Settings":
        from ..kinemask.sampling import settings_for

        inputs |= {
            name: wires.unless_negative(inputs.get(name, -1)) for name in ("control_weight", *wires.LEVEL_INPUTS)
        }
        size = wires.to_size(width, height)
        return settings_for(size=size, frames=frames or None, steps=steps or None, guidance=guidance or None, **inputs)

    @staticmethod
    def steering(velocity: Any = None, guide: Any = None) -> "Steering":
        from ..kinemask.steering import Steering

        dense = None if isinstance(velocity, Push) else velocity
        return Steering(None if dense else velocity, guide and guide.stage.simulation, dense)

    def run(self, velocity: Any = None, guide: Any = None, prompt: str | None = "", **inputs: Any) -> dict[str, Any]:
        from ..kinemask.steering import generate_steered

        steering, models = self.steering(velocity, guide), (inputs["backbone"], inputs.get("controlnet"))
        runtime, settings = host.HostRuntime(), self.settings(picture_size=steering.push.picture.size, **inputs)
        return video_outputs(generate_steered(steering, prompt or "", *models, settings, runtime), runtime)


def video_outputs(video: "Video", runtime: host.HostRuntime) -> dict[str, Any]:
    result = torch.from_numpy(video.as_float(runtime.check)), host.video(video.mp4(check=runtime.check))
    return {"ui": {"kinemask_notes": runtime.notes}, "result": result}
