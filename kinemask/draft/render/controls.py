"""A draft's motion as the control videos that VACE, Fun-Control and LTX's IC-LoRAs were trained on."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ...base import defaults
from ...base.types import Bytes, Mask, Size
from ...base.video import Video
from ...errors import KineMaskError
from ...runtime import Runtime
from ..scene.geometry import dilate
from .compositing import composite
from .depth import moved_depth, simulated_depth
from .exports import Tracks, tracks
from .staging import Stage

HOLE_MARGIN = 6  # pixels of the Scene's picture: as far as the draft's own filling reaches past an outline
# As VideoX-Fun's CreateTrajectoryBasedOnKJNodes draws them.
SPOT_RADIUS = 50 / math.sqrt(1280 * 720)  # of the square root of the video's area
SPOT_SIGMA = 0.4  # of the radius
# As Lightricks' LTXVDrawTracks draws them: at 1080 lines, from a small red dot 50 frames ago to a large blue one now.
TRAIL_LINES = 1080
TRAIL_FRAMES = 50
TRAIL_RADII = 2, 8
TRAIL_COLOURS = np.array([(255, 0, 0), (0, 255, 0), (0, 255, 255), (0, 0, 255)])


def control_video(
    stage: Stage, kind: str, depth: Image.Image | None = None, rendered: NDArray[np.float32] | None = None
) -> tuple[Video, Mask]:
    """The video, and VACE's (T, H, W) masks of what a model is to generate.

    `depth` is the picture's depth map, white nearest. `rendered`, the draft's frames, saves drawing them again.
    """
    if kind not in defaults.CONTROL_VIDEOS:
        raise KineMaskError(f"A control video is one of {', '.join(defaults.CONTROL_VIDEOS)}, not {kind}.")
    if kind == "vace":
        if stage.size[0] % 16 or stage.size[1] % 16 or (stage.frames - 1) % 4:
            raise KineMaskError(
                "VACE needs sides that are multiples of 16 and 5, 9, 13, ... frames, and the draft has "
                f"{stage.frames} frames of {stage.size[0]}x{stage.size[1]}."
            )
        masks = uncovered(stage)
        frames = Video(composite(stage, Runtime()), stage.fps).as_float() if rendered is None else rendered.copy()
        frames[masks] = 0.5
        return Video(frames, stage.fps), masks
    if kind == "depth":
        drawn = simulated_depth(stage) if depth is None else moved_depth(stage, depth)
    elif kind == "spots":
        drawn = spots(tracks(stage), stage.size)
    else:
        drawn = trails(tracks(stage), stage.size, stage.check)
    return Video(drawn, stage.fps), np.ones(drawn.shape[:3], bool)


def uncovered(stage: Stage) -> Mask:
    """(T, H, W): what the moving objects have uncovered, and so what the draft had to make up."""
    seen, margin = stage.labels, round(HOLE_MARGIN * max(1.0, stage.zoom))
    vacated = np.zeros(seen.shape, bool)
    for index, silhouette in stage.silhouettes.items():
        if (started := stage.motion.started[:, index]).any():
            vacated[started] |= dilate(silhouette.mask, margin)
    return np.asarray(vacated & (seen == 0))


def spots(tracks: Tracks, size: Size) -> Bytes:
    """A white Gaussian spot on the middle of each object that moves."""
    radius = SPOT_RADIUS * math.sqrt(size[0] * size[1])
    _, middles = np.unique(tracks.owners[tracks.owners > 0], return_index=True)
    video = np.zeros((len(tracks.paths), *size[::-1]), np.uint8)
    for frame, points in zip(video, tracks.paths[:, middles], strict=True):
        for point in points:
            (left, top), (right, bottom) = np.rint([point - radius, point + radius + 1]).clip(0, size).astype(int)
            rows, columns = np.ogrid[top:bottom, left:right]
            distance = np.hypot(columns - point[0], rows - point[1]) / radius
            spot = 255 * np.exp(-((distance / SPOT_SIGMA) ** 2) / 2) * (distance < 1)
            frame[top:bottom, left:right] = np.maximum(frame[top:bottom, left:right], spot)
    return np.repeat(video[..., None], 3, axis=3)


def trails(tracks: Tracks, size: Size, check: Callable[[], None] = lambda: None) -> Bytes:
    """Each track's last 50 frames as dots on black."""
    large = np.array(size) * TRAIL_LINES // min(size)
    paths = np.rint(tracks.paths * large / size).astype(int)
    recency = 1 - np.arange(TRAIL_FRAMES + 1) / TRAIL_FRAMES  # by age
    radii = np.interp(recency, (0, 1), TRAIL_RADII)
    colours = np.column_stack([np.interp(recency, np.linspace(0, 1, 4), channel) for channel in TRAIL_COLOURS.T])
    dots = [
        (tuple(np.rint(colour).astype(int).tolist()), _disc(radius))
        for colour, radius in zip(colours, radii, strict=True)
    ]
    video = np.empty((len(paths), *size[::-1], 3), np.uint8)
    for frame in range(len(paths)):
        check()
        canvas = Image.new("RGB", tuple(large.tolist()))
        draw = ImageDraw.Draw(canvas)
        for age in range(min(frame, TRAIL_FRAMES), -1, -1):
            for corner in (paths[frame - age] - TRAIL_RADII[1]).tolist():
                draw.bitmap(corner, dots[age][1], dots[age][0])
        # An affine transform samples without smoothing first, as their resize does.
        steps = large[0] / size[0], 0, 0, 0, large[1] / size[1], 0
        video[frame] = np.asarray(canvas.transform(size, Image.Transform.AFFINE, steps, Image.Resampling.BILINEAR))
    return video


def _disc(radius: float) -> Image.Image:
    offsets = np.arange(-TRAIL_RADII[1], TRAIL_RADII[1] + 1)
    return Image.fromarray(np.hypot(offsets, offsets[:, None]) <= radius)
