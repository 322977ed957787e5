"""SAM2: from an arrow's tail to the whole object."""

from .candidates import CELLS, CRISPNESS_POWER, Candidate, convexity
from .segmenter import Segmenter, object_mask
from .things import may_be_thing, things
from .views import View

__all__ = [
    "CELLS",
    "CRISPNESS_POWER",
    "Candidate",
    "Segmenter",
    "View",
    "convexity",
    "may_be_thing",
    "object_mask",
    "things",
]
