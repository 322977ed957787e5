"""SAM2: from an arrow's tail to the whole object."""

from .candidates import CELLS, CRISPNESS_POWER, Candidate, convexity
from .segmenter import Segmenter, object_mask
from .things import things
from .views import View

__all__ = ["CELLS", "CRISPNESS_POWER", "Candidate", "Segmenter", "View", "convexity", "object_mask", "things"]
