"""A picture as SAM2 has embedded it, which answers any number of points."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from cachetools import LRUCache
from PIL import Image

from ..arrows import Arrow
from ..base.types import Box, Point
from ..picture import SAM2_SIDE
from .candidates import WHOLE, Candidate, ranked, within
from .decoder import Decoder
from .grouping import (
    BINDING_STABILITY,
    HOPELESS,
    has_object_shape,
    instances,
    is_can,
    is_group,
    is_vouched_for,
    members_of,
)
from .survey import survey
from .wholes import whole_of

if TYPE_CHECKING:
    from transformers import Sam2Model

WINDOW_LENGTH = 2.0  # in a panorama's shorter sides. Windows overlap by half.
# SAM2's first mask is examined as a possible group if it is this much surer of a smaller one. Scores run from 0 to 1.
SURER_OF_PART = 0.25
DOUBTFUL = 0.7  # below this confidence, it is compared with what a survey of the picture finds


class View(ABC):
    picture: Image.Image

    @abstractmethod
    def candidates(
        self, include: Sequence[Point], exclude: Sequence[Point] = (), rough: bool = False
    ) -> list[Candidate]:
        """SAM2's masks for these points, best first. Rough ones have half the resolution, at a quarter of the time."""

    @abstractmethod
    def regions(self, near: Sequence[Point], check: Callable[[], None]) -> list[Candidate]:
        """The masks of everything in the picture. Only a panorama is read `near` these points alone."""

    def offered(self, arrow: Arrow) -> list[Candidate]:
        """Best first. The thing under the tail comes before SAM2's best, if that is a group or only a part."""
        offered = self.candidates((arrow.tail, *arrow.include), arrow.exclude)
        if arrow.include or arrow.exclude:
            return offered
        better = [member for member in self.group_at(arrow.tail) if member.holds(arrow.tail)]
        better = better or self._wholes_at(arrow.tail, offered) or whole_of(self, offered)
        return [*better[:1], *(each for each in offered if each not in better)][: len(offered)]

    def _wholes_at(self, point: Point, offered: Sequence[Candidate]) -> list[Candidate]:
        """A tail on a letter or a seam gives a doubtful part, where a prompt elsewhere gave the whole thing."""
        first = offered[0]
        is_crisp_whole = first.stability > BINDING_STABILITY and first.area == max(each.area for each in offered)
        if first.confidence > DOUBTFUL or is_crisp_whole:
            return []
        held = (each for each in instances(self.regions([point], lambda: None)) if each.holds(point))
        return [each for each in held if each.area > first.area and each.confidence > first.confidence]

    def group_at(self, point: Point) -> list[Candidate]:
        """The members of SAM2's best mask for a point, if that is a group of things."""
        first, *others = self.candidates([point])
        has_part = any(each.area < first.area and each.confidence > first.confidence + SURER_OF_PART for each in others)
        if not has_part or is_can(first):
            return []
        answers = [*others, *survey(self, first)]
        members = members_of(first, answers)
        if not has_object_shape(first) and first.confidence < HOPELESS:  # it is a table with all that is on it
            return members
        return members if is_group(first, members, point) and not is_vouched_for(first, members, answers) else []

    def chosen(self, arrow: Arrow) -> Candidate:
        return self.offered(arrow)[arrow.candidate]


class Embedded(View):
    """A picture that SAM2 sees whole, stretched to its square."""

    def __init__(self, picture: Image.Image, model: "Sam2Model", embedding: list[torch.Tensor]) -> None:
        self.picture = picture
        self._model = model
        self._embedding = embedding
        self._answers: LRUCache[object, list[Candidate]] = LRUCache(maxsize=2**24, getsizeof=_bytes)
        self._regions: list[Candidate] | None = None
        self._lock = threading.Lock()

    def regions(self, near: Sequence[Point], check: Callable[[], None]) -> list[Candidate]:
        if self._regions is None:
            self._regions = survey(self, check=check)
        return self._regions

    def candidates(
        self, include: Sequence[Point], exclude: Sequence[Point] = (), rough: bool = False
    ) -> list[Candidate]:
        key = tuple(include), tuple(exclude), rough
        with self._lock:
            if key not in self._answers:
                self._answers[key] = ranked(self._decode(include, exclude, rough), include, exclude)
            return self._answers[key]

    @cached_property
    def _decoders(self) -> tuple[Decoder, Decoder]:
        """At full resolution, and at half."""
        maps = [*self._embedding, self._model.get_image_wide_positional_embeddings()]
        halved = [torch.nn.functional.avg_pool2d(level, 2) for level in maps]
        return Decoder(self._model, *maps), Decoder(self._model, *halved)

    def _decode(self, include: Sequence[Point], exclude: Sequence[Point], rough: bool) -> list[Candidate]:
        points = torch.tensor([*include, *exclude], dtype=torch.float32) * SAM2_SIDE
        masks, confidences = self._decoders[rough](points, torch.tensor([1] * len(include) + [0] * len(exclude)))
        return list(map(Candidate, masks.numpy(), confidences.tolist()))


def _bytes(candidates: Sequence[Candidate]) -> int:
    return sum(candidate.logits.nbytes for candidate in candidates)


class Panorama(View):
    """Each prompt goes to a window around its points, since SAM2's square would squeeze objects to slivers."""

    def __init__(self, picture: Image.Image, embed: Callable[[Image.Image], View]) -> None:
        self.picture, self._embed = picture, embed
        self._views: dict[Box, View] = {}

    def candidates(
        self, include: Sequence[Point], exclude: Sequence[Point] = (), rough: bool = False
    ) -> list[Candidate]:
        window = self._window([*include, *exclude])
        inside, outside = ([within(window, point) for point in each] for each in (include, exclude))
        near = [replace(each, window=window) for each in self._view(window).candidates(inside, outside, rough)]
        fitting = [each for each in near if not each.is_cropped]
        if len(fitting) < len(near):  # a mask runs out of the window, so only the whole picture shows where it ends
            far = sorted(self._view(WHOLE).candidates(include, exclude, rough), key=lambda each: each.area)
            fitting += far[len(fitting) :]
        return ranked(fitting, include, exclude)

    def regions(self, near: Sequence[Point], check: Callable[[], None]) -> list[Candidate]:
        """Each window costs an embedding, so only those at the points and on either side of them are read."""
        shift = np.eye(2)[np.argmax(self.picture.size)] * min(self.picture.size) / max(self.picture.size)
        windows = {self._window([tuple((point + side * shift).clip(0, 1))]) for point in near for side in (-1, 0, 1)}
        found = [replace(each, window=box) for box in sorted(windows) for each in self._view(box).regions((), check)]
        return [each for each in found if not each.is_cropped]

    def _window(self, points: Sequence[Point]) -> Box:
        """The window for these points. Windows lie at fixed places, so that nearby points share an embedding."""
        axis, length = (
            int(np.argmax(self.picture.size)),
            WINDOW_LENGTH * min(self.picture.size) / max(self.picture.size),
        )
        low, high = min(point[axis] for point in points), max(point[axis] for point in points)
        start = min(max(0.0, round((low + high - length) / length) * length / 2), 1 - length)
        if low < start or high > start + length:
            return WHOLE
        return (0, start, 1, start + length) if axis else (start, 0, start + length, 1)

    def _view(self, window: Box) -> View:
        if window not in self._views:
            left, top, right, bottom = np.multiply(window, np.tile(self.picture.size, 2)).round().tolist()
            self._views[window] = self._embed(self.picture.crop((left, top, right, bottom)))
        return self._views[window]
