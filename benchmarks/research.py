"""Clips, training samples and evaluations a second, through the command line, at the usual size and at ten times it.

`python -m benchmarks.research [BLENDER_PYTHON]` also compares the two renderers.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from kinemask.research.config import load_config
from kinemask.research.dataset import blender, raycast
from kinemask.research.dataset.episodes import make_episode
from tests.support.pictures import iou

from .tables import kinemask
from .timing import seconds, show

STEPS = 20


def timed(*arguments: object) -> float:
    return seconds(partial(kinemask, *arguments))


def nano(folder: Path, scale: int) -> None:
    clips, tests, train, test = 300 * scale, 10 * scale, folder / "train", folder / "test"
    show(
        f"Nano, {clips} clips: written", clips / timed("dataset", "--config=nano", "--count", clips, "-o", train), "a s"
    )
    whole = timed("train", "--config=nano", "--data", train, "--stage=2", "--steps", STEPS, "-o", folder / "run")
    first, *_, last = EventAccumulator(str(folder / "run/stage2/curves")).Reload().Scalars("loss")
    training = (last.wall_time - first.wall_time) / (STEPS - 1)
    show(f"Nano, {clips} clips: ControlNet samples", load_config("nano").controlnet.batch / training, "a s")
    show(f"Nano, {clips} clips: start-up and cache", whole - STEPS * training)
    kinemask("dataset", "--config=nano", "--split=test", "--count", tests, "-o", test)
    show(
        f"Nano, {tests} clips: evaluation",
        timed("evaluate", test, "--backbone=nano", "--controlnet=nano", "-o", folder / "r.json"),
    )


def renderers(python: Path) -> None:
    world = load_config("cogvideox").world.model_copy(update={"frames": 6})  # in all of which something moves
    scene, drawn = make_episode(world, "interactions", "train", 0), []
    raycast.render(world, scene)
    fast = seconds(lambda: drawn.append(raycast.render(world, scene)[1]))
    slow = seconds(lambda: drawn.append(blender.render(world, scene, python)[1]))
    show("A 720x480 frame: fast renderer, on one core", fast / world.frames)
    show("A 720x480 frame: Cycles, on all cores", slow / world.frames)
    show("Cycles / fast", slow / fast, "x", ">= 100")
    show(
        "Lowest IoU of a body between them",
        min(iou(*(each == n + 1 for each in drawn)) for n in range(len(scene.bodies))),
        "",
        ">= 0.95",
    )


if __name__ == "__main__":
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            nano(Path(scratch), times)
            count = 6 * times
            show(
                f"Paper size, {count} clips: written",
                count / timed("dataset", "--count", count, "-o", Path(scratch) / "big"),
                "a s",
            )
    for argument in sys.argv[1:]:
        renderers(Path(argument))
