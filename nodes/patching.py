"""The nodes that steer ComfyUI's own video models, under its own samplers."""

from typing import Any

import numpy as np
import torch

from ..kinemask.base import limits
from ..kinemask.base.lists import parse_masses
from ..kinemask.base.types import Array, Signal
from ..kinemask.errors import KineMaskError
from ..kinemask.picture import Fit
from ..kinemask.push import check_mask_size, check_not_inverted
from . import host, wires

MODEL_INPUTS = {
    "model": ("MODEL", {"tooltip": "A video model from any loader, with or without LoRAs."}),
    "vae": ("VAE", {"tooltip": "That model's VAE."}),
    "latent": ("LATENT", {"tooltip": "The latent that the first sampler starts from. Only its shape is read."}),
}
WAN_5B_FPS = 24


def _check_start_image(fit: Fit, source: str) -> None:
    if not fit.centred and host.graph_node().starts_from_another_crop(fit.target):
        raise KineMaskError(
            "The video is cropped off-centre to keep the pushed object whole, and the model's start image is not. "
            f"Take it from the start_image of KineMask {source}."
        )


class Guide(wires.Node):
    TITLE = "Guide"
    DESCRIPTION = "Makes any of ComfyUI's video models follow a draft's motion, with no training."
    RETURN_TYPES = ("MODEL",)
    RETURN_NAMES = ("model",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        required = MODEL_INPUTS | {"draft": wires.DRAFT_INPUT}
        return {"required": required, "optional": wires.LEVEL_INPUTS, "hidden": {"node": "UNIQUE_ID"}}

    @classmethod
    def IS_CHANGED(cls, node: str | None = None, **_: Any) -> str:
        """The first expert's sampler checks the second's Guide, so it must run again when that one changes."""
        return host.graph_node(node).later_guides()

    def run(
        self,
        model: Any,
        vae: Any,
        latent: dict[str, Any],
        draft: wires.Drafted,
        start_level: float = -1,
        release_level: float = -1,
        node: str = "",
    ) -> tuple[Any]:
        from ..kinemask.guidance.time_to_move import LevelOverrides
        from .host.guide import guided

        overrides = LevelOverrides(wires.unless_negative(start_level), wires.unless_negative(release_level))
        _check_start_image(draft.stage.fit, "Draft Motion")
        return (guided(model, vae, latent, draft, overrides),)


class ApplyControlNet(wires.Node):
    TITLE = "Apply ControlNet"
    DESCRIPTION = "Steers ComfyUI's own Wan2.2 with a trained ControlNet: Goal Force on the 14B, or yours on the 5B."
    RETURN_TYPES = ("MODEL",)
    RETURN_NAMES = ("model",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        strength = {"default": 1.0, "min": 0.0, "max": float(limits.CONTROL_WEIGHT), "step": 0.05}
        arrow = (
            "Goal Force only. A push acts on the object. A goal says how it should move, and the model finds a cause."
        )
        masses = (
            "Goal Force only. From 1 to 4: the arrow's object, then one for each mask of objects. Empty gives none."
        )
        return {
            "required": MODEL_INPUTS
            | {
                "controlnet": (wires.CONTROLNET, {"tooltip": "From KineMask Load ControlNet."}),
                "velocity": (wires.VELOCITY, {"tooltip": "The push, from KineMask Velocity Mask or Dense Velocity."}),
            },
            "optional": {
                "strength": (
                    "FLOAT",
                    strength | {"tooltip": "1 is the weight that the file was trained at. 0 is off."},
                ),
                "precision": (["auto", "float8"], {"tooltip": "auto follows the model. float8 halves the weights."}),
                "arrow": (["push", "goal"], {"tooltip": arrow}),
                "masses": ("STRING", {"default": "", "tooltip": masses}),
                "objects": ("MASK", {"tooltip": "Goal Force only. One mask for each other object that has a mass."}),
            },
        }

    def run(
        self,
        model: Any,
        vae: Any,
        latent: dict[str, Any],
        controlnet: Any,
        velocity: wires.Velocity,
        strength: float = 1.0,
        precision: str = "auto",
        arrow: str = "push",
        masses: str = "",
        objects: torch.Tensor | None = None,
    ) -> dict[str, Any]:
        from .host import control, latents

        runtime = host.HostRuntime()
        if controlnet is None:
            raise KineMaskError("Load ControlNet is set to none. Choose a file there, or bypass Apply ControlNet.")
        control.check_fit(controlnet, model)
        if not strength * controlnet.control_weight:
            runtime.note("The strength is 0, so the arrows do not steer this video.")
            return {"ui": {"kinemask_notes": runtime.notes}, "result": (model,)}
        latents.check_vae(vae, model, latent)
        (size, frames), token = latents.video_shape(latent, vae), 2 * vae.spacial_compression_encode()
        if any(side % token for side in size) or frames < 2:
            raise KineMaskError(
                f"This ControlNet needs a video with sides that are multiples of {token}, not {frames} frame(s) of "
                f"{size[0]}x{size[1]}. Set such a size where the latent gets it: in the template, on Velocity Mask."
            )
        if note := controlnet.shape_note(size, frames):
            runtime.note(note)
        video = self.video(controlnet, velocity, size, frames, arrow, masses, objects)
        encoded = control.encoded(controlnet, model, vae, video)
        shape = torch.Size([vae.downscale_ratio[0](frames), 2 * size[1] // token, 2 * size[0] // token])
        patched = control.controlled(model, controlnet, encoded, shape, strength, precision == "float8", runtime)
        return {"ui": {"kinemask_notes": runtime.notes}, "result": (patched,)}

    @staticmethod
    def video(
        controlnet: Any,
        velocity: wires.Velocity,
        size: tuple[int, int],
        frames: int,
        arrow: str,
        masses: str,
        objects: torch.Tensor | None,
    ) -> Signal:
        from ..kinemask import draft, steering
        from ..kinemask.base.video import check_shape
        from ..kinemask.controlnet import goal_force
        from ..kinemask.guidance import signals

        check_shape(size, frames)
        push = velocity.push
        fit = push.fit_for(size)
        _check_start_image(
            fit, "Draft Motion" if velocity.dense else f"Velocity Mask, with its size set to {size[0]}x{size[1]}"
        )
        if controlnet.encoding != goal_force.SIGNAL and (arrow != "push" or masses.strip() or objects is not None):
            raise KineMaskError(f"Goals and masses are for Goal Force, and {controlnet.name} reads neither.")
        if velocity.dense:
            steering.check_dense(controlnet)
            return draft.velocity_masks(draft.Stage(velocity.dense, size, frames, WAN_5B_FPS, host.HostRuntime().check))
        if controlnet.encoding != goal_force.SIGNAL:
            return signals.CONTROL_SIGNALS[controlnet.encoding](push.fitted(fit), frames)
        others: list[Array] = []
        if objects is not None and (masks := wires.to_masks(objects)).any():
            check_mask_size(masks, push.picture.size, "objects' mask")
            check_not_inverted(masks)
            centres = [np.argwhere(mask).mean(axis=0) for mask in masks if mask.any()]
            others = [np.array(fit.to_target((x, y))) for y, x in centres]
        return signals.goal_force(push.fitted(fit), frames, arrow == "goal", parse_masses(masses), others)
