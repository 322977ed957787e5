"""The commands that run a video model: `generate`, and `compare`, which shows what `fast` costs."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from ..base import defaults
from ..base.video import Video
from ..errors import KineMaskError
from .base import commands, terminal
from .jobs import Job, combined, parse_size, push_options, read_job, refuse_tuning, tuning_options

if TYPE_CHECKING:
    from ..runtime import Runtime
    from ..steering import Generation, Steering

WARM_UP_STEPS = 6  # of a first video that is thrown away, so that no timing includes loading

generation_options = combined(
    push_options,
    click.option(
        "--backbone",
        required=True,
        metavar="NAME|DIR",
        help=f"A folder, nano, or a name such as {defaults.BACKBONES[1]}.",
    ),
    click.option(
        "--controlnet", metavar="nano|FILE", help="Without one or --guided, the arrows do not steer the video."
    ),
    click.option("--guided", is_flag=True, help="Follow the motion of a draft. It needs no ControlNet."),
    click.option("--start-level", type=float, help="The noise level at which --guided starts, from 1 (noise) to 0."),
    click.option("--release-level", type=float, help="The level at which it lets the objects go. 0 holds to the end."),
    click.option("--dense", is_flag=True, help="Give a ControlNet the draft's velocity mask in every frame."),
    click.option(
        "--signal", type=click.Choice(defaults.SIGNALS), help="What a ControlNet without metadata was trained on."
    ),
    click.option("--control-weight", type=float, help="By default the ControlNet's own, which is 0.5 in the paper."),
    click.option("--negative-prompt", default="", help="What to steer away from. By default the backbone's own."),
    click.option("--size", callback=parse_size, metavar="WxH", help="By default the ControlNet's, or the backbone's."),
    click.option("--frames", type=int, help="By default the ControlNet's, or the backbone's."),
    click.option("--steps", type=int, help="By default the backbone's."),
    click.option("--guidance", type=float, help="By default the backbone's. 1 turns it off and halves the work."),
    click.option("--seed", default=0, help="The same seed gives the same video."),
    click.option("--precision", type=click.Choice(defaults.PRECISIONS), default="auto", help="Of the models' weights."),
    click.option("--compile", is_flag=True, help="Compile the blocks, for faster steps after a slow first one."),
    click.option(
        "--attention", type=click.Choice(defaults.ATTENTIONS), default="torch", help="sage needs SageAttention."
    ),
    tuning_options,
)


@dataclass(frozen=True)
class Request:
    """The options of `generation_options`, checked. No weights have been read yet."""

    job: Job
    generation: "Generation"
    guided: bool
    dense: bool
    runtime: "Runtime"

    def steering(self) -> "Steering":
        """Selects the objects, and simulates a draft if one steers the video."""
        from ..draft import simulate
        from ..steering import Steering

        job, push = self.job, self.job.push(self.runtime)
        simulation = simulate(push, job.segmenter, job.tuning, self.runtime) if self.guided or self.dense else None
        return Steering(push, simulation if self.guided else None, simulation if self.dense else None)


def read_request(options: dict[str, Any]) -> Request:
    """Takes out the options that it knows. The rest are `settings_for`'s."""
    guided, dense, controlnet, signal = (options.pop(name) for name in ("guided", "dense", "controlnet", "signal"))
    if not (guided or dense):
        refuse_tuning("it tunes the draft, so it needs --guided or --dense")
    if not guided and (options["start_level"], options["release_level"]) != (None, None):
        raise KineMaskError("--start-level and --release-level need --guided.")
    job = read_job(".mp4", options)
    from ..backbones import open_backbone
    from ..controlnet import open_controlnet
    from ..steering import Generation, check_dense

    runtime, checkpoint = terminal(), open_controlnet(controlnet, signal) if controlnet else None
    if dense:
        check_dense(checkpoint)
    loading = {name: options.pop(name) for name in ("precision", "compile", "attention")}
    backbone = open_backbone(options.pop("backbone"), runtime=runtime, **loading)
    return Request(job, Generation(backbone, checkpoint, options), guided, dense, runtime)


@commands.command("generate")
@generation_options
@click.option("--prompt", help="What happens. By default a vision model predicts it, which needs OPENAI_API_KEY.")
@click.option("--event-model", default=defaults.EVENT_MODEL, help="The vision model that predicts the prompt.")
@click.option(
    "--quality",
    type=click.Choice(defaults.QUALITIES),
    default="reference",
    help="fast calls the models at fewer steps.",
)
def generate_command(prompt: str | None, event_model: str, **options: Any) -> None:
    """Let a video model make what follows the push. With a ControlNet, this is the paper's method."""
    request = read_request(options)
    from ..prompts.chat import credentials
    from ..prompts.events import predict_event

    job, generation, runtime = request.job, request.generation, request.runtime
    if predicted := prompt is None and generation.reads_prompt:
        credentials()
    else:
        generation.check_prompt(prompt or "")
    steering = request.steering()
    settings = generation.settings(steering)
    if predicted:  # this comes after every check, since it costs money
        prompt = predict_event(job.picture, job.arrows, event_model, runtime)
        runtime.note(f"The predicted prompt is: {prompt}")
    generation.run(steering, prompt or "", settings, runtime).save(job.output)


@commands.command("compare")
@generation_options
@click.option("--prompt", default="", help="What happens.")
def compare_command(prompt: str, **options: Any) -> None:
    """Make one video three ways, from left to right: reference, fast, and as few steps as cost the same as fast."""
    request = read_request(options)
    from ..research.evaluation.comparison import compare

    generation = request.generation
    generation.check_prompt(prompt)
    steering = request.steering()
    settings, make = generation.settings(steering), partial(generation.run, steering, prompt, runtime=request.runtime)
    make(replace(settings, steps=min(settings.steps, WARM_UP_STEPS)))
    reference, *others = results = compare(make, settings, request.guided)
    side_by_side = np.concatenate([result.video.as_bytes() for result in results], axis=2)
    Video(side_by_side, reference.video.fps).save(request.job.output)
    click.echo(f"{reference.name}: {reference.seconds:.1f} s")
    for result in others:
        click.echo(f"{result.name}: {result.seconds:.1f} s, {result.psnr:.1f} dB PSNR from the reference")
