"""Videos, in memory and as H.264."""

import io
import math
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray

from . import catalog, limits
from .arrows import Size
from .errors import KineMaskError
from .files import replacing

MEGAPIXEL = 1024 * 1024  # as ComfyUI counts it
# Without the last, x264 gives other bytes for the same frames from one run to the next.
X264 = {"crf": "17", "preset": "veryfast", "x264-params": "cpu-independent=1"}


@dataclass(frozen=True, eq=False)
class Video:
    frames: NDArray[np.uint8] | NDArray[np.float32]  # (T, H, W, 3): 0 to 255, or 0 to 1 as a model made them
    fps: int

    def as_float(self) -> NDArray[np.float32]:
        if self.frames.dtype == np.uint8:
            return np.divide(self.frames, 255, dtype=np.float32)
        return np.asarray(self.frames, np.float32)

    def as_bytes(self) -> NDArray[np.uint8]:
        if self.frames.dtype == np.uint8:
            return np.asarray(self.frames, np.uint8)
        return np.stack([np.rint(frame * 255).astype(np.uint8) for frame in self.frames])

    def mp4(self, threads: int = 0) -> bytes:
        """H.264. Its bytes depend on the thread count, which by default is the machine's."""
        buffer = io.BytesIO()
        with av.open(buffer, "w", format="mp4") as container:
            stream = container.add_stream("libx264", rate=self.fps, options=X264)
            codec = stream.codec_context
            codec.thread_count = threads
            codec.height, codec.width = self.frames.shape[1:3]
            # Players guess at an untagged video, and some decoders ignore the tag and take BT.601. This suits both.
            codec.pix_fmt, codec.colorspace, codec.color_range = "yuv420p", Colorspace.ITU601, ColorRange.MPEG
            codec.color_primaries, codec.color_trc = 1, 13  # sRGB's, as H.273 numbers them
            reformatter = VideoReformatter()
            for rgb in self.as_bytes():
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")
                frame = reformatter.reformat(
                    frame, format="yuv420p", dst_colorspace=Colorspace.ITU601, dst_color_range=ColorRange.MPEG
                )
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return buffer.getvalue()

    def save(self, path: Path | str) -> None:
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(self.mp4())


def read_video(path: Path) -> Video:
    try:
        with av.open(path) as container:
            stream, reformatter = container.streams.video[0], VideoReformatter()
            frames = [reformatter.reformat(frame, format="rgb24").to_ndarray() for frame in container.decode(stream)]
            return Video(np.stack(frames).astype(np.uint8, copy=False), round(float(stream.average_rate or 0)))
    except (av.FFmpegError, IndexError, ValueError) as error:
        raise KineMaskError(f"Cannot read the video {path}: {getattr(error, 'strerror', error)}") from None


def check_shape(size: Size, frames: int) -> None:
    """What any video of ours must satisfy, whoever makes it."""
    width, height = size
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
    frames: int = catalog.DRAFT_FRAMES,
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
