"""Configs: the world that clips are made in, and how to train on them."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from ..base import defaults
from ..base.files import read_text
from ..base.video import check_shape
from ..errors import KineMaskError
from ..physics.simulator import TIMESTEP, Shape

BUNDLED = Path(__file__).parents[1] / "configs"


def _ordered[T: (int, float)](pair: tuple[T, T]) -> tuple[T, T]:
    if pair[0] > pair[1]:
        raise ValueError("the lower end comes first")
    return pair


Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(gt=0)]
Share = Annotated[float, Field(gt=0, le=1)]
Objects = Annotated[int, Field(ge=2, le=6)]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)


class World(Record):
    """The defaults look like the paper's training videos. A pair is a range to draw from."""

    size: tuple[Count, Count] = (720, 480)
    frames: Count = 49
    fps: Count = 8
    frame_seconds: Annotated[float, Field(gt=0, le=1)] = 1 / 24  # of simulated time
    timestep: Annotated[float, Field(ge=1e-5, le=0.01)] = TIMESTEP
    span: Positive = 1.0  # metres of floor across the middle of the picture
    pitch: Annotated[float, Field(ge=20, le=90)] = 30  # degrees that the camera looks down
    field_of_view: Annotated[float, Field(ge=1, le=50)] = 35  # degrees across
    plain: bool = False  # flat colours on a grey floor, without light or shadow
    shapes: Annotated[tuple[Shape, ...], Field(min_length=1)] = ("box", "cylinder")
    upright: bool = False
    objects: Annotated[tuple[Objects, Objects], AfterValidator(_ordered)] = (3, 5)
    half_width: Annotated[tuple[Positive, Positive], AfterValidator(_ordered)] = (0.035, 0.065)
    half_height: Annotated[tuple[Positive, Positive], AfterValidator(_ordered)] = (0.03, 0.075)
    most_pushed: Count = 2
    full_speed: Positive = 1.6  # metres a second that a velocity of 1 stands for
    speed: Annotated[tuple[Share, Share], AfterValidator(_ordered)] = (0.3, 1.0)

    @model_validator(mode="after")
    def _can_be_encoded(self) -> Self:
        check_shape(self.size, self.frames)
        return self


class Recipe(Record):
    """The defaults are Force Prompting's, the closest published recipe."""

    steps: Count = 5000  # a stage
    batch: Count = 8  # in all, over every process and accumulation
    micro_batch: Count = 1  # what one process holds at once
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: Positive = 1e-5
    weight_decay: Annotated[float, Field(ge=0)] = 1e-4
    warmup_steps: Annotated[int, Field(ge=0)] = 250
    precision: Literal["no", "bf16"] = "bf16"
    gradient_checkpointing: bool = True
    offload: bool | None = None  # a ControlNet's optimiser works in RAM. By default only if the GPU is too small
    noise_power: Positive = 1.0  # a noise level is uniform ** this, so below 1 favours high noise
    layers: Count = 8  # of a ControlNet
    control_weight: Positive = defaults.CONTROL_WEIGHT
    first_frame_share: Annotated[float, Field(ge=0, le=1)] = 0.5  # of stage 2's samples, which keep frame 0 alone
    cutoff_power: Positive = 2.0  # the others keep uniform ** this of the frames
    save_every: Count = 250
    sample_every: Count = 1000
    workers: Annotated[int, Field(ge=0)] = 4
    seed: Annotated[int, Field(ge=0)] = 0


class Config(Record):
    backbone: Annotated[str, Field(min_length=1)] = defaults.BACKBONES[0]
    world: World = World()
    controlnet: Recipe = Recipe()
    finetune: Recipe = Recipe()  # for training the backbone itself


def load_config(source: Path | str) -> Config:
    """By a bundled name, or from a TOML file."""
    names = sorted(file.stem for file in BUNDLED.glob("*.toml"))
    path = BUNDLED / f"{source}.toml" if source in names else Path(source)
    if not path.is_file():
        raise KineMaskError(f"The config {source} is neither a file nor one of {', '.join(names)}.")
    if not (text := read_text(path)).strip():
        raise KineMaskError(f"The config {path} is empty.")
    try:
        return validated(Config, tomllib.loads(text), path.name)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise KineMaskError(f"{path.name} is not valid TOML: {error}") from None


def validated[R: Record](record: type[R], content: Any, name: str) -> R:
    try:
        return record.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            raise KineMaskError(f"{name} has the unknown key {key}.") from None
        raise KineMaskError(f"In {name}, {key}: {first['msg']}.") from None


def first_difference(a: Any, b: Any, key: str = "") -> str | None:
    """Names where two nested dictionaries part."""
    if isinstance(a, dict) and isinstance(b, dict):
        found = (first_difference(a.get(name), b.get(name), f"{key}.{name}".lstrip(".")) for name in a | b)
        return next(filter(None, found), None)
    return None if a == b else f"{key} {a}, not {b}"
