"""Tells a table, floor or wall from an object, by how its mask meets the picture's border."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ..base.types import Mask
from ..picture import border_share, bounds
from .candidates import Candidate

GRID = 256  # masks are judged on a square of this side
CORNER = 6  # cells: the side of each of its corners
FILLS_FRAME = 0.97  # of a plain frame's inside: such a mask is a flat object on a plain ground, like a book's cover
VAGUE_STABILITY, VAGUE_AREA = 0.8, 0.7  # a mask below both may be only a patch of a table. Scores run from 0 to 1.
SURER = 0.7, 0.05  # another mask is preferred to it from this confidence, if that is higher by the second figure
CORNER_COVER = 0.4  # of a corner's cells, for a mask to hold that corner
BAND_AREA, BAND_END = 0.3, 0.03  # a band covers less than this of the picture, and more than this of both its sides
ONE_CORNER_AREA, ONE_CORNER_BORDER = (
    0.6,
    0.2,
)  # a backdrop with one corner has less area than a close-up, and more border
FRAME_CONTRAST = 8  # levels of 255 by which a picture differs from its frame, which is above JPEG's noise
FRAME_SKEW = 4  # cells by which a frame's opposite bars may differ
FRAME_STRAIGHT = 0.9  # of the inside's border must differ from the frame, or it is an object on a plain ground
Window = tuple[slice, slice]


def is_backdrop(chosen: Candidate, offered: Sequence[Candidate], picture: Image.Image) -> bool:
    window = _inside_frame(picture)

    def runs_out(candidate: Candidate) -> bool:
        mask = candidate.mask((GRID, GRID))
        return _runs_out(mask if mask[window].mean() > FILLS_FRAME else mask[window])

    # The most whole mask may be a vague patch of a table, while SAM2 is surer of the table itself.
    is_vague = chosen is offered[0] and chosen.stability < VAGUE_STABILITY and chosen.area < VAGUE_AREA
    surer = [each for each in offered if is_vague and each.confidence > max(SURER[0], chosen.confidence + SURER[1])]
    return runs_out(chosen) or any(each.area > chosen.area and runs_out(each) for each in surer)


def _runs_out(mask: Mask) -> bool:
    """An object in close-up may touch every side too, but it is large, and leaves the corners free."""
    mask = mask[2:-2, 2:-2]  # SAM2's outermost logits are weak
    ends, area = (slice(CORNER), slice(-CORNER, None)), mask.mean()
    corners = sum(int(mask[rows, columns].mean() > CORNER_COVER) for rows in ends for columns in ends)
    is_band = area < BAND_AREA and min(mask[:, 0].mean(), mask[:, -1].mean()) > BAND_END
    return bool(
        corners >= 2 or is_band or (corners == 1 and area < ONE_CORNER_AREA and border_share(mask) > ONE_CORNER_BORDER)
    )


def _inside_frame(picture: Image.Image) -> Window:
    """The picture inside the plain border or bars of a print or screenshot, which are straight and symmetric."""
    pixels = np.asarray(picture.resize((GRID, GRID), Image.Resampling.BOX), np.int16)
    differs = np.abs(pixels - pixels[0, 0]).max(axis=2) > FRAME_CONTRAST
    if differs.any():
        left, top, right, bottom = bounds(differs)
        window = slice(top, bottom), slice(left, right)
        is_even = abs(left + right - GRID) < FRAME_SKEW and abs(top + bottom - GRID) < FRAME_SKEW
        if is_even and min(right - left, bottom - top) > GRID / 4 and border_share(differs[window]) > FRAME_STRAIGHT:
            return window
    return slice(None), slice(None)
