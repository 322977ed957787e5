"""The Motion: where each of a Scene's objects is over time. It knows nothing of pixels or of a video."""

from dataclasses import dataclass

import numpy as np

from ...base.types import Array, Mask

STEP = 1 / 96  # seconds between two poses of a simulation
SLOW_MOTION = 4  # a video's seconds to one of these, since a real slide is over too quickly to follow


@dataclass(frozen=True, eq=False)
class Motion:
    positions: Array  # (T, N, 3): of the centres, in metres
    rotations: Array  # (T, N, 3, 3)
    velocities: Array  # (T, N, 3)
    started: Mask  # (T, N): whether the object has moved yet

    def at(self, steps: Array) -> "Motion":
        """Resampled at these steps, which may be fractions. After the last pose everything stays still."""
        last = len(self.positions) - 1
        before = np.minimum(steps, last).astype(int)
        velocities = resample(self.velocities, steps) * (before < last)[:, None, None]
        return Motion(
            resample(self.positions, steps), resample(self.rotations, steps), velocities, self.started[before]
        )


def resample(values: Array, steps: Array) -> Array:
    """Interpolates linearly along the first axis, and holds the last value beyond its end."""
    last = len(values) - 1
    before = np.minimum(steps, last).astype(int)
    after, weight = np.minimum(before + 1, last), (steps % 1).reshape(-1, *[1] * (values.ndim - 1))
    return np.asarray(values[before] + weight * (values[after] - values[before]))
