"""SAM2: from an arrow's tail to the whole object."""

from .candidates import CELLS, CRISPNESS_POWER, Candidate, convexity
from .grouping import instances, may_be_instance
from .segmenter import Segmenter, object_mask
from .views import View

__all__ = [
    "CELLS",
    "CRISPNESS_POWER",
    "Candidate",
    "Segmenter",
    "View",
    "convexity",
    "instances",
    "may_be_instance",
    "object_mask",
]
