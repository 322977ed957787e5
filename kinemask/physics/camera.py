"""A still pinhole camera, which looks at the floor's origin."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..base.types import Array, Size


@dataclass(frozen=True)
class Camera:
    size: Size  # of its picture
    pitch: float  # degrees below the horizon
    field_of_view: float  # degrees across the picture
    span: float  # metres across the picture, at the origin

    @cached_property
    def axes(self) -> Array:
        """Its right, down and forward, as rows."""
        sin, cos = math.sin(math.radians(self.pitch)), math.cos(math.radians(self.pitch))
        return np.array([[1, 0, 0], [0, -sin, -cos], [0, cos, -sin]])

    @cached_property
    def position(self) -> Array:
        return np.asarray(-self.axes[2] * self.span / 2 / math.tan(math.radians(self.field_of_view) / 2))

    @cached_property
    def centre(self) -> Array:
        return np.divide(self.size, 2)

    @cached_property
    def focal(self) -> float:
        """In pixels."""
        return float(self.centre[0] / math.tan(math.radians(self.field_of_view) / 2))

    def project(self, points: Array) -> Array:
        """(..., 3) in the world to (..., 2) in pixels."""
        local = (points - self.position) @ self.axes.T
        return np.asarray(local[..., :2] / np.maximum(local[..., 2:], 1e-6) * self.focal + self.centre)

    def scale(self, points: Array) -> Array:
        """Pixels to a metre at (..., 3) points."""
        return np.asarray(self.focal / np.maximum((points - self.position) @ self.axes[2], 1e-6))

    def rays(self, pixels: Array) -> Array:
        """The (..., 3) directions through (..., 2) pixels, each of depth 1."""
        return np.asarray((pixels - self.centre) / self.focal @ self.axes[:2] + self.axes[2])

    def on_floor(self, pixels: Array) -> Array:
        """The points of the floor that are seen at these pixels. Those above the horizon land very far away."""
        rays = self.rays(pixels)
        return np.asarray(self.position + rays * (self.position[2] / np.maximum(-rays[..., 2:], 1e-3)))

    def as_arrows(self, positions: Array, velocities: Array) -> Array:
        """World velocities as (up, right, towards the camera).

        The floor's part keeps its speed but points the way that it moves on screen, as a user's arrow does.
        """
        along_floor = velocities * (1, 1, 0)
        seen = self.project(positions + 1e-3 * along_floor) - self.project(positions)
        seen *= np.linalg.norm(along_floor, axis=-1, keepdims=True) / (
            np.linalg.norm(seen, axis=-1, keepdims=True) + 1e-12
        )
        return np.concatenate([velocities[..., 2:], seen], axis=-1)
