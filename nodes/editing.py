"""The nodes that say what is pushed, how, and what should follow."""

import json
from functools import partial
from typing import Any

import numpy as np
import torch

from ..kinemask.arrows import dump_arrows, parse_arrows
from ..kinemask.base import defaults
from ..kinemask.guidance import sweeps, velocity
from ..kinemask.picture import as_seen, shrunk_size
from ..kinemask.push import Push
from . import host, predictions, wires
from .predictions import Predictions
from .wires import Drawing


class Arrows(wires.Node):
    TITLE = "Arrows"
    DESCRIPTION = "Drag from an object the way it should go. A longer arrow is a harder push."
    RETURN_TYPES = (wires.ARROWS,)
    RETURN_NAMES = ("arrows",)
    HAS_INTERMEDIATE_OUTPUT = True  # the host then sends the picture from its cache too

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        arrows = {"default": dump_arrows([]), "widgetType": "KINEMASK_EDITOR", "tooltip": "The arrows, saved as JSON."}
        return {"required": {"image": ("IMAGE", {"tooltip": "The video's first frame."}), "arrows": ("STRING", arrows)}}

    @classmethod
    def IS_CHANGED(cls, arrows: str | None = None, **_: Any) -> float:
        """Without arrows, NaN forces a run: the job will fail, and a failed job sends the editor nothing cached."""
        return 0 if arrows is None or '"tail"' in arrows else float("nan")

    def run(self, image: torch.Tensor, arrows: str) -> dict[str, Any]:
        drawn, picture = parse_arrows(arrows), wires.to_picture(image)
        # An editor with no file upstream shows this picture. It is what SAM2 sees, so its masks equal the run's.
        # It is sent as text, since the host would list a picture among the job's assets.
        seen = json.dumps({"filename": host.show(as_seen(picture))["filename"], "size": picture.size})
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
    RETURN_TYPES = (wires.ARROWS, "STRING")
    RETURN_NAMES = ("arrows", "filename_prefix")
    OUTPUT_IS_LIST = (True, True)
    PREFIX = "video/kinemask_sweep"

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        speeds = "Speeds in percent, as the editor shows them. Only a draft goes above 100. Empty keeps the speed."
        turns = "Clockwise turns in degrees, such as -20, 0, 20. Empty keeps the direction as drawn."
        prefix = "The start of each video's name. The output for Save Video adds the speed and the turn."
        return {
            "required": {
                "arrows": wires.ARROWS_INPUT,
                "speeds": ("STRING", {"default": "30, 60, 100", "tooltip": speeds}),
                "turns": ("STRING", {"default": "", "tooltip": turns}),
            },
            "optional": {"prefix": ("STRING", {"default": cls.PREFIX, "tooltip": prefix})},
        }

    def run(self, arrows: Drawing, speeds: str, turns: str, prefix: str = PREFIX) -> tuple[list[Drawing], list[str]]:
        numbers = sweeps.parse_sweep(speeds, "speeds"), sweeps.parse_sweep(turns, "turns")
        varied = sweeps.sweep(arrows.arrows, arrows.picture.size, *numbers)
        return [Drawing(arrows.picture, each) for each in varied], [
            prefix + name for name in sweeps.variations(*numbers)
        ]


class VelocityMask(wires.Node):
    TITLE = "Velocity Mask"
    DESCRIPTION = "The paper's control signal: each pushed object's mask, filled with its velocity."
    RETURN_TYPES = (wires.VELOCITY, "IMAGE", "IMAGE", "INT", "INT")
    RETURN_NAMES = ("velocity", "preview", "start_image", "width", "height")
    HAS_INTERMEDIATE_OUTPUT = True

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        masks = (
            "MASK",
            {"tooltip": "One mask an arrow, at the picture's size, from KineMask Select or anywhere else."},
        )
        size = wires.size_inputs("keeps the picture's shape, up to 1024 pixels. For Apply ControlNet, set the video's")
        return {"required": {"arrows": wires.ARROWS_INPUT, "masks": masks}, "optional": size}

    def run(self, arrows: Drawing, masks: torch.Tensor, width: int = 0, height: int = 0) -> dict[str, Any]:
        push = Push.of(arrows.picture, arrows.arrows, wires.to_masks(masks))
        size = wires.to_size(width, height)
        fit = push.fit_for(size or shrunk_size(push.picture.size, 1024))
        preview = velocity.preview(velocity.encode(np.stack([fit.mask(mask) for mask in push.masks]), push.velocities))
        result = wires.Velocity(push), wires.to_image(preview), wires.to_image(fit.image(push.picture)), *fit.target
        return {"ui": {"kinemask_preview": [json.dumps(host.show(preview))]}, "result": result}


class EventPrompt(wires.Node):
    TITLE = "Event Prompt"
    DESCRIPTION = "What happens after the push: typed by you, or predicted by a vision model."
    RETURN_TYPES = ("STRING",)
    RETURN_NAMES = ("prompt",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        text = "Used as it is. Leave it empty to send the picture and the arrows to the vision model."
        model = "Any vision model on OpenAI, or on the server that OPENAI_BASE_URL names."
        kept = "The answer on show. A run uses it for as long as the picture, arrows, model and seed stay."
        seed = {"default": 0, "min": 0, "max": 2**53 - 1, "control_after_generate": False}
        return {
            "required": {
                "arrows": wires.ARROWS_INPUT,
                "text": ("STRING", {"default": "", "multiline": True, "placeholder": text, "tooltip": text}),
                "model": ("STRING", {"default": defaults.EVENT_MODEL, "tooltip": model}),
                "seed": ("INT", seed | {"tooltip": "Change it to ask again."}),
            },
            "optional": {
                "prediction": ("STRING", {"default": "", "widgetType": "KINEMASK_PREDICTION", "tooltip": kept})
            },
            "hidden": {"node": "UNIQUE_ID", "graph": "PROMPT", "extra": "EXTRA_PNGINFO"},
        }

    def run(
        self,
        arrows: Drawing,
        text: str,
        model: str,
        seed: int,
        prediction: str = "",
        node: str = "",
        graph: dict[str, Any] | None = None,
        extra: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        if text.strip():
            return {"result": (text.strip(),)}
        from ..kinemask.prompts.events import predict_event

        kept, question = Predictions.parse(prediction), predictions.question(arrows, model, seed)
        event = predictions.answer_for(
            question, kept, partial(predict_event, arrows.picture, arrows.arrows, model, host.HostRuntime())
        )
        answer = Predictions({question: event}, kept.graph)
        predictions.embed(answer, node, graph, extra)
        return {"ui": {"kinemask_event": [event], "kinemask_prediction": [answer.dump()]}, "result": (event,)}
