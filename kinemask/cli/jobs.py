"""The options that name a picture, its arrows and its masks, and reading them before any model loads."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np
from click.core import ParameterSource
from PIL import Image

from ..arrows import Arrow, arrow_from_pixels, check_count, read_arrows
from ..base import defaults
from ..base.files import check_output
from ..base.lists import parse_masses
from ..base.types import Array, Bytes, Mask, Size
from ..errors import KineMaskError, first_line
from ..physics.tuning import Tuning
from ..picture import read_picture
from ..push import Push, check_mask_size
from .base import PATH
from .mask_files import read_labels

if TYPE_CHECKING:
    from ..runtime import Runtime
    from ..selection import Segmenter

Command = Callable[..., None]
_PHYSICS = ("friction", "bounce", "camera_angle")


def parse_size(_context: click.Context, _option: click.Parameter, text: str | None) -> Size | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7]\s*(\d{1,9})\s*", text)):
        raise click.BadParameter(f"write it as WIDTHxHEIGHT, such as 720x480, not {text!r}.")
    return int(match[1]), int(match[2])


def combined(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several of click's decorators as one."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


push_options = combined(
    click.argument("picture", type=PATH),
    click.option("--arrow", multiple=True, metavar="X0,Y0,X1,Y1", help="Tail and head in pixels. Repeatable."),
    click.option("--arrows", "arrows_file", type=PATH, help="A file of the editor's JSON, instead of --arrow."),
    click.option("--sam2", default=defaults.SAM2_MODELS[0], metavar="NAME|FILE", help="The model that selects."),
    click.option("-o", "--output", type=PATH, required=True, help="The file to write or replace."),
)
tuning_options = combined(
    click.option(
        "--masks", type=PATH, help="Your own, as `select` writes them. Higher numbers mark the other objects."
    ),
    click.option("--surface", type=PATH, help="A mask of the top of what the objects stand on."),
    click.option("--points", type=PATH, help="The picture's depth, as an .npy file of 3D points. It replaces guesses."),
    click.option("--friction", default=Tuning.friction, help="More stops a slide sooner, and topples more."),
    click.option("--bounce", default=Tuning.bounce, help="The share of their closing speed at which objects part."),
    click.option(
        "--masses", default="", metavar="A,B,...", help="Factors on the objects' weights, as they are numbered."
    ),
    click.option("--camera-angle", type=float, help="Degrees below the horizon. By default it is guessed."),
)


def refuse_tuning(reason: str) -> None:
    for name in (*_PHYSICS, "masses", "surface", "points"):
        if click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT:
            raise KineMaskError(f"--{name.replace('_', '-')} would do nothing: {reason}.")


@dataclass(frozen=True, eq=False)
class Job:
    picture: Image.Image
    arrows: Sequence[Arrow]
    given: Push | None  # if the user brought the masks
    tuning: Tuning
    sam2: str
    output: Path

    @cached_property
    def segmenter(self) -> "Segmenter":
        from ..selection import Segmenter

        return Segmenter(self.sam2)

    def push(self, runtime: "Runtime") -> Push:
        return self.given or Push.of(
            self.picture, self.arrows, self.segmenter.select(self.picture, self.arrows, runtime)
        )


def read_job(suffix: str, options: dict[str, Any], extras: dict[str, Path | None] | None = None) -> Job:
    """Takes its options out of `options`. `extras` are further outputs, by their suffixes."""
    files = {name: options.pop(name, None) for name in ("picture", "arrows_file", "masks", "surface", "points")}
    typed, sam2, output = (options.pop(name) for name in ("arrow", "sam2", "output"))
    if bool(typed) == bool(files["arrows_file"]):
        raise KineMaskError("Give either --arrow X0,Y0,X1,Y1 or --arrows FILE.")
    for ending, path in ({suffix: output} | (extras or {})).items():
        if path:
            check_output(path, ending, [Path(sam2), *filter(None, files.values())])
    picture = read_picture(files["picture"])
    arrows = [arrow_from_pixels(text, picture.size) for text in typed] or read_arrows(files["arrows_file"])
    check_count(arrows)
    given, objects = _read_masks(files["masks"], picture, arrows) if files["masks"] else (None, None)
    surface = read_labels(files["surface"]) > 0 if files["surface"] else None
    physics = {name: options.pop(name) for name in _PHYSICS if name in options}
    masses = parse_masses(options.pop("masses", ""))
    points = _read_points(files["points"]) if files["points"] else None
    tuning = Tuning(**physics, masses=masses, objects=objects, surface=surface, points=points)
    tuning.check(picture.size)
    return Job(picture, arrows, given, tuning, sam2, output)


def _read_points(path: Path) -> Array:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except Exception as error:  # NumPy parses a damaged header as Python, which can raise anything
        raise KineMaskError(f"Cannot read {path} as one array from numpy.save: {first_line(error)}") from None


def _read_masks(path: Path, picture: Image.Image, arrows: Sequence[Arrow]) -> tuple[Push, Mask | None]:
    labels = read_labels(path)
    check_mask_size(labels[None] > 0, picture.size)
    masks = labels == np.arange(1, int(labels.max(initial=1)) + 1)[:, None, None]
    pushed = masks[: len(arrows)]
    if any(arrow.delay for arrow in arrows):  # two arrows may share an object, which can have only one number
        pushed = np.array([_mask_of(arrow, number, labels) for number, arrow in enumerate(arrows, 1)])
    return Push.of(picture, arrows, pushed), masks[len(arrows) :] if len(masks) > len(arrows) else None


def _mask_of(arrow: Arrow, number: int, labels: Bytes) -> Mask:
    """That of its own number or, if the file lacks that, the one under its tail."""
    row, column = (round(share * (side - 1)) for share, side in zip(arrow.tail[::-1], labels.shape, strict=True))
    return np.asarray((labels == (number if number in labels else labels[row, column])) & (labels > 0))
