"""Reads a picture, and fits it and everything drawn on it to a video's size with one transform."""

import hashlib
import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from .base import limits
from .base.types import Box, Mask, PixelBox, Point, Size
from .errors import KineMaskError, first_line

SAM2_SIDE = 1024  # SAM2 sees every picture stretched to this square
PANORAMA = 2.5  # the ratio of sides above which a picture is a panorama. A cinema screen's is 2.4.


def read_picture(path: Path | str) -> Image.Image:
    """The picture as a viewer shows it: upright, in 8-bit sRGB, and on white where it is transparent."""
    with open_picture(path) as file:
        return displayed(ImageOps.exif_transpose(file))


@contextmanager
def open_picture(path: Path | str) -> Iterator[Image.Image]:
    """A still picture of a size that we accept, not yet decoded."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            file = Image.open(path)
        with file:
            check_size(file.size)
            if getattr(file, "is_animated", False) and file.format != "MPO":  # a phone's JPEG with a depth map
                raise KineMaskError(f"{Path(path).name} holds several frames. Save the one to push as a picture.")
            yield file
    except UnidentifiedImageError:
        suffix = Path(path).suffix.lower()
        known = not suffix or suffix in Image.registered_extensions()
        reason = (
            "it is damaged, or of another format than its name says" if known else f"{suffix[1:].upper()} is not read"
        )
        raise KineMaskError(f"Cannot read the picture {Path(path).name}: {reason}. Save it as PNG or JPEG.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise KineMaskError(f"Cannot read the picture {Path(path).name}: {reason}") from None


def check_size(size: Size) -> None:
    if size[0] * size[1] > limits.PICTURE_PIXELS:
        raise KineMaskError(
            f"The picture is {size[0]}x{size[1]}, and the limit is {limits.PICTURE_PIXELS // 10**6} megapixels."
        )


def displayed(picture: Image.Image) -> Image.Image:
    """In 8-bit sRGB, on white. A picture that is so already is returned as it is."""
    profile = picture.info.get("icc_profile")
    if picture.mode == "RGB" and not profile and not picture.has_transparency_data:
        return picture
    if picture.mode.startswith(("I", "F")):
        picture = _eight_bit_grey(picture)
    clear = picture.convert("RGBA") if picture.has_transparency_data else None
    if picture.mode not in ("RGB", "L", "CMYK", "LAB"):
        picture = (clear or picture).convert("L" if picture.mode in ("1", "LA") else "RGB")
    shown = _in_srgb(picture, profile)
    if clear:
        shown.paste("white", mask=ImageOps.invert(clear.getchannel("A")))
    shown.info = {}
    return shown


def _eight_bit_grey(picture: Image.Image) -> Image.Image:
    """Pillow would clip 16-bit grey to white, and floating-point grey to black."""
    values = np.asarray(picture)
    # White is 65535 in a 16-bit file. In other modes it is guessed from the largest value.
    white = (
        65535 if picture.mode.startswith("I;16") else next((top for top in (1, 255) if values.max() < 1.5 * top), 65535)
    )
    grey = Image.fromarray(np.rint(values * np.float32(255 / white)).clip(0, 255).astype(np.uint8))
    if "transparency" in picture.info:
        grey.putalpha(Image.fromarray(values != picture.info["transparency"]))
    return grey


def _in_srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    # Viewers also ignore a profile that is damaged, or made for another colour model.
    with suppress(ImageCms.PyCMSError, OSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile or b""))
        return ImageCms.profileToProfile(picture, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or picture
    return picture.convert("RGB")


def shrunk_size(size: Size, side: int) -> Size:
    """The same shape, with a longer side of at most `side`."""
    scale = min(1.0, side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def shrunk(picture: Image.Image, side: int) -> Image.Image:
    return picture.resize(shrunk_size(picture.size, side), Image.Resampling.BICUBIC, reducing_gap=2.0)


def is_panorama(size: Size) -> bool:
    return max(size) > PANORAMA * min(size)


def squared(picture: Image.Image) -> Image.Image:
    return picture.resize((SAM2_SIDE, SAM2_SIDE), Image.Resampling.BILINEAR, reducing_gap=2.0)


def as_seen(picture: Image.Image) -> Image.Image:
    """All that SAM2 sees of a picture. Selecting on this gives the same masks as on the picture itself."""
    if is_panorama(picture.size):  # seen window by window, so it keeps its shape
        return shrunk(picture, math.ceil(SAM2_SIDE * max(picture.size) / min(picture.size)))
    return squared(picture)


def digest(picture: Image.Image) -> str:
    return hashlib.sha256(repr(picture.size).encode() + picture.tobytes()).hexdigest()[:24]


def bounds(mask: Mask) -> PixelBox:
    """The box around a mask that is not empty."""
    columns, rows = np.flatnonzero(mask.any(axis=0)), np.flatnonzero(mask.any(axis=1))
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


def border_share(mask: Mask) -> float:
    """How much of the picture's border a mask covers, each side counting alike."""
    return float(np.mean([side.mean() for side in (mask[0], mask[-1], mask[:, 0], mask[:, -1])]))


@dataclass(frozen=True)
class Fit:
    """The window of a picture that fills a video. It scales both axes alike, so angles are kept."""

    source: Size
    target: Size
    window: Box  # in the source's pixels; where it overhangs the source, the video has black bars

    @classmethod
    def keeping(cls, keep: Box, source: Size, target: Size) -> "Fit":
        """Crops as near the centre as it can without cutting `keep`, and zooms out only if it must."""
        step = min(source[0] / target[0], source[1] / target[1])  # source pixels to a target pixel
        if all(0 <= have - want <= 1 for have, want in zip(source, target, strict=True)):
            step = 1.0  # dropping an odd row or column needs no resampling
        else:
            step = max(step, (keep[2] - keep[0]) / target[0], (keep[3] - keep[1]) / target[1])
        width, height = target[0] * step, target[1] * step
        left, top = _place(width, source[0], keep[0], keep[2]), _place(height, source[1], keep[1], keep[3])
        return cls(source, target, (left, top, left + width, top + height))

    @property
    def scale(self) -> float:
        return self.target[0] / (self.window[2] - self.window[0])

    @property
    def centred(self) -> bool:
        """Whether this is the plain centre crop, which other tools make, to within 1% of the video."""
        middle = np.divide(self.source, 2)
        plain = Fit.keeping((*middle, *middle), self.source, self.target)
        return bool(np.abs(np.subtract(self.window, plain.window)).max() * self.scale <= 0.01 * max(self.target))

    def to_target(self, point: Point) -> Point:
        return (point[0] - self.window[0]) * self.scale, (point[1] - self.window[1]) * self.scale

    def to_source(self, point: Point) -> Point:
        return point[0] / self.scale + self.window[0], point[1] / self.scale + self.window[1]

    def image(self, image: Image.Image, resample: Image.Resampling = Image.Resampling.LANCZOS) -> Image.Image:
        """Fits anything that covers the source, whatever its own resolution."""
        left, top = (max(0, round(edge)) for edge in self.to_target((0, 0)))
        right, bottom = (
            min(side, round(edge)) for side, edge in zip(self.target, self.to_target(self.source), strict=True)
        )
        right, bottom = max(right, left + 1), max(bottom, top + 1)
        corners = np.array([self.to_source((left, top)), self.to_source((right, bottom))])
        x0, y0, x1, y1 = (corners * np.divide(image.size, self.source)).clip(0, image.size).ravel()
        fitted = Image.new(image.mode, self.target)
        fitted.paste(
            image.resize((right - left, bottom - top), resample, (x0, y0, x1, y1), reducing_gap=3.0), (left, top)
        )
        return fitted

    def mask(self, mask: Mask) -> Mask:
        coverage = np.asarray(self.image(Image.fromarray(mask).convert("L"), Image.Resampling.BILINEAR))
        # The threshold is half of the highest coverage, so that an object thinner than a target pixel survives.
        return np.asarray(coverage > coverage.max() // 2)


def _place(length: float, room: int, low: float, high: float) -> float:
    """Where a window starts along one axis: centred, then moved to hold low..high."""
    centred = (room - length) / 2
    if length >= room:
        return centred
    return max(0.0, min(max(math.floor(centred), high - length), low, room - length))
