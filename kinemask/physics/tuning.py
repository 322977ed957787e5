"""A user's settings for a draft. They are checked without importing the simulator or SAM2."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..base import limits
from ..base.types import Array, Mask, Size
from ..errors import KineMaskError
from ..push import as_masks, check_mask_size, check_not_inverted
from .impulses import USUAL_FRICTION

SHAPE_SLACK = 0.03  # the share by which the depth's shape may differ from the picture's, as a model's rounding makes it
LEAST_KNOWN = 0.02  # of the depth's points
# In a camera's points x / z follows the column and y / z the row, with this correlation, and neither passes this.
PINHOLE_FIT, WIDEST_SLOPE = 0.97, 12
RANGES = {"friction": (0.05, 2.0), "bounce": (0.0, 0.95), "camera_angle": (10.0, 90.0), "mass": (0.01, 100.0)}


@dataclass(frozen=True, eq=False)
class Tuning:
    friction: float = USUAL_FRICTION
    bounce: float = 0.35  # the share of their closing speed at which two objects part
    masses: Sequence[float] = ()  # factors on what each object's size gives, in the preview's order
    camera_angle: float | None = None  # degrees below the horizon, in place of the guess
    objects: Mask | None = None  # (K, H, W): objects to add. With `surface` too, or if K is 0, no other is found.
    surface: Mask | None = None  # (H, W): the top of what they stand on
    points: Array | None = None  # (h, w, 3): what each pixel shows, with x right, y down and z forward, or infinity

    def __post_init__(self) -> None:
        if self.objects is not None:
            object.__setattr__(self, "objects", as_masks(self.objects))
        if self.surface is not None:
            object.__setattr__(self, "surface", as_masks(self.surface).any(axis=0))
        given = [("friction", self.friction), ("bounce", self.bounce), ("camera_angle", self.camera_angle)]
        for name, value in [*given, *(("mass", mass) for mass in self.masses)]:
            low, high = RANGES[name]
            if value is not None and not low <= value <= high:
                raise KineMaskError(f"The {name.replace('_', ' ')} runs from {low:g} to {high:g}, not {value:g}.")

    def check(self, size: Size) -> None:
        """Refuses masks that do not suit a picture of this size."""
        if self.objects is not None and len(self.objects):
            check_mask_size(self.objects, size, "objects' mask")
            if len(self.objects) > limits.OBJECTS:
                raise KineMaskError(f"There are {len(self.objects)} objects, and the limit is {limits.OBJECTS}.")
            check_not_inverted(self.objects)
        if self.points is not None:
            _check_points(np.asarray(self.points), size)
        if self.surface is not None:
            check_mask_size(self.surface[None], size, "surface's mask")
            if not self.surface.any():
                raise KineMaskError("The surface's mask is empty. Paint the top of what the objects stand on.")


def _check_points(points: Array, size: Size) -> None:
    if points.ndim != 3 or points.shape[2] != 3 or min(points.shape) < 2:
        raise KineMaskError(f"The depth must have the shape (height, width, 3), not {points.shape}.")
    if points.dtype.kind not in "fi":
        raise KineMaskError(f"The depth must be signed numbers, since x and y are 0 in its middle, not {points.dtype}.")
    height, width, _ = points.shape
    if abs(width / height * size[1] / size[0] - 1) > SHAPE_SLACK:
        raise KineMaskError(
            f"The depth is {width}x{height}, which is not the shape of the picture, {size[0]}x{size[1]}."
        )
    sample = points[:: 1 + height // 64, :: 1 + width // 64].astype(float)
    known = np.isfinite(sample).all(axis=2) & (sample[..., 2] > 0)
    if known.mean() < LEAST_KNOWN:
        raise KineMaskError("The depth has hardly a point in front of the camera. Its z must point forward.")
    slopes, places = sample[known, :2] / sample[known, 2:], np.argwhere(known)[:, ::-1]
    with np.errstate(invalid="ignore", divide="ignore"):
        fits = np.array([np.corrcoef(slopes[:, axis], places[:, axis])[0, 1] for axis in (0, 1)])
    if not (fits > PINHOLE_FIT).all() or np.abs(slopes).max() > WIDEST_SLOPE:
        raise KineMaskError("The depth is not a camera's points. Its x must point right and its y down, in z's unit.")
