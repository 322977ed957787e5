"""The same push at several speeds or in several directions, as in the paper's velocity study."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from . import limits
from .arrows import FULL_SCALE, Arrow, Size, check_count
from .errors import KineMaskError


def parse_numbers(text: str, name: str) -> list[float]:
    """Numbers as people type a list of them: between commas, spaces or lines, perhaps with a unit."""
    words = re.sub(r"[,;%\u00b0\ufeff]", " ", text).replace("\u2212", "-").split()
    for word in words:
        if not re.fullmatch(r"[-+]?(\d{1,6}\.?\d{0,20}|\.\d{1,20})", word):
            raise KineMaskError(f"The {name} hold {word!r:.30}, which is not a number.")
    return [float(word) for word in words]


def sweep(
    arrows: Sequence[Arrow], size: Size, speeds: Sequence[float] = (), turns: Sequence[float] = ()
) -> list[tuple[Arrow, ...]]:
    """Each speed, in percent of full scale, with each clockwise turn in degrees.

    The fastest arrow takes the speed and the others keep their proportion. Tails stay, so masks do too.
    """
    check_count(arrows)
    if (count := max(1, len(speeds)) * max(1, len(turns))) > limits.SWEEP_VIDEOS:
        raise KineMaskError(f"This sweep has {count} videos, and the limit is {limits.SWEEP_VIDEOS}.")
    for speed in speeds:
        if not 2 <= speed <= 100:  # not from 0, so that "0.5, 1" is caught as a slip for "50, 100"
            raise KineMaskError(f"A speed is a percentage from 2 to 100, not {speed:g}.")
    fastest = max(math.hypot(*arrow.velocity(size)[1:]) for arrow in arrows)
    factors = [speed / 100 / fastest for speed in speeds] or [1.0]
    return [
        tuple(_varied(arrow, size, factor, turn) for arrow in arrows) for factor in factors for turn in turns or [0]
    ]


def _varied(arrow: Arrow, size: Size, factor: float, turn: float) -> Arrow:
    _, right, towards = arrow.velocity(size)
    step = complex(right, towards) * factor * FULL_SCALE * 1j ** (turn / 90)
    return replace(arrow, head=(arrow.tail[0] + step.real, arrow.tail[1] + step.imag * size[0] / size[1]))
