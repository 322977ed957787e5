"""SAM2: from an arrow's tail to the whole object."""

from .candidates import CRISPNESS_POWER, Candidate
from .segmenter import Segmenter, object_mask
from .views import View

__all__ = ["CRISPNESS_POWER", "Candidate", "Segmenter", "View", "object_mask"]
