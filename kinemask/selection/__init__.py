"""SAM2: from an arrow's tail to the whole object."""

from .segmenter import Candidate, Segmenter, View

__all__ = ["Candidate", "Segmenter", "View"]
