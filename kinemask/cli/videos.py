"""The commands that turn a picture and an arrow into a mask or a draft, and the demo."""

from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image

from .. import examples
from ..arrows import Arrow
from ..base import defaults
from ..base.files import check_output, replacing, write_text
from ..base.types import Size
from ..base.video import draft_size
from ..picture import read_picture
from ..push import Push
from .base import PATH, commands, terminal
from .jobs import parse_size, push_options, read_job, tuning_options


@commands.command()
@click.option("-o", "--output", type=PATH, default="demo", help="The folder for draft.mp4 and generated.mp4.")
def demo(output: Path) -> None:
    """Draft a push on the example picture, and generate one in nano's toy world. Needs no GPU and no key."""
    drafted, generated = output / "draft.mp4", output / "generated.mp4"
    for video in (drafted, generated):
        check_output(video, ".mp4")
    from ..backbones import open_backbone
    from ..controlnet import open_controlnet
    from ..draft import draft
    from ..sampling import generate
    from ..selection import Segmenter

    runtime, segmenter = terminal(), Segmenter()

    def push(path: Path, arrow: Arrow) -> Push:
        picture = read_picture(path)
        return Push.of(picture, [arrow], segmenter.select(picture, [arrow], runtime))

    draft(push(examples.PICTURE, examples.ARROW), segmenter, runtime=runtime).save(drafted)
    click.echo(drafted)
    models = open_backbone(defaults.NANO, runtime=runtime), open_controlnet(defaults.NANO)
    generate(push(examples.NANO_PICTURE, examples.NANO_ARROW), "", *models, runtime=runtime).save(generated)
    click.echo(generated)


@commands.command()
@push_options
def select(**options: Any) -> None:
    """Write the object under each arrow's tail, as a PNG: 0 is background, n is arrow n."""
    job = read_job(".png", options)
    push = job.push(terminal())
    masks, firsts = push.masks, [push.targets.index(target) for target in set(push.targets)]
    labels = np.zeros(masks.shape[1:], np.uint8)
    for index in sorted(firsts, key=lambda index: -np.count_nonzero(masks[index])):
        labels[masks[index]] = index + 1  # smaller objects last, so that none is hidden
    _save(Image.fromarray(labels), job.output)


def _save(picture: Image.Image, path: Path) -> None:
    with replacing(path) as scratch:
        picture.save(scratch, "PNG")


@commands.command("draft")
@push_options
@tuning_options
@click.option("--size", callback=parse_size, metavar="WxH", help="By default the picture's, up to a megapixel.")
@click.option("--frames", default=defaults.DRAFT_FRAMES, help="How many frames, at 16 a second.")
@click.option("--preview", type=PATH, help="Also write a PNG of the numbered objects and the surface.")
@click.option("--tracks", type=PATH, help="Also write point tracks as JSON, one point a frame.")
def draft_command(size: Size | None, frames: int, preview: Path | None, tracks: Path | None, **options: Any) -> None:
    """Simulate the push with cut-outs, on a CPU."""
    job = read_job(".mp4", options, {".png": preview, ".json": tracks})
    size = draft_size(job.picture.size, size, frames)
    from .. import draft

    runtime = terminal()
    stage = draft.Stage(draft.simulate(job.push(runtime), job.segmenter, job.tuning, runtime), size, frames, draft.FPS)
    draft.render(stage, runtime).save(job.output)
    if preview:
        _save(draft.preview(stage.simulation), preview)
    if tracks:
        write_text(tracks, draft.tracks(stage).as_json())
