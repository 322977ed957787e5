"""Tells a table, floor or wall from an object, by how its mask meets the picture's border."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ..base.types import Mask
from ..picture import border_share, bounds
from .candidates import Candidate

SIDE = 256  # masks are judged on a square of this side
CORNER = 6  # the side of each of its corners
Window = tuple[slice, slice]


def is_backdrop(chosen: Candidate, offered: Sequence[Candidate], picture: Image.Image) -> bool:
    window = _inside_frame(picture)

    def runs_out(candidate: Candidate) -> bool:
        mask = candidate.mask((SIDE, SIDE))
        # What fills a frame is a flat object on a plain ground, such as a book's cover.
        return _runs_out(mask if mask[window].mean() > 0.97 else mask[window])

    # The most whole mask may be a vague patch of a table, while SAM2 is surer of the table itself.
    is_vague = chosen is offered[0] and chosen.stability < 0.8 and chosen.area < 0.7
    surer = [each for each in offered if is_vague and each.confidence > max(0.7, chosen.confidence + 0.05)]
    return runs_out(chosen) or any(each.area > chosen.area and runs_out(each) for each in surer)


def _runs_out(mask: Mask) -> bool:
    """An object in close-up may touch every side too, but it is large, and leaves the corners free."""
    mask = mask[2:-2, 2:-2]  # SAM2's outermost logits are weak
    ends, area = (slice(CORNER), slice(-CORNER, None)), mask.mean()
    corners = sum(int(mask[rows, columns].mean() > 0.4) for rows in ends for columns in ends)
    is_band = area < 0.3 and min(mask[:, 0].mean(), mask[:, -1].mean()) > 0.03
    return bool(corners >= 2 or is_band or (corners == 1 and area < 0.6 and border_share(mask) > 0.2))


def _inside_frame(picture: Image.Image) -> Window:
    """Without the plain border or the bars of a print or a screenshot. Those are straight, and come in even pairs."""
    pixels = np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BOX), np.int16)
    differs = np.abs(pixels - pixels[0, 0]).max(axis=2) > 8
    if differs.any():
        left, top, right, bottom = bounds(differs)
        window = slice(top, bottom), slice(left, right)
        is_even = abs(left + right - SIDE) < 4 and abs(top + bottom - SIDE) < 4
        if is_even and min(right - left, bottom - top) > SIDE / 4 and border_share(differs[window]) > 0.9:
            return window
    return slice(None), slice(None)
