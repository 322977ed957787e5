"""The paper's velocity mask: inside a moving object, three channels hold its velocity."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..base.types import Mask, Signal
from ..push import Push


def encode(masks: Mask, velocities: NDArray[np.floating]) -> Signal:
    """(N, H, W) masks and (N, 3) velocities as one (3, H, W) frame in [-1, 1]. Later masks cover earlier ones."""
    frame = np.zeros((3, *masks.shape[1:]), np.float32)
    for mask, velocity in zip(masks, velocities.clip(-1, 1), strict=True):
        frame[:, mask] = velocity[:, None]
    return frame


def velocity_mask(push: Push, frames: int) -> Signal:
    """The (3, T, H, W) control video. Only frame 0 is filled: zero means "not given", not "stop"."""
    push.check_undelayed()
    video = np.zeros((3, frames, *push.masks.shape[1:]), np.float32)
    video[:, 0] = encode(push.masks, push.velocities)
    return video


def preview(frame: Signal) -> Image.Image:
    """Grey is still, green is rightward, blue is towards the camera, and red is up."""
    return Image.fromarray(np.rint((frame.transpose(1, 2, 0) + 1) * 127.5).astype(np.uint8))
