"""The nodes that simulate a push, and hand its motion on."""

from typing import Any

import numpy as np
import torch

from ..kinemask.base import defaults, limits
from ..kinemask.base.lists import parse_masses
from ..kinemask.base.types import Array, Mask
from ..kinemask.errors import KineMaskError
from ..kinemask.guidance import velocity
from ..kinemask.physics.tuning import RANGES, Tuning
from ..kinemask.picture import shrunk_size
from ..kinemask.push import Push
from . import host, wires
from .rendering import video_outputs
from .wires import Drawing


def _number(name: str, default: float, step: float, tooltip: str) -> tuple[str, dict[str, Any]]:
    low, high = RANGES[name]
    return "FLOAT", {"default": default, "min": min(low, default), "max": high, "step": step, "tooltip": tooltip}


def _painted(mask: torch.Tensor | None, otherwise: str, runtime: host.HostRuntime) -> Mask | None:
    """None for an empty mask, with a note. Load Image gives an empty one until it is painted."""
    masks = None if mask is None else wires.to_masks(mask)
    if masks is not None and not masks.any():
        runtime.note(otherwise)
        return None
    return masks


def _points(geometry: dict[str, torch.Tensor] | None) -> Array | None:
    if geometry is None:
        return None
    if "intrinsics" not in geometry or len(geometry["points"]) != 1:
        raise KineMaskError("The geometry must be of the arrows' one picture, from Run MoGe Inference.")
    points = geometry["points"][0].float().cpu()
    # MoGe leaves the sky's points finite if its apply_mask is off.
    known = geometry.get("mask", torch.tensor([True]))[0].cpu()
    return np.asarray(points.where(known[..., None], torch.inf).numpy())


class Draft(wires.Node):
    TITLE = "Draft"
    DESCRIPTION = "A rigid-body simulation of cut-outs. It needs no GPU, key or checkpoint."
    RETURN_TYPES = ("IMAGE", "VIDEO", wires.DRAFT, "IMAGE")
    RETURN_NAMES = ("frames", "video", "draft", "preview")

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        masses = "Factors on the objects' weights, as the preview numbers them. 1, 5 makes object 2 heavy."
        area = "With width and height at 0: the picture's shape at this area. 0 keeps its size, up to a megapixel."
        multiple = "With width and height at 0: both sides are multiples of this, as a video model needs them."
        return {
            "required": {
                "arrows": wires.ARROWS_INPUT,
                "sam2": wires.SAM2_INPUT,
                **wires.size_inputs("keeps the picture's size, up to a megapixel"),
                "frames": wires.int_input(defaults.DRAFT_FRAMES, limits.FRAMES, "How many frames, at 16 a second."),
            },
            "optional": {
                "masks": ("MASK", {"tooltip": "One mask an arrow. Without any, SAM2 selects."}),
                "objects": ("MASK", {"tooltip": "Objects to add. With a surface too, they are the only ones."}),
                "surface": ("MASK", {"tooltip": "The top of what the objects stand on. Without it, it is found."}),
                "friction": _number("friction", Tuning.friction, 0.05, "More stops a slide sooner, and topples more."),
                "bounce": _number("bounce", Tuning.bounce, 0.05, "At 0, objects that collide go on together."),
                "masses": ("STRING", {"default": "", "tooltip": masses}),
                "camera_angle": _number("camera_angle", 0.0, 5, "Degrees below the horizon, from 10. 0 guesses."),
                "megapixels": ("FLOAT", {"default": 0.0, "min": 0.0, "max": 16.0, "step": 0.01, "tooltip": area}),
                "multiple": ("INT", {"default": 2, "min": 2, "max": 128, "step": 2, "tooltip": multiple}),
                "geometry": ("MOGE_GEOMETRY", {"tooltip": "The picture's depth, from MoGe. It replaces guesses."}),
            },
        }

    def run(
        self,
        arrows: Drawing,
        sam2: Any,
        width: int,
        height: int,
        frames: int,
        masks: torch.Tensor | None = None,
        objects: torch.Tensor | None = None,
        surface: torch.Tensor | None = None,
        friction: float = Tuning.friction,
        bounce: float = Tuning.bounce,
        masses: str = "",
        camera_angle: float = 0.0,
        megapixels: float = 0.0,
        multiple: int = 2,
        geometry: dict[str, torch.Tensor] | None = None,
    ) -> dict[str, Any]:
        from ..kinemask import draft
        from ..kinemask.base.video import draft_size

        runtime, picture = host.HostRuntime(), arrows.picture
        size = draft_size(picture.size, wires.to_size(width, height), frames, megapixels, multiple)
        tops = _painted(surface, "The surface's mask is empty, so the surface is found instead.", runtime)
        others = _painted(objects, "The objects' mask is empty, so they are found instead.", runtime)
        top = None if tops is None else np.asarray(tops.any(axis=0))
        tuning = Tuning(friction, bounce, parse_masses(masses), camera_angle or None, others, top, _points(geometry))
        given = _painted(masks, "The mask is empty, so SAM2 selects instead.", runtime)
        push = Push.of(picture, arrows.arrows, sam2.select(picture, arrows.arrows, runtime) if given is None else given)
        stage = draft.Stage(draft.simulate(push, sam2, tuning, runtime), size, frames, draft.FPS, runtime.check)
        video, preview = draft.render(stage, runtime), wires.to_image(draft.preview(stage.simulation))
        outputs = video_outputs(video, runtime)
        outputs["result"] += wires.Drafted(stage, outputs["result"][0]), preview
        return outputs


class DraftMotion(wires.Node):
    TITLE = "Draft Motion"
    DESCRIPTION = "A draft's motion as masks and point tracks, for Wan-Move, ATI and other tools."
    RETURN_TYPES = ("IMAGE", "MASK", "TRACKS", "STRING", "STRING", "INT", "INT", "INT")
    RETURN_NAMES = ("start_image", "masks", "tracks", "track_string", "ati_tracks", "width", "height", "length")

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"draft": wires.DRAFT_INPUT}}

    def run(self, draft: wires.Drafted) -> tuple[Any, ...]:
        from ..kinemask.draft.render import exports

        stage = draft.stage
        found, masks = exports.tracks(stage), torch.from_numpy(draft.masks).float()
        tracks = {
            "track_path": torch.from_numpy(found.paths).float(),
            "track_visibility": torch.from_numpy(found.visible),
        }
        strings = found.as_json(), found.as_json(exports.ATI_POINTS)
        return wires.to_image(stage.picture), masks, tracks, *strings, *stage.size, stage.frames


class DenseVelocity(wires.Node):
    TITLE = "Dense Velocity"
    DESCRIPTION = "A velocity mask with every frame filled from a draft, as a stage-1 ControlNet was trained on."
    RETURN_TYPES = (wires.VELOCITY, "IMAGE")
    RETURN_NAMES = ("velocity", "preview")

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        return {"required": {"draft": wires.DRAFT_INPUT}}

    def run(self, draft: wires.Drafted) -> tuple[wires.Velocity, torch.Tensor]:
        from ..kinemask.draft import Stage, velocity_masks

        stage = draft.stage
        width, height = (max(16, side // 2 * 2) for side in shrunk_size(stage.size, 480))
        video = velocity_masks(Stage(stage.simulation, (width, height), stage.frames, stage.fps, stage.check))
        preview = torch.cat([wires.to_image(velocity.preview(frame)) for frame in video.swapaxes(0, 1)])
        return wires.Velocity(stage.simulation.push, stage.simulation), preview


class ControlVideo(wires.Node):
    TITLE = "Control Video"
    DESCRIPTION = "A draft's motion as the control video of VACE, Fun-Control or an LTX IC-LoRA."
    RETURN_TYPES = ("IMAGE", "MASK")
    RETURN_NAMES = ("control_video", "control_masks")

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        kind = "vace: the draft with grey holes. depth: for any depth control. spots: Fun-Control. trails: LTX."
        depth = "For the kind depth: the picture's depth map, white nearest. Without it, only the simulation is shown."
        return {
            "required": {"draft": wires.DRAFT_INPUT, "kind": (list(defaults.CONTROL_VIDEOS), {"tooltip": kind})},
            "optional": {"depth": ("IMAGE", {"tooltip": depth})},
        }

    def run(
        self, draft: wires.Drafted, kind: str, depth: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        from ..kinemask.draft import control_video

        if depth is not None and len(depth) != 1:
            raise KineMaskError(f"The depth input takes one map, of the picture, and this batch has {len(depth)}.")
        video, masks = control_video(
            draft.stage, kind, None if depth is None else wires.to_picture(depth), draft.frames.numpy()
        )
        return torch.from_numpy(video.as_float(draft.stage.check)), torch.from_numpy(masks).float()
