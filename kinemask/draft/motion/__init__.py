"""From a Scene and its pushes to a Motion."""

from .dynamics import move
from .records import Motion

__all__ = ["Motion", "move"]
