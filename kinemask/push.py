"""A push: a picture, the objects that move in it, and how fast."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from .arrows import Arrow, check_count
from .base.types import Mask, Size
from .errors import KineMaskError
from .picture import Fit, border_share, bounds, displayed

INVERT = "Invert it, so that the object is white. In ComfyUI, InvertMask does that."
TAIL_MISS = 0.06  # of the picture's mean side: how far beside its object a tail may be drawn
# A mask is taken to be inverted if it covers this share of the picture's border: one that holds its arrow's tail, one
# that does not, and one of the other objects. A close-up may cover much of the border, so the first is the highest.
INVERTED, INVERTED_OFF_TAIL, INVERTED_OBJECT = 0.9, 0.5, 0.6
SAME_OBJECT = 0.8  # the IoU above which two masks are of one object


@dataclass(frozen=True, eq=False)
class Push:
    picture: Image.Image  # RGB
    masks: Mask  # (N, H, W)
    points: NDArray[np.float64]  # (N, 2): the arrows' tails, in pixels
    velocities: NDArray[np.float64]  # (N, 3): up, right, towards the camera
    overdrives: NDArray[np.float64]  # (N,): for a draft, how many times full speed each arrow is, and 1 if it is less
    delays: NDArray[np.float64]  # (N,): for a draft, seconds into the video
    targets: tuple[int, ...]  # the number of each arrow's object. Arrows with different delays may share one.

    @classmethod
    def of(cls, picture: Image.Image, arrows: Sequence[Arrow], masks: Mask) -> "Push":
        """Arrow n pushes mask n."""
        check_count(arrows)
        masks = as_masks(masks)
        _check_masks(masks, picture.size, len(arrows))
        delays = np.array([arrow.delay for arrow in arrows])
        targets = _targets(masks, delays)
        points = np.array([arrow.tail for arrow in arrows]) * picture.size
        _check_tails(masks, points)
        for number, (arrow, mask) in enumerate(zip(arrows, masks, strict=True), 1):
            # A user who added a point to such a mask has seen it, and wants it.
            if border_share(mask) > INVERTED and not mask.all() and not arrow.include:
                raise KineMaskError(f"Mask {number} looks inverted: it marks the background. {INVERT}")
        velocities = np.array([arrow.velocity(picture.size) for arrow in arrows])
        overdrives = np.array([max(1.0, arrow.speed(picture.size)) for arrow in arrows])
        return cls(displayed(picture), masks, points, velocities, overdrives, delays, targets)

    @property
    def object_masks(self) -> Mask:
        """One for each pushed object, where `masks` has one for each arrow."""
        return self.masks[np.unique(self.targets, return_index=True)[1]]

    def check_undelayed(self) -> None:
        if self.delays.any():
            raise KineMaskError(
                f"Arrow {np.flatnonzero(self.delays)[0] + 1} has a delay, and a ControlNet reads only pushes at the "
                "start. Set the delay to 0, or let a draft guide the video without a ControlNet."
            )

    def fit_for(self, size: Size) -> Fit:
        """The fit to `size` that keeps every pushed object whole."""
        return Fit.keeping(bounds(np.any(self.masks, axis=0)), self.picture.size, size)

    def fitted(self, fit: Fit) -> "Push":
        masks = np.stack([fit.mask(mask) for mask in self.masks])
        for number, mask in enumerate(masks, 1):
            if not mask.any():
                raise KineMaskError(f"Arrow {number}'s object is too small to see at {fit.target[0]}x{fit.target[1]}.")
        points = np.array([fit.to_target(point) for point in self.points])
        return replace(self, picture=fit.image(self.picture), masks=masks, points=points)


def as_masks(given: ArrayLike) -> Mask:
    """(N, H, W), from one mask or a list of them, in booleans or in numbers of which those above a half are inside."""
    try:
        masks = np.asarray(given)
    except ValueError:
        raise KineMaskError("The masks differ in size. Each must have the picture's.") from None
    masks = masks[None] if masks.ndim == 2 else masks
    return np.asarray(masks if masks.dtype == bool else masks > 0.5)


def check_mask_size(masks: Mask, size: Size, name: str = "mask") -> None:
    if masks.shape[1:] != size[::-1]:
        found = "x".join(str(side) for side in masks.shape[:0:-1])
        raise KineMaskError(f"The {name} is {found} but the picture is {size[0]}x{size[1]}.")


def check_not_inverted(objects: Mask) -> None:
    for number, mask in enumerate(objects, 1):
        if border_share(mask) > INVERTED_OBJECT:
            raise KineMaskError(f"Mask {number} of the objects looks inverted: it marks the background. {INVERT}")


def _check_masks(masks: Mask, size: Size, arrows: int) -> None:
    if not masks.any():
        raise KineMaskError(
            "The mask is empty, so nothing would move. (Load Image gives an empty one until you paint it.) "
            "Paint the object, or connect KineMask Select."
        )
    check_mask_size(masks, size)
    if len(masks) != arrows:
        raise KineMaskError(f"There are {arrows} arrow(s) but {len(masks)} mask(s). Each arrow needs its own.")
    for number, mask in enumerate(masks, 1):
        if not mask.any():
            raise KineMaskError(f"Arrow {number}'s mask is empty, so nothing would move.")


def _targets(masks: Mask, delays: NDArray[np.float64]) -> tuple[int, ...]:
    """An object has one velocity at a time: a second arrow with the same delay would hide the first."""
    stride, firsts = 1 + max(masks.shape[1:]) // 1024, list(range(len(masks)))
    for (first, a), (second, b) in itertools.combinations(enumerate(masks[:, ::stride, ::stride]), 2):
        if np.count_nonzero(a & b) > SAME_OBJECT * np.count_nonzero(a | b):
            if delays[first] == delays[second]:
                raise KineMaskError(
                    f"Arrows {first + 1} and {second + 1} push the same object at the same time. "
                    "Delete one, delay it, or mend its mask."
                )
            firsts[second] = firsts[first]
    return tuple(np.unique(firsts, return_inverse=True)[1].tolist())


def _check_tails(masks: Mask, points: NDArray[np.float64]) -> None:
    """A tail may sit in a ring's hole or just beside its object, so missing the mask is no fault by itself."""
    columns, rows = np.minimum(points.astype(int), np.subtract(masks.shape[:0:-1], 1)).T
    holds = masks[:, rows, columns]  # by mask, then by arrow
    for index in np.flatnonzero(~holds.diagonal()):
        problem, box = f"Mask {index + 1} does not hold its arrow's tail", bounds(masks[index])
        if border_share(masks[index]) > INVERTED_OFF_TAIL:
            raise KineMaskError(f"{problem}, and looks inverted: it marks the background. {INVERT}")
        if others := [other for other in np.flatnonzero(holds[index]) if not holds[other, other]]:
            raise KineMaskError(f"{problem}, but arrow {others[0] + 1}'s. Give the masks in the arrows' order.")
        if math.dist(points[index], points[index].clip(box[:2], box[2:])) > TAIL_MISS * math.sqrt(masks[0].size):
            raise KineMaskError(f"{problem}. Start the arrow on the masked object, or mask the one that it starts on.")
