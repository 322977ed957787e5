"""Event captions for training clips: from the contact log, from a vision model, or the paper's fixed short one."""

import colorsys
from collections.abc import Sequence

import numpy as np
from joblib import Parallel, delayed
from PIL import Image

from ...base.files import write_text
from ...picture import shrunk
from ...prompts.chat import ask, credentials
from ...prompts.events import direction_of
from ...runtime import Runtime
from .clips import FIXED_CAPTION, Clip, Truth

HUE_NAMES = ("red", "orange", "yellow", "lime", "green", "mint", "cyan", "azure", "blue", "violet", "magenta", "pink")
SHOWN = (0, 0.05, 0.1), (0.17, 0.3, 1)  # shares of the clip: most of its motion is early
TOLD_COLLISIONS = 4
QUESTION = (
    "These are six frames of one video, in reading order. Describe its events: which object moves and which way, "
    "what it hits, and the consequences. Answer with the caption alone, in the present tense, in at most 60 words."
)


def write_captions(
    clips: Sequence[Clip], source: str, model: str, overwrite: bool, workers: int, runtime: Runtime
) -> int:
    """Each caption is saved as it arrives, so a run that stops loses none. Returns how many were written."""
    if source == "model":
        credentials()

    def write(clip: Clip) -> None:
        if source == "model":
            caption = from_model(clip, model, runtime)
        else:
            caption = from_contacts(clip.truth()) if source == "contacts" else FIXED_CAPTION
        write_text(clip.file(".txt"), caption + "\n")

    wanted = [clip for clip in clips if overwrite or not clip.file(".txt").exists()]
    threads = Parallel(workers if source == "model" else 1, prefer="threads", return_as="generator_unordered")
    for done, _ in enumerate(threads(map(delayed(write), wanted)), 1):
        runtime.report("Captioning", done, len(wanted))
    return len(wanted)


def from_model(clip: Clip, model: str, runtime: Runtime) -> str:
    """The frames go as one sheet: many servers take one picture a request, and each picture costs its own tiles."""
    frames = clip.video().as_bytes()
    sheet = np.vstack([np.hstack([frames[round(share * (len(frames) - 1))] for share in row]) for row in SHOWN])
    return ask(QUESTION, shrunk(Image.fromarray(sheet), 1536), model, runtime)


def from_contacts(truth: Truth) -> str:
    hues = (round(colorsys.rgb_to_hsv(*colour)[0] * len(HUE_NAMES)) % len(HUE_NAMES) for colour in truth.colours)
    names = [f"the {HUE_NAMES[hue]} {shape}" for hue, shape in zip(hues, truth.shapes, strict=True)]
    events = [f"{names[body]} slides {direction_of(*truth.arrows[0, body, 1:])}" for body in truth.pushed]
    pairs: set[tuple[int, int]] = set()
    for a, b, began, _ in truth.contacts.astype(int).tolist():
        if (a, b) not in pairs and len(pairs) < TOLD_COLLISIONS:
            pairs.add((a, b))
            slower, faster = sorted((a, b), key=lambda body: np.linalg.norm(truth.velocities[began, body]))
            events.append(f"{names[faster]} hits {names[slower]}")
    events += [f"{name} topples" for name, up in zip(names, truth.rotations[-1, :, 2, 2], strict=True) if up < 0.7]
    events += [] if pairs else ["nothing is hit"]
    return " ".join(f"{event.capitalize()}." for event in events)
