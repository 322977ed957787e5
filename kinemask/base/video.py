"""Videos, in memory and as H.264."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray

from ..errors import KineMaskError
from . import defaults, limits
from .files import replacing
from .types import Size

MEGAPIXEL = 1024 * 1024  # as ComfyUI counts it
# Without cpu-independent, x264 gives other bytes for the same frames from one run to the next.
X264 = {"crf": "17", "preset": "veryfast", "x264-params": "cpu-independent=1"}


@dataclass(frozen=True, eq=False)
class Video:
    frames: NDArray[np.uint8] | NDArray[np.float32]  # (T, H, W, 3): 0 to 255, or 0 to 1 as a model made them
    fps: float

    def __post_init__(self) -> None:
        check_rate(self.fps)

    def as_float(self, check: Callable[[], None] = lambda: None) -> NDArray[np.float32]:
        """`check` is called for each frame, and raises if the job has been cancelled."""
        if self.frames.dtype != np.uint8:
            return np.asarray(self.frames, np.float32)
        floats = np.empty(self.frames.shape, np.float32)
        for frame, target in zip(self.frames, floats, strict=True):
            check()
            np.divide(frame, 255, out=target, dtype=np.float32)
        return floats

    def as_bytes(self) -> NDArray[np.uint8]:
        if self.frames.dtype == np.uint8:
            return np.asarray(self.frames, np.uint8)
        return np.stack([_as_bytes(frame) for frame in self.frames])

    def mp4(self, threads: int = 0, check: Callable[[], None] = lambda: None) -> bytes:
        """H.264. Its bytes depend on the thread count, which by default is the machine's."""
        rate = Fraction(float(self.fps)).limit_denominator(1001)
        buffer = io.BytesIO()
        with av.open(buffer, "w", format="mp4") as container:
            stream = container.add_stream("libx264", rate=rate, options=X264)
            codec = stream.codec_context
            codec.thread_count = threads
            codec.height, codec.width = self.frames.shape[1:3]
            # BT.601, tagged as such: players guess at an untagged video, and some ignore the tag and assume BT.601.
            codec.pix_fmt, codec.colorspace, codec.color_range = "yuv420p", Colorspace.ITU601, ColorRange.MPEG
            codec.color_primaries, codec.color_trc = 1, 13  # sRGB's, as H.273 numbers them
            reformatter = VideoReformatter()
            for rgb in self.frames:
                check()
                frame = av.VideoFrame.from_ndarray(_as_bytes(rgb), format="rgb24")
                frame = reformatter.reformat(
                    frame, format="yuv420p", dst_colorspace=Colorspace.ITU601, dst_color_range=ColorRange.MPEG
                )
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return buffer.getvalue()

    def save(self, path: Path | str) -> None:
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(self.mp4())


def _as_bytes(frame: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(frame if frame.dtype == np.uint8 else np.rint(frame * 255), np.uint8)


def read_video(path: Path) -> Video:
    try:
        with av.open(path) as container:
            stream, reformatter = container.streams.video[0], VideoReformatter()
            frames = [reformatter.reformat(frame, format="rgb24").to_ndarray() for frame in container.decode(stream)]
            return Video(np.stack(frames).astype(np.uint8, copy=False), float(stream.average_rate or 1))
    except (av.FFmpegError, IndexError, ValueError) as error:
        raise KineMaskError(f"Cannot read the video {path}: {getattr(error, 'strerror', error)}") from None


def check_rate(fps: float) -> None:
    if not isinstance(fps, Real) or not 0.1 <= float(fps) <= limits.FRAME_RATE:
        raise KineMaskError(f"A frame rate is a number from 0.1 to {limits.FRAME_RATE}, not {fps!r:.30}.")


def check_whole(name: str, *values: object) -> None:
    for value in values:
        if not isinstance(value, Integral):
            raise KineMaskError(f"{name} must be an integer, not {value!r:.30}.")


def check_shape(size: Size, frames: int) -> None:
    """Refuses a size or frame count that no draft or model may make."""
    width, height = size
    check_whole("A video's side", *size)
    check_whole("The frame count", frames)
    if not all(16 <= side <= limits.VIDEO_SIDE and side % 2 == 0 for side in size):
        raise KineMaskError(f"A video's sides are even numbers from 16 to {limits.VIDEO_SIDE}, not {width}x{height}.")
    if not 2 <= frames <= limits.FRAMES:
        raise KineMaskError(f"A video has 2 to {limits.FRAMES} frames, not {frames}.")
    if width * height * frames > limits.VIDEO_PIXELS:
        raise KineMaskError(
            f"{frames} frames of {width}x{height} pass the limit of {limits.VIDEO_PIXELS // 10**6} megapixels a video."
        )


def draft_size(
    picture: Size,
    size: Size | None = None,
    frames: int = defaults.DRAFT_FRAMES,
    megapixels: float = 0,
    multiple: int = 2,
) -> Size:
    """The size asked for, checked. Otherwise the picture's shape at this area, or its own size up to a megapixel."""
    if size is None:
        scale = math.sqrt((megapixels or 1) * MEGAPIXEL / math.prod(picture))
        scale = min(scale if megapixels else min(1.0, scale), limits.VIDEO_SIDE / max(picture))
        step = math.lcm(2, multiple)  # H.264 needs even sides
        whole = round if megapixels else math.floor  # a picture at its own size is trimmed, never enlarged
        counts = (
            min(max(math.ceil(16 / step), whole(side * scale / step)), limits.VIDEO_SIDE // step) for side in picture
        )
        width, height = (count * step for count in counts)
        size = width, height
    check_shape(size, frames)
    return size
