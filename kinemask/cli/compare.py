"""The command that shows what `fast` costs on a user's own weights."""

from dataclasses import replace
from functools import partial
from typing import Any

import click
import numpy as np

from .. import catalog
from ..video import Video
from .base import commands, terminal
from .jobs import parse_size, push_options, read_job

WARM_UP_STEPS = 6  # so that no timing includes loading


@commands.command("compare")
@push_options
@click.option("--backbone", required=True, metavar="NAME|DIR", help="A folder, nano, or a name on the Hub.")
@click.option("--controlnet", metavar="nano|FILE", help="Without one or --guided, the arrows do not steer the video.")
@click.option("--guided", is_flag=True, help="Follow the motion of a draft.")
@click.option("--signal", type=click.Choice(catalog.SIGNALS), help="What a ControlNet without metadata was trained on.")
@click.option("--prompt", default="", help="What happens.")
@click.option("--size", callback=parse_size, metavar="WxH", help="By default the models'.")
@click.option("--frames", type=int, help="By default the models'.")
@click.option("--steps", type=int, help="The reference's. By default the backbone's.")
@click.option("--seed", default=0, help="Of all three videos.")
def compare_command(
    backbone: str, controlnet: str | None, guided: bool, signal: str | None, prompt: str, **options: Any
) -> None:
    """Make one video three ways, from left to right: reference, fast, and as few steps as cost the same as fast."""
    job = read_job(".mp4", options)
    from ..backbones import open_backbone
    from ..controlnet import open_controlnet
    from ..draft import simulate
    from ..evaluation.comparison import compare
    from ..sampling import check_prompt, settings_for
    from ..steering import Steering, generate_steered

    runtime, checkpoint = terminal(), open_controlnet(controlnet, signal) if controlnet else None
    model = open_backbone(backbone, runtime=runtime)
    settings = settings_for(model, checkpoint, picture_size=job.picture.size, **options)
    check_prompt(prompt, model)
    push = job.push(runtime)
    steering = Steering(push, simulate(push, job.segmenter, job.tuning, runtime) if guided else None)
    make = partial(generate_steered, steering, prompt, model, checkpoint, runtime=runtime)
    make(replace(settings, steps=min(settings.steps, WARM_UP_STEPS)))
    reference, *others = takes = compare(make, settings, guided)
    Video(np.concatenate([take.video.as_bytes() for take in takes], axis=2), model.spec.fps).save(job.output)
    click.echo(f"{reference.name}: {reference.seconds:.1f} s")
    for take in others:
        click.echo(f"{take.name}: {take.seconds:.1f} s, {take.psnr:.1f} dB PSNR from the reference")
