"""The event prompt: a vision model sees the picture and the push, and predicts what follows."""

import math
from collections.abc import Sequence

from PIL import Image

from ..arrows import Arrow
from ..base import defaults
from ..base.colours import colour_name
from ..runtime import Runtime
from .chat import ask
from .overlay import with_arrows

DIRECTIONS = (
    "to the right",
    "to the right and towards the camera",
    "towards the camera",
    "to the left and towards the camera",
    "to the left",
    "to the left and away from the camera",
    "away from the camera",
    "to the right and away from the camera",
)
INSTRUCTION = (
    "This is the first frame of a video from a still camera. {pushes} "
    "Predict what happens next: name the object, how it moves, what it hits, and the consequences, such as "
    "sliding, toppling, falling, spilling or shattering. Answer with the video's caption alone, in English, "
    "in the present tense, in at most 60 words. The arrows are not in the video, so do not mention them."
)


def predict_event(
    picture: Image.Image, arrows: Sequence[Arrow], model: str = defaults.EVENT_MODEL, runtime: Runtime | None = None
) -> str:
    pushes = " ".join(_describe(arrow, index, picture) for index, arrow in enumerate(arrows))
    return ask(INSTRUCTION.format(pushes=pushes), with_arrows(picture, arrows), model, runtime or Runtime())


def direction_of(right: float, towards: float) -> str:
    return DIRECTIONS[round(math.atan2(towards, right) / (math.pi / 4)) % 8]


def _describe(arrow: Arrow, index: int, picture: Image.Image) -> str:
    up, right, towards = arrow.velocity(picture.size)
    direction = direction_of(right, towards)
    strength = ("gently", "firmly", "hard")[min(2, int(math.hypot(right, towards) * 3))]
    thrown = ", and thrown upwards" if up else ""
    when = f", after {arrow.delay:g} seconds" if arrow.delay else ""
    return f"The object at the tail of the {colour_name(index)} arrow is pushed {strength} {direction}{thrown}{when}."
