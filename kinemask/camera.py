"""A still pinhole camera, which looks at the floor's origin."""

import math

import numpy as np

from .arrows import Size
from .physics import Array


class Camera:
    def __init__(self, size: Size, pitch: float, field_of_view: float, span: float) -> None:
        """Degrees below the horizon, degrees across the picture, and metres across it at the origin."""
        self.pitch, half_angle = pitch, math.radians(field_of_view) / 2
        sin, cos = math.sin(math.radians(pitch)), math.cos(math.radians(pitch))
        self.axes = np.array([[1, 0, 0], [0, -sin, -cos], [0, cos, -sin]])  # right, down and forward
        self.position = -self.axes[2] * span / 2 / math.tan(half_angle)
        self.centre = np.divide(size, 2)
        self.focal = self.centre[0] / math.tan(half_angle)

    def project(self, points: Array) -> Array:
        """(..., 3) in the world to (..., 2) in pixels."""
        local = (points - self.position) @ self.axes.T
        return np.asarray(local[..., :2] / np.maximum(local[..., 2:], 1e-6) * self.focal + self.centre)

    def scale(self, points: Array) -> Array:
        """Pixels to a metre at (..., 3) points."""
        return np.asarray(self.focal / np.maximum((points - self.position) @ self.axes[2], 1e-6))

    def rays(self, pixels: Array) -> Array:
        return np.asarray((pixels - self.centre) / self.focal @ self.axes[:2] + self.axes[2])

    def on_floor(self, pixels: Array) -> Array:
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
