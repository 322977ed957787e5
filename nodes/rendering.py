"""The node that runs a video model, and the outputs of any node that makes a video."""

from typing import TYPE_CHECKING, Any, Literal

import torch

from ..kinemask.base import defaults, limits
from ..kinemask.errors import KineMaskError
from . import host, wires

if TYPE_CHECKING:
    from ..kinemask.backbones import Backbone
    from ..kinemask.base.video import Video
    from ..kinemask.controlnet import Checkpoint
    from ..kinemask.steering import Generation, Steering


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
        quality = "fast calls the models at fewer steps. It has not yet been compared on real weights."
        guide = "From KineMask Draft. The video follows its motion, with no ControlNet needed."
        return {
            "required": {
                "backbone": (wires.BACKBONE, {"tooltip": "The video model, from KineMask Load Backbone."}),
                "seed": ("INT", seed | {"tooltip": "The same seed gives the same video."}),
                "steps": wires.int_input(0, limits.STEPS, "Denoising steps. 0 follows the backbone."),
                "guidance": ("FLOAT", {"default": 0.0, "min": 0.0, "max": 100.0, "step": 0.5, "tooltip": guidance}),
                "control_weight": (
                    "FLOAT",
                    weight | {"tooltip": "How hard the ControlNet steers. Below 0 follows its file."},
                ),
                **wires.size_inputs("follows the ControlNet's training, or the backbone"),
                "frames": wires.int_input(0, limits.FRAMES, "0 follows the ControlNet's training, or the backbone."),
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
                "quality": (list(defaults.QUALITIES), {"tooltip": quality}),
                **wires.LEVEL_INPUTS,
            },
        }

    def check_lazy_status(
        self,
        backbone: "Backbone",
        seed: int,
        steps: int,
        guidance: float,
        control_weight: float,
        width: int,
        height: int,
        frames: int,
        negative_prompt: str,
        velocity: wires.Velocity | Literal[False] | None = False,
        prompt: str | None = "",
        controlnet: "Checkpoint | None" = None,
        guide: wires.Drafted | Literal[False] | None = False,
        quality: str = "reference",
        start_level: float = -1,
        release_level: float = -1,
    ) -> list[str]:
        """Asks for the cheapest input first, so that a refusal comes before SAM2 loads or a prompt is paid for.

        The host passes None for an input that is connected but not yet computed. False means that it is not connected.
        """
        if velocity is False and guide is False:
            raise KineMaskError("The Sampler has no push. Connect its velocity input, its guide input, or both.")
        shape, levels = (width, height, frames), (start_level, release_level)
        generation = _generation(
            backbone, controlnet, seed, steps, guidance, control_weight, shape, negative_prompt, quality, levels
        )
        wanted = ["prompt"] if prompt is None and generation.reads_prompt else []
        if not wanted:
            generation.check_prompt(prompt or "")
        elif host.graph_node().has_typed("prompt"):
            return wanted
        if missing := [name for name, value in (("velocity", velocity), ("guide", guide)) if value is None]:
            return missing
        if wanted:
            generation.settings(_steering(velocity or None, guide or None))
        return wanted

    def run(
        self,
        backbone: "Backbone",
        seed: int,
        steps: int,
        guidance: float,
        control_weight: float,
        width: int,
        height: int,
        frames: int,
        negative_prompt: str,
        velocity: wires.Velocity | None = None,
        prompt: str | None = "",
        controlnet: "Checkpoint | None" = None,
        guide: wires.Drafted | None = None,
        quality: str = "reference",
        start_level: float = -1,
        release_level: float = -1,
    ) -> dict[str, Any]:
        shape, levels = (width, height, frames), (start_level, release_level)
        generation = _generation(
            backbone, controlnet, seed, steps, guidance, control_weight, shape, negative_prompt, quality, levels
        )
        runtime, steering = host.HostRuntime(), _steering(velocity, guide)
        return video_outputs(generation.run(steering, prompt or "", generation.settings(steering), runtime), runtime)


def _generation(
    backbone: "Backbone",
    controlnet: "Checkpoint | None",
    seed: int,
    steps: int,
    guidance: float,
    control_weight: float,
    shape: tuple[int, int, int],
    negative_prompt: str,
    quality: str,
    levels: tuple[float, float],
) -> "Generation":
    """A widget cannot be left empty, so 0 or a negative number stands for "follow the models"."""
    from ..kinemask.steering import Generation

    options = {
        "size": wires.to_size(*shape[:2]),
        "frames": shape[2] or None,
        "steps": steps or None,
        "guidance": guidance or None,
        "seed": seed,
        "control_weight": wires.unless_negative(control_weight),
        "negative_prompt": negative_prompt,
        "quality": quality,
        "start_level": wires.unless_negative(levels[0]),
        "release_level": wires.unless_negative(levels[1]),
    }
    return Generation(backbone, controlnet, options)


def _steering(velocity: wires.Velocity | None, guide: wires.Drafted | None) -> "Steering":
    from ..kinemask.steering import Steering

    push, dense = (velocity.push, velocity.dense) if velocity else (None, None)
    return Steering(push, guide.stage.simulation if guide else None, dense)


def video_outputs(video: "Video", runtime: host.HostRuntime) -> dict[str, Any]:
    result = torch.from_numpy(video.as_float(runtime.check)), host.video(video.mp4(check=runtime.check))
    return {"ui": {"kinemask_notes": runtime.notes}, "result": result}
