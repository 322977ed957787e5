"""Arrows, and the JSON that the editor saves."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import MISSING, asdict, dataclass, fields
from pathlib import Path
from typing import Any

from .base import limits
from .base.files import read_text
from .base.types import Point, Size
from .errors import KineMaskError

VERSIONS = 1, 2  # 2 added `delay`, and is written only if an arrow has one
CANDIDATES = 3  # SAM2 offers three masks for a prompt
FULL_SCALE = 0.25  # an arrow of this share of the picture's width has speed 1
HARDEST_PUSH = 3  # the speed at which a draft stops following an arrow's length. A video model stops at 1.
LONGEST_DELAY = 20  # seconds of video
FURTHEST_HEAD = 20  # in pictures; a sweep can turn a head out of a panorama


@dataclass(frozen=True)
class Arrow:
    """One push. Points run from 0 to 1 across the picture as displayed, from its top left."""

    tail: Point
    head: Point
    lift: float = 0.0  # upward speed, from 0 to 1
    include: tuple[Point, ...] = ()
    exclude: tuple[Point, ...] = ()
    candidate: int = 0  # which of SAM2's masks to take, best first
    delay: float = 0.0  # seconds into the video at which a draft applies it

    def __post_init__(self) -> None:
        for point in (self.tail, *self.include, *self.exclude):
            _check_inside(point)
        if not all(abs(coordinate) < FURTHEST_HEAD for coordinate in self.head):
            raise KineMaskError(f"the head {self.head} looks like pixels, and the picture runs from 0 to 1")
        if not math.dist(self.tail, self.head) > 1e-6:
            raise KineMaskError("it has zero length; drag from the object the way it should go")
        if not 0 <= self.lift <= 1:
            raise KineMaskError(f"lift runs from 0 to 1, not {self.lift}")
        if not 0 <= self.delay <= LONGEST_DELAY:
            raise KineMaskError(f"delay runs from 0 to {LONGEST_DELAY} seconds, not {self.delay}")
        if self.candidate not in range(CANDIDATES):
            raise KineMaskError(f"candidate is 0, 1 or 2, not {self.candidate}")
        if len(self.include) + len(self.exclude) > limits.REFINING_POINTS:
            raise KineMaskError(f"it has more than {limits.REFINING_POINTS} include and exclude points")

    def velocity(self, size: Size) -> tuple[float, float, float]:
        """(up, right, towards the camera) on a picture of this size. Speed along the floor stops at 1."""
        right, towards = self._step(size)
        excess = max(1.0, math.hypot(right, towards))
        return self.lift, right / excess, towards / excess

    def speed(self, size: Size) -> float:
        """Along the floor, as a draft takes it, which may be above 1."""
        return min(math.hypot(*self._step(size)), HARDEST_PUSH)

    def _step(self, size: Size) -> Point:
        right, down = ((head - tail) / FULL_SCALE for tail, head in zip(self.tail, self.head, strict=True))
        return right, down * size[1] / size[0]


def parse_arrows(text: str) -> tuple[Arrow, ...]:
    """Reads the editor's JSON, which holds no arrow until one is drawn."""
    document = _load(text)
    _check_keys(document, "The arrows' JSON", needed={"version", "arrows"}, optional=set())
    if document["version"] not in VERSIONS:
        raise KineMaskError(
            f"The arrows' JSON has version {document['version']!r:.20}, and this release reads 1 and 2."
        )
    if not isinstance(document["arrows"], list):
        raise KineMaskError('In the arrows\' JSON, "arrows" must be a list.')
    if document["arrows"]:
        check_count(document["arrows"])
    return tuple(_arrow(entry, number) for number, entry in enumerate(document["arrows"], 1))


def read_arrows(path: Path) -> tuple[Arrow, ...]:
    return parse_arrows(read_text(path))


def dump_arrows(arrows: Sequence[Arrow]) -> str:
    defaults = {field.name: field.default for field in fields(Arrow)}
    entries = [{key: value for key, value in asdict(arrow).items() if value != defaults[key]} for arrow in arrows]
    return json.dumps({"version": 1 + any(arrow.delay for arrow in arrows), "arrows": entries})


def arrow_from_pixels(text: str, size: Size) -> Arrow:
    """Reads the command line's X0,Y0,X1,Y1."""
    width, height = size
    try:
        x0, y0, x1, y1 = (float(number) for number in re.split("[,\uff0c]", text))
    except ValueError:
        raise KineMaskError(f"An arrow is four numbers, X0,Y0,X1,Y1 in pixels, not {text!r:.60}.") from None
    ends = (x0, y0), (x1, y1)
    if any(0 <= min(end) <= max(end) <= 1 and any(value % 1 for value in end) for end in ends):
        raise KineMaskError(
            f"The arrow {text!r:.60} looks like fractions, and --arrow takes pixels of this {width}x{height} picture."
        )
    if not all(0 <= x <= width for x in (x0, x1)) or not all(0 <= y <= height for y in (y0, y1)):
        raise KineMaskError(f"The arrow {text!r:.60} is outside the picture, which is {width}x{height}.")
    try:
        return Arrow((x0 / width, y0 / height), (x1 / width, y1 / height))
    except KineMaskError as error:
        raise KineMaskError(f"The arrow {text!r:.60}: {error}.") from None


def check_count(arrows: Sequence[object]) -> None:
    if not arrows:
        raise KineMaskError("There is no arrow yet. Drag from an object the way it should go.")
    if len(arrows) > limits.ARROWS:
        raise KineMaskError(f"There are {len(arrows)} arrows, and the limit is {limits.ARROWS}.")


def _load(text: str) -> Any:
    if len(text) > limits.ARROWS_JSON_CHARACTERS:
        raise KineMaskError(f"The arrows' JSON is longer than the limit of {limits.ARROWS_JSON_CHARACTERS} characters.")
    try:
        return json.loads(text.lstrip("\ufeff").strip() or dump_arrows([]), object_pairs_hook=_unique_keys)
    except RecursionError:
        raise KineMaskError("The arrows' JSON is nested too deeply.") from None
    except ValueError as error:
        raise KineMaskError(f"The arrows are not valid JSON: {error}.") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries:
            raise KineMaskError(f"The arrows' JSON gives {key!r:.40} twice.")
        entries[key] = value
    return entries


def _check_keys(entry: Any, name: str, needed: set[str], optional: set[str]) -> None:
    if not isinstance(entry, dict):
        raise KineMaskError(f"{name} must be an object with the keys {' and '.join(sorted(needed))}.")
    if unknown := sorted(entry.keys() - needed - optional):
        known = ", ".join(sorted(needed | optional))
        raise KineMaskError(f"{name} has the unknown key {unknown[0]!r:.40}. The keys are {known}.")
    if missing := sorted(needed - entry.keys()):
        raise KineMaskError(f"{name} lacks the key {missing[0]!r}.")


def _arrow(entry: Any, number: int) -> Arrow:
    needed = {field.name for field in fields(Arrow) if field.default is MISSING}
    _check_keys(entry, f"Arrow {number}", needed, optional={field.name for field in fields(Arrow)})
    try:
        return Arrow(
            tail=_point(entry["tail"]),
            head=_point(entry["head"]),
            lift=_number(entry.get("lift", 0)),
            include=_points(entry.get("include", [])),
            exclude=_points(entry.get("exclude", [])),
            candidate=_whole(entry.get("candidate", 0)),
            delay=_number(entry.get("delay", 0)),
        )
    except KineMaskError as error:
        raise KineMaskError(f"Arrow {number}: {error}.") from None


def _number(value: Any) -> float:
    if type(value) not in (int, float) or not abs(value) < 1e9:
        raise KineMaskError(f"{value!r:.40} is not a number in range")
    return float(value)


def _whole(value: Any) -> int:
    if not _number(value).is_integer():
        raise KineMaskError(f"{value} is not a whole number")
    return int(value)


def _point(value: Any) -> Point:
    if not isinstance(value, list) or len(value) != 2:
        raise KineMaskError(f"a point is [x, y], not {value!r:.40}")
    point = _number(value[0]), _number(value[1])
    _check_inside(point)
    return point


def _points(value: Any) -> tuple[Point, ...]:
    if not isinstance(value, list):
        raise KineMaskError(f"include and exclude are lists of points, not {value!r:.40}")
    return tuple(_point(point) for point in value)


def _check_inside(point: Point) -> None:
    if not all(0 <= coordinate <= 1 for coordinate in point):
        raise KineMaskError(f"the point ({point[0]:g}, {point[1]:g}) is outside the picture, which runs from 0 to 1")
