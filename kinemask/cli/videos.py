"""The commands that turn a picture and an arrow into a mask or a video."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image

from .. import catalog, examples
from ..arrows import Arrow, Size, arrow_from_pixels, check_count, read_arrows
from ..errors import KineMaskError
from ..files import check_output, replacing
from ..picture import read_picture
from ..push import Push
from ..video import draft_size
from .base import PATH, commands, terminal


def _size(_context: click.Context, _option: click.Parameter, text: str | None) -> Size | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7]\s*(\d{1,9})\s*", text)):
        raise click.BadParameter(f"write it as WIDTHxHEIGHT, such as 720x480, not {text!r}.")
    return int(match[1]), int(match[2])


def _push_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("-o", "--output", type=PATH, required=True, help="The file to write or replace."),
        click.option("--sam2", default=catalog.SAM2_MODELS[0], metavar="NAME|FILE", help="The model that selects."),
        click.option("--arrows", "arrows_file", type=PATH, help="A file of the editor's JSON, instead of --arrow."),
        click.option("--arrow", multiple=True, metavar="X0,Y0,X1,Y1", help="Tail and head in pixels. Repeatable."),
        click.argument("picture", type=PATH),
    ):
        command = option(command)
    return command


def _read(
    suffix: str, picture: Path, arrow: Sequence[str], arrows_file: Path | None, sam2: str, output: Path
) -> tuple[Image.Image, Sequence[Arrow]]:
    if bool(arrow) == bool(arrows_file):
        raise KineMaskError("Give either --arrow X0,Y0,X1,Y1 or --arrows FILE.")
    check_output(output, suffix, [picture, Path(sam2), *filter(None, [arrows_file])])
    image = read_picture(picture)
    arrows = read_arrows(arrows_file) if arrows_file else [arrow_from_pixels(text, image.size) for text in arrow]
    check_count(arrows)
    return image, arrows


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
    models = open_backbone(catalog.NANO, runtime=runtime), open_controlnet(catalog.NANO)
    generate(push(examples.NANO_PICTURE, examples.NANO_ARROW), "", *models, runtime=runtime).save(generated)
    click.echo(generated)


@commands.command()
@_push_options
def select(**options: Any) -> None:
    """Write the object under each arrow's tail, as a PNG: 0 is background, n is arrow n."""
    image, arrows = _read(".png", **options)
    from ..selection import Segmenter

    masks = Segmenter(options["sam2"]).select(image, arrows, terminal())
    labels = np.zeros(masks.shape[1:], np.uint8)
    for index in sorted(range(len(masks)), key=lambda index: -np.count_nonzero(masks[index])):
        labels[masks[index]] = index + 1  # smaller objects last, so that none is hidden
    with replacing(options["output"]) as scratch:
        Image.fromarray(labels).save(scratch, "PNG")


@commands.command("draft")
@_push_options
@click.option("--size", callback=_size, metavar="WxH", help="By default the picture's, up to a megapixel.")
@click.option("--frames", default=catalog.DRAFT_FRAMES, help="How many frames, at 16 a second.")
def draft_command(size: Size | None, frames: int, **options: Any) -> None:
    """Simulate the push with cut-outs, on a CPU."""
    image, arrows = _read(".mp4", **options)
    size = draft_size(image.size, size, frames)
    from ..draft import draft
    from ..selection import Segmenter

    runtime, segmenter = terminal(), Segmenter(options["sam2"])
    push = Push.of(image, arrows, segmenter.select(image, arrows, runtime))
    draft(push, segmenter, size, frames, runtime).save(options["output"])


@commands.command("generate")
@_push_options
@click.option(
    "--backbone", required=True, metavar="NAME|DIR", help=f"A folder, nano, or a name such as {catalog.BACKBONES[0]}."
)
@click.option("--controlnet", metavar="nano|FILE", help="Without one, the arrows do not steer the video.")
@click.option("--signal", type=click.Choice(catalog.SIGNALS), help="What a ControlNet without metadata was trained on.")
@click.option("--control-weight", type=float, help="By default the ControlNet's own, which is 0.5 in the paper.")
@click.option("--prompt", help="What happens. By default a vision model predicts it, which needs OPENAI_API_KEY.")
@click.option("--negative-prompt", default="", help="What to steer away from.")
@click.option("--event-model", default=catalog.EVENT_MODEL, help="The vision model that predicts the prompt.")
@click.option("--size", callback=_size, metavar="WxH", help="By default the backbone's.")
@click.option("--frames", type=int, help="By default the backbone's.")
@click.option("--steps", type=int, help="By default the backbone's.")
@click.option("--guidance", type=float, help="By default the backbone's. 1 turns it off and halves the work.")
@click.option("--seed", default=0, help="The same seed gives the same video.")
@click.option("--precision", type=click.Choice(catalog.PRECISIONS), default="auto", help="Of the models' weights.")
def generate_command(
    backbone: str,
    controlnet: str | None,
    signal: str | None,
    prompt: str | None,
    event_model: str,
    precision: str,
    **options: Any,
) -> None:
    """Let a video model decide what follows the push. This is the paper's method."""
    inputs = {name: options.pop(name) for name in ("picture", "arrow", "arrows_file", "sam2", "output")}
    image, arrows = _read(".mp4", **inputs)
    from ..backbones import open_backbone
    from ..controlnet import open_controlnet
    from ..events import predict_event
    from ..sampling import check_prompt, generate, settings_for
    from ..selection import Segmenter

    runtime, segmenter = terminal(), Segmenter(inputs["sam2"])
    checkpoint = open_controlnet(controlnet, signal) if controlnet else None
    model = open_backbone(backbone, precision, runtime)
    settings = settings_for(model, checkpoint, **options)
    if prompt is None and model.spec.prompt_tokens:
        prompt = predict_event(image, arrows, event_model, runtime)
        runtime.note(f"The predicted prompt is: {prompt}")
    check_prompt(prompt or "", model)
    push = Push.of(image, arrows, segmenter.select(image, arrows, runtime))
    generate(push, prompt or "", model, checkpoint, settings, runtime).save(inputs["output"])
