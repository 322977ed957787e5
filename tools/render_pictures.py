"""Draws nano's example picture, the workflows' thumbnails and the README's animation.

python tools/render_pictures.py
"""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from kinemask import examples
from kinemask.arrows import Arrow, parse_arrows
from kinemask.backbones import open_backbone
from kinemask.controlnet import open_controlnet
from kinemask.draft import draft, simulate
from kinemask.draft.render import preview
from kinemask.guidance import velocity
from kinemask.guidance.sweeps import sweep
from kinemask.picture import read_picture
from kinemask.prompts.overlay import with_arrows
from kinemask.push import Push
from kinemask.sampling import generate
from kinemask.selection import Segmenter

ROOT = Path(__file__).resolve().parents[1]
PICTURE, SEGMENTER = read_picture(examples.PICTURE), Segmenter()
STRIP = (0, 95, 720, 335)  # where the objects are
CAPTIONS = {
    "kinemask": "Typed prompt",
    "kinemask_gpt": "GPT predicts",
    "wan_14b": "Wan2.2 14B",
    "wan_5b": "Wan2.2 5B",
    "ltx2": "LTX-2.3",
    "vace": "VACE",
    "goal_force": "Goal Force",
    "dense": "Dense mask",
    "force_prompting": "Force Prompting",
    "wan_move": "Wan-Move",
    "wan_ati": "Wan ATI",
}


def nano_picture() -> Image.Image:
    """Three discs of nano's world, at six times its size so that they are easy to drag on."""
    picture = Image.new("RGB", (2304, 1536), (128, 128, 128))
    for (x, y), colour in [
        (examples.NANO_ARROW.tail, (230, 23, 23)),
        ((0.5, 0.52), (23, 23, 230)),
        ((0.8, 0.24), (230, 230, 23)),
    ]:
        ImageDraw.Draw(picture).circle((x * picture.width, y * picture.height), 216, colour)
    return picture.reduce(4)


def nano_thumbnail() -> Image.Image:
    picture, arrows = read_picture(examples.NANO_PICTURE), [examples.NANO_ARROW]
    push = Push.of(picture, arrows, SEGMENTER.select(picture, arrows))
    last = Image.fromarray(generate(push, "", open_backbone("nano"), open_controlnet("nano")).as_bytes()[-1])
    rows = np.concatenate(
        [row.resize((300, 200), Image.Resampling.LANCZOS) for row in (with_arrows(picture, arrows), last)]
    )
    return Image.fromarray(np.pad(rows, ((0, 0), (50, 50), (0, 0)), constant_values=128))


def push_of(arrows: tuple[Arrow, ...]) -> Push:
    return Push.of(PICTURE, arrows, SEGMENTER.select(PICTURE, arrows))


def outcome(arrows: tuple[Arrow, ...]) -> Image.Image:
    return Image.fromarray(draft(push_of(arrows), SEGMENTER).frames[-1])


def thumbnail(name: str) -> Image.Image:
    """The push above what it gives. A large model's path shows a velocity mask, having no video to show."""
    graph = json.loads((ROOT / "workflows" / "api" / f"{name}.json").read_bytes())
    arrows = parse_arrows(graph["2"]["inputs"]["arrows"])
    rows = [with_arrows(PICTURE, arrows)]
    if name in CAPTIONS:
        push = push_of(arrows)
        rows.append(velocity.preview(velocity.encode(push.masks, push.velocities)))
        ImageDraw.Draw(rows[1]).text((250, 195), CAPTIONS[name], font_size=56)
    elif name == "draft_tuning":
        rows.append(preview(simulate(push_of(arrows), SEGMENTER)))
    else:
        rows += map(outcome, sweep(arrows, PICTURE.size, [70, 100]) if name == "sweep" else [arrows])
    left, top, right, bottom = STRIP
    spare = (720 // len(rows) - (bottom - top)) // 2
    strips = [row.crop((left, top - spare, right, bottom + spare)) for row in rows]
    return Image.fromarray(np.concatenate(strips)).resize((400, 400), Image.Resampling.LANCZOS)


if __name__ == "__main__":
    nano_picture().save(examples.NANO_PICTURE, optimize=True)
    for workflow in (ROOT / "workflows").glob("*.json"):
        (nano_thumbnail() if workflow.stem == "nano" else thumbnail(workflow.stem)).save(
            workflow.with_suffix(".jpg"), quality=88
        )
    frames = [Image.fromarray(frame) for frame in draft(push_of((examples.ARROW,)), SEGMENTER).frames]
    with_arrows(PICTURE, [examples.ARROW]).save(
        ROOT / "docs" / "draft.webp", save_all=True, append_images=frames, duration=[900] + [62] * len(frames), loop=0
    )
