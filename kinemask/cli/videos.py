"""The commands that turn a picture and an arrow into a mask or a video."""

from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image

from .. import catalog, examples
from ..arrows import Arrow, Size
from ..errors import KineMaskError
from ..files import check_output, replacing, write_text
from ..picture import read_picture
from ..push import Push
from ..video import draft_size
from .base import PATH, commands, terminal
from .jobs import parse_size, push_options, read_job, refuse_tuning, tuning_options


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
@push_options
def select(**options: Any) -> None:
    """Write the object under each arrow's tail, as a PNG: 0 is background, n is arrow n."""
    job = read_job(".png", options)
    masks = job.push(terminal()).masks
    labels = np.zeros(masks.shape[1:], np.uint8)
    for index in sorted(range(len(masks)), key=lambda index: -np.count_nonzero(masks[index])):
        labels[masks[index]] = index + 1  # smaller objects last, so that none is hidden
    _save(Image.fromarray(labels), job.output)


def _save(picture: Image.Image, path: Path) -> None:
    with replacing(path) as scratch:
        picture.save(scratch, "PNG")


@commands.command("draft")
@push_options
@tuning_options
@click.option("--size", callback=parse_size, metavar="WxH", help="By default the picture's, up to a megapixel.")
@click.option("--frames", default=catalog.DRAFT_FRAMES, help="How many frames, at 16 a second.")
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


@commands.command("generate")
@push_options
@click.option(
    "--backbone", required=True, metavar="NAME|DIR", help=f"A folder, nano, or a name such as {catalog.BACKBONES[1]}."
)
@click.option("--controlnet", metavar="nano|FILE", help="Without one or --guided, the arrows do not steer the video.")
@click.option("--guided", is_flag=True, help="Follow the motion of a draft. It needs no ControlNet.")
@click.option("--start-level", type=float, help="The noise level at which --guided starts, from 1 (noise) to 0.")
@click.option("--release-level", type=float, help="The level at which it lets the objects go. 0 holds to the end.")
@click.option("--dense", is_flag=True, help="Give a ControlNet the draft's velocity mask in every frame.")
@click.option("--signal", type=click.Choice(catalog.SIGNALS), help="What a ControlNet without metadata was trained on.")
@click.option("--control-weight", type=float, help="By default the ControlNet's own, which is 0.5 in the paper.")
@click.option("--prompt", help="What happens. By default a vision model predicts it, which needs OPENAI_API_KEY.")
@click.option("--negative-prompt", default="", help="What to steer away from. By default the backbone's own.")
@click.option("--event-model", default=catalog.EVENT_MODEL, help="The vision model that predicts the prompt.")
@click.option("--size", callback=parse_size, metavar="WxH", help="By default the ControlNet's, or the backbone's.")
@click.option("--frames", type=int, help="By default the ControlNet's, or the backbone's.")
@click.option("--steps", type=int, help="By default the backbone's.")
@click.option("--guidance", type=float, help="By default the backbone's. 1 turns it off and halves the work.")
@click.option("--seed", default=0, help="The same seed gives the same video.")
@click.option(
    "--quality", type=click.Choice(catalog.QUALITIES), default="reference", help="fast does a quarter of the work."
)
@click.option("--precision", type=click.Choice(catalog.PRECISIONS), default="auto", help="Of the models' weights.")
@click.option("--compile", is_flag=True, help="Compile the blocks, for faster steps after a slow first one.")
@click.option("--attention", type=click.Choice(catalog.ATTENTIONS), default="torch", help="sage needs SageAttention.")
@tuning_options
def generate_command(
    backbone: str,
    controlnet: str | None,
    guided: bool,
    dense: bool,
    signal: str | None,
    prompt: str | None,
    event_model: str,
    precision: str,
    **options: Any,
) -> None:
    """Let a video model make what follows the push. With a ControlNet, this is the paper's method."""
    if not (guided or dense):
        refuse_tuning("it tunes the draft, so it needs --guided or --dense")
    if not guided and (options["start_level"], options["release_level"]) != (None, None):
        raise KineMaskError("--start-level and --release-level need --guided.")
    job = read_job(".mp4", options)
    from ..backbones import open_backbone
    from ..controlnet import open_controlnet
    from ..draft import simulate
    from ..events import credentials, predict_event
    from ..sampling import check_prompt, settings_for
    from ..steering import Steering, check_dense, check_steering, generate_steered

    runtime, segmenter = terminal(), job.segmenter
    checkpoint = open_controlnet(controlnet, signal) if controlnet else None
    if dense:
        check_dense(checkpoint)
    kernels = {name: options.pop(name) for name in ("compile", "attention")}
    model = open_backbone(backbone, precision, runtime, **kernels)
    settings = settings_for(model, checkpoint, picture_size=job.picture.size, **options)
    if predicted := prompt is None and model.spec.prompt_tokens:
        credentials()
    else:
        check_prompt(prompt or "", model)
    push = job.push(runtime)
    simulation = simulate(push, segmenter, job.tuning, runtime) if guided or dense else None
    steering = Steering(push, simulation if guided else None, simulation if dense else None)
    check_steering(steering, checkpoint, settings)
    if predicted:  # last, since it costs money
        prompt = predict_event(job.picture, job.arrows, event_model, runtime)
        runtime.note(f"The predicted prompt is: {prompt}")
    generate_steered(steering, prompt or "", model, checkpoint, settings, runtime).save(job.output)
