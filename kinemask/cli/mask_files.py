"""Reads a mask file, as `kinemask select` numbers it or as a person paints it."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ..base import limits
from ..base.types import Mask
from ..errors import KineMaskError
from ..picture import displayed, open_picture

HIGHEST_LABEL = limits.ARROWS + limits.OBJECTS
OPAQUE_SHARE = 0.95  # a file with fewer opaque pixels marks its object by transparency
SMALLEST_PIECE = 0.1  # of the largest piece: less is a speck, and not another object
RAREST_PAINT = 0.05  # of the commonest colour's area: less is an edge or noise, and not another object


def read_labels(path: Path | str) -> NDArray[np.uint8]:
    """Each pixel's object number, or 1 where a plain mask is painted. With transparency, opaque means painted."""
    with open_picture(path) as file:
        picture = ImageOps.exif_transpose(file)
        lossy = file.format not in ("PNG", "TIFF", "BMP", "GIF")
    pixels = np.asarray((picture if picture.has_transparency_data else displayed(picture)).convert("RGBA"))
    opaque = pixels[..., 3] > 127
    colours = pixels[..., :3] * opaque[..., None]
    if not lossy and (numbers := _numbers(picture, colours)) is not None and numbers.any():
        return numbers
    is_cut_out, values = opaque.mean() < OPAQUE_SHARE, colours.max(axis=2)
    if not is_cut_out or _pieces(opaque) > 1:  # one object that is cut out of a photo has any colours
        _check_one_paint(colours, path)
    return np.asarray(opaque if is_cut_out else values > values.max() // 2, np.uint8)


def _pieces(mask: Mask) -> int:
    from scipy import ndimage

    sizes = np.bincount(ndimage.label(mask)[0].ravel())[1:]
    return int(np.sum(sizes > SMALLEST_PIECE * sizes.max(initial=0)))


def _numbers(picture: Image.Image, colours: NDArray[np.uint8]) -> NDArray[np.uint8] | None:
    """The file's values, if they are object numbers. A colour palette's are its indices, as in DAVIS or VOC."""
    is_grey = (colours == colours[..., :1]).all()
    is_indexed = picture.mode.startswith("I") or (
        picture.mode == "P" and not is_grey and not _has_bright_background(picture)
    )
    values = np.asarray(picture) if is_indexed else colours.max(axis=2)
    return values.astype(np.uint8) if values.max() <= HIGHEST_LABEL else None


def _has_bright_background(picture: Image.Image) -> bool:
    return any((picture.getpalette() or ())[:3])


def _check_one_paint(colours: NDArray[np.uint8], path: Path | str) -> None:
    """Two flat colours mean two objects, and nothing says which is the first arrow's."""
    step = max(1, min(colours.shape[:2]) // 200)
    coarse = colours[::step, ::step] // 32
    flat: Mask = (coarse[:-4, :-4] == coarse[4:, :-4]).all(axis=2) & (coarse[:-4, :-4] == coarse[:-4, 4:]).all(axis=2)
    paints, counts = np.unique(coarse[:-4, :-4][flat & (coarse[:-4, :-4].max(axis=2) > 1)], axis=0, return_counts=True)
    if len(counts) and np.ptp(paints[counts > RAREST_PAINT * counts.max()], axis=0).max() > 1:
        raise KineMaskError(
            f"The mask {path} is painted in several colours. Paint one object white on black, or give each object "
            "its number as its grey value, as `kinemask select` does."
        )
