"""SAM2: from an arrow's tail to the whole object."""

from .candidates import Candidate
from .segmenter import Segmenter, object_mask
from .views import View

__all__ = ["Candidate", "Segmenter", "View", "object_mask"]
