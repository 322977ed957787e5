"""The nodes that say what is pushed, how, and what should follow."""

from typing import Any

import numpy as np
import torch

from ..kinemask import catalog, sweeps, velocity
from ..kinemask.arrows import dump_arrows, parse_arrows
from ..kinemask.picture import as_seen, shrunk_size
from ..kinemask.push import Push
from . import host, wires
from .wires import Drawing


class Arrows(wires.Node):
    TITLE = "Arrows"
    DESCRIPTION = "Drag from an object the way it should go. A longer arrow is a harder push."
    RETURN_TYPES = (wires.ARROWS,)
    RETURN_NAMES = ("arrows",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        arrows = {"default": dump_arrows([]), "widgetType": "KINEMASK_EDITOR", "tooltip": "The arrows, saved as JSON."}
        return {"required": {"image": ("IMAGE", {"tooltip": "The video's first frame."}), "arrows": ("STRING", arrows)}}

    def run(self, image: torch.Tensor, arrows: str) -> dict[str, Any]:
        drawn, picture = parse_arrows(arrows), wires.to_picture(image)
        # For an editor that has no file upstream to read. It is what SAM2 sees, so their masks are the same.
        seen = host.show(as_seen(picture)) | {"size": picture.size}
        return {"ui": {"kinemask_picture": [seen]}, "result": (Drawing(picture, drawn),)}


class Select(wires.Node):
    TITLE = "Select"
    DESCRIPTION = "The whole object under each arrow's tail, one mask an arrow."
    RETURN_TYPES = ("MASK",)
    RETURN_NAMES = ("masks",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"arrows": wires.ARROWS_INPUT, "sam2": wires.SAM2_INPUT}}

    def run(self, arrows: Drawing, sam2: Any) -> tuple[torch.Tensor]:
        return (torch.from_numpy(sam2.select(arrows.picture, arrows.arrows, host.HostRuntime())).float(),)


class Sweep(wires.Node):
    TITLE = "Sweep"
    DESCRIPTION = "Runs what follows it once for each speed and direction."
    RETURN_TYPES = (wires.ARROWS,)
    RETURN_NAMES = ("arrows",)
    OUTPUT_IS_LIST = (True,)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        speeds = "Speeds in percent, as the editor shows them. Empty keeps the speed as drawn."
        turns = "Clockwise turns in degrees, such as -20, 0, 20. Empty keeps the direction as drawn."
        return {
            "required": {
                "arrows": wires.ARROWS_INPUT,
                "speeds": ("STRING", {"default": "30, 60, 100", "tooltip": speeds}),
                "turns": ("STRING", {"default": "", "tooltip": turns}),
            }
        }

    def run(self, arrows: Drawing, speeds: str, turns: str) -> tuple[list[Drawing]]:
        numbers = sweeps.parse_numbers(speeds, "speeds"), sweeps.parse_numbers(turns, "turns")
        varied = sweeps.sweep(arrows.arrows, arrows.picture.size, *numbers)
        return ([Drawing(arrows.picture, each) for each in varied],)


class VelocityMask(wires.Node):
    TITLE = "Velocity Mask"
    DESCRIPTION = "The paper's control signal: each pushed object's mask, filled with its velocity."
    RETURN_TYPES = (wires.VELOCITY, "IMAGE", "IMAGE", "INT", "INT")
    RETURN_NAMES = ("velocity", "preview", "start_image", "width", "height")

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        masks = (
            "MASK",
            {"tooltip": "One mask an arrow, at the picture's size, from KineMask Select or anywhere else."},
        )
        size = wires.size_inputs("keeps the picture's shape, up to 1024 pixels. For Apply ControlNet, set the video's")
        return {"required": {"arrows": wires.ARROWS_INPUT, "masks": masks}, "optional": size}

    def run(self, arrows: Drawing, masks: torch.Tensor, width: int = 0, height: int = 0) -> dict[str, Any]:
        # The wire holds the push, not the control video: the Sampler alone knows the size and the frame count.
        push = Push.of(arrows.picture, arrows.arrows, wires.to_masks(masks))
        size = wires.to_size(width, height)
        fit = push.fit_for(size or shrunk_size(push.picture.size, 1024))
        preview = velocity.preview(velocity.encode(np.stack([fit.mask(mask) for mask in push.masks]), push.velocities))
        result = push, wires.to_image(preview), wires.to_image(fit.image(push.picture)), *fit.target
        return {"ui": {"images": [host.show(preview)]}, "result": result}


class EventPrompt(wires.Node):
    TITLE = "Event Prompt"
    DESCRIPTION = "What happens after the push: typed by you, or predicted by a vision model."
    RETURN_TYPES = ("STRING",)
    RETURN_NAMES = ("prompt",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        text = "Used as it is. Leave it empty to send the picture and the arrows to the vision model."
        model = "Any vision model on OpenAI, or on the server that OPENAI_BASE_URL names."
        seed = {"default": 0, "min": 0, "max": 2**53 - 1, "control_after_generate": False}
        return {
            "required": {
                "arrows": wires.ARROWS_INPUT,
                "text": ("STRING", {"default": "", "multiline": True, "placeholder": text, "tooltip": text}),
                "model": ("STRING", {"default": catalog.EVENT_MODEL, "tooltip": model}),
                "seed": ("INT", seed | {"tooltip": "Change it to ask again."}),
            }
        }

    def run(self, arrows: Drawing, text: str, model: str, seed: int) -> dict[str, Any]:
        if text.strip():
            return {"result": (text.strip(),)}
        from ..kinemask.events import predict_event

        event = predict_event(arrows.picture, arrows.arrows, model, host.HostRuntime())
        return {"ui": {"kinemask_event": [event]}, "result": (event,)}
