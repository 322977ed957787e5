"""The commands that repeat the paper: data, captions, training and metrics."""

import json
from pathlib import Path
from typing import Any

import click

from ..base import defaults
from ..base.files import check_output, write_text
from ..errors import KineMaskError, require_train_extra
from .base import PATH, commands, terminal

CONFIG = click.option(
    "--config", default="cogvideox", metavar="NAME|FILE", help="wan, cogvideox, cosmos, nano, or a TOML file."
)
MOST_CLIPS = 1_000_000


@commands.command()
@CONFIG
@click.option(
    "--kind", type=click.Choice(["simple", "interactions"]), default="interactions", help="Whether objects collide."
)
@click.option(
    "--split", type=click.Choice(["train", "test"]), default="train", help="Each has its own colours and floors."
)
@click.option("--count", type=click.IntRange(1, MOST_CLIPS), help="By default 10,000 for train and 100 for test.")
@click.option(
    "--seed", type=click.IntRange(0, 2**63), default=0, help="The first clip's. Each next clip takes the next."
)
@click.option("--blender", type=PATH, metavar="PYTHON", help="Render with Cycles, in this Python, which has bpy.")
@click.option("--workers", type=click.IntRange(1), help="By default one a core.")
@click.option(
    "-o", "--output", type=PATH, required=True, help="The dataset's folder. Running again resumes or adds to it."
)
def dataset(
    config: str, count: int | None, seed: int, blender: Path | None, workers: int | None, output: Path, **which: Any
) -> None:
    """Simulate and render training or test clips."""
    require_train_extra()
    from ..research.config import load_config
    from ..research.dataset.clips import Manifest
    from ..research.dataset.writing import write_dataset

    manifest = Manifest(renderer="blender" if blender else "fast", world=load_config(config).world, **which)
    seeds = range(seed, seed + (count or {"train": 10_000, "test": 100}[manifest.split]))
    write_dataset(output, manifest, seeds, blender, workers or -1, terminal().report)
    click.echo(output / "sheet.jpg")


@commands.command()
@click.argument("folder", type=PATH)
@click.option(
    "--source", type=click.Choice(["contacts", "model", "fixed"]), default="contacts", help="Who writes them."
)
@click.option("--model", help="The vision model, on OpenAI or the server that OPENAI_BASE_URL names.")
@click.option("--workers", type=click.IntRange(1, 256), default=4, help="Requests to the model at once.")
@click.option("--overwrite", is_flag=True, help="Replace the captions that are there. By default they are kept.")
def caption(folder: Path, source: str, model: str | None, workers: int, overwrite: bool) -> None:
    """Write a caption for each clip: from its contact log, by a vision model, or the fixed short one."""
    require_train_extra()
    from ..research.dataset.captions import write_captions
    from ..research.dataset.clips import open_dataset

    if (source == "model") != bool(model):
        raise KineMaskError("--source model and --model NAME go together.")
    clips = open_dataset(folder).clips
    written = write_captions(clips, source, model or "", overwrite, workers, terminal())
    click.echo(f"Wrote {written} captions and kept {len(clips) - written}.")


@commands.command()
@CONFIG
@click.option("--data", type=PATH, multiple=True, required=True, help="A training dataset. Repeatable.")
@click.option("--stage", type=click.Choice(["both", "1", "2", "backbone"]), default="both", help="What to train.")
@click.option("--backbone", metavar="NAME|DIR", help="By default the config's. 'new' starts a nano from nothing.")
@click.option("--controlnet", type=PATH, help="Start from this file, such as a stage 1 result.")
@click.option("--steps", type=click.IntRange(1), help="For each stage. By default the config's.")
@click.option("-o", "--output", type=PATH, required=True, help="The run's folder. Running again resumes it.")
def train(
    config: str,
    data: tuple[Path, ...],
    stage: str,
    backbone: str | None,
    controlnet: Path | None,
    steps: int | None,
    output: Path,
) -> None:
    """Train a ControlNet in two stages, or a backbone. For several GPUs: accelerate launch -m kinemask train."""
    require_train_extra()
    from ..research.config import load_config
    from ..research.dataset.clips import open_dataset

    loaded, datasets = load_config(config), [open_dataset(folder) for folder in data]
    recipe = loaded.finetune if stage == "backbone" else loaded.controlnet
    recipe = recipe.model_copy(update={"steps": steps or recipe.steps})
    from ..research.training.run import Run, train_run

    stages = {"both": (1, 2), "1": (1,), "2": (2,), "backbone": (0,)}[stage]
    if result := train_run(Run(output, backbone or loaded.backbone, datasets, recipe, stages, controlnet), terminal()):
        click.echo(result)


@commands.command()
@click.argument("folder", type=PATH)
@click.option("--backbone", required=True, metavar="NAME|DIR", help="A folder, nano, or a name on the Hub.")
@click.option("--controlnet", metavar="nano|FILE", help="Without one, this scores the plain backbone.")
@click.option(
    "--signal", type=click.Choice(defaults.SIGNALS), help="What a ControlNet without metadata was trained on."
)
@click.option(
    "--masks", type=click.Choice(["first", "all"]), default="first", help="Which true velocity masks are given."
)
@click.option(
    "--segmenter", type=click.Choice(["sam2", "colours"]), help="By default colours in a plain world, else sam2."
)
@click.option("--steps", type=int, help="By default the backbone's.")
@click.option("--guidance", type=float, help="By default the backbone's.")
@click.option(
    "--quality",
    type=click.Choice(defaults.QUALITIES),
    default="reference",
    help="fast calls the models at fewer steps.",
)
@click.option("--seed", default=0, help="The first clip's noise.")
@click.option("--i3d", type=PATH, help="FVD's TorchScript network. By default it is fetched from the Hub.")
@click.option("--fvmd", type=PATH, metavar="PYTHON", help="Compute FVMD in this Python, which has the fvmd package.")
@click.option("-o", "--output", type=PATH, required=True, help="The report. A side-by-side .mp4 is written beside it.")
def evaluate(
    folder: Path, backbone: str, controlnet: str | None, signal: str | None, output: Path, **options: Any
) -> None:
    """Generate each clip of a test set from its first frame, and score it against the truth."""
    require_train_extra()
    from ..research.dataset.clips import open_dataset

    clips = open_dataset(folder)
    check_output(output, ".json", [folder / "dataset.json"])
    check_output(output.with_suffix(".mp4"), ".mp4", [clip.file(".mp4") for clip in clips.clips])
    from ..backbones import open_backbone
    from ..controlnet import open_controlnet
    from ..research.evaluation.report import Options, evaluate_dataset

    runtime, checkpoint = terminal(), open_controlnet(controlnet, signal) if controlnet else None
    model = open_backbone(backbone, runtime=runtime)
    report, side_by_side = evaluate_dataset(clips, model, checkpoint, Options(**options), runtime)
    side_by_side.save(output.with_suffix(".mp4"))
    write_text(output, json.dumps(report, indent=2, allow_nan=False))
    click.echo(", ".join(f"{key} {report[key]:.3f}" for key in ("iou", "mse", "follows", "sampling_seconds")))
