"""The same push at several speeds or in several directions, as in the paper's velocity study."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..arrows import FULL_SCALE, HARDEST_PUSH, Arrow, check_count
from ..base import limits
from ..base.lists import ambiguous, parse_numbers
from ..base.types import Size
from ..errors import KineMaskError


def parse_sweep(text: str, name: str) -> list[float]:
    """A list of speeds or turns. 22,5 or a repeated number suggests decimal commas, and is refused."""
    numbers = parse_numbers(text, name)
    if re.fullmatch(r"\W*\d+,[1-9]\W*", text) or (re.search(r"\d,\d", text) and len(set(numbers)) < len(numbers)):
        raise ambiguous(text, name)
    return numbers


def variations(speeds: Sequence[float], turns: Sequence[float]) -> list[str]:
    """A name for each video of a sweep, in the order of `sweep`."""
    speed_names, turn_names = [f"_speed{speed:g}" for speed in speeds], [f"_turn{turn:g}" for turn in turns]
    return [speed + turn for speed in speed_names or [""] for turn in turn_names or [""]]


def sweep(
    arrows: Sequence[Arrow], size: Size, speeds: Sequence[float] = (), turns: Sequence[float] = ()
) -> list[tuple[Arrow, ...]]:
    """Each speed, in percent of full scale, with each clockwise turn in degrees.

    The fastest arrow takes the speed and the others keep their proportion. Tails do not move, so the masks are reused.
    """
    check_count(arrows)
    if (count := max(1, len(speeds)) * max(1, len(turns))) > limits.SWEEP_VIDEOS:
        raise KineMaskError(f"This sweep has {count} videos, and the limit is {limits.SWEEP_VIDEOS}.")
    for speed in speeds:
        if not 2 <= speed <= 100 * HARDEST_PUSH:  # not from 0, so that "0.5, 1" is caught as a slip for "50, 100"
            raise KineMaskError(f"A speed is a percentage from 2 to {100 * HARDEST_PUSH}, not {speed:g}.")
    fastest = max(arrow.speed(size) for arrow in arrows)
    factors = [speed / 100 / fastest for speed in speeds] or [1.0]
    return [
        tuple(_varied(arrow, size, factor, turn) for arrow in arrows) for factor in factors for turn in turns or [0]
    ]


def _varied(arrow: Arrow, size: Size, factor: float, turn: float) -> Arrow:
    _, right, towards = arrow.velocity(size)
    step = complex(right, towards) * max(1, arrow.speed(size)) * factor * FULL_SCALE * 1j ** (turn / 90)
    return replace(arrow, head=(arrow.tail[0] + step.real, arrow.tail[1] + step.imag * size[0] / size[1]))
