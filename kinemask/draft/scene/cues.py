"""Measurements of a silhouette against another, or against the picture. Each runs from 0 to 1, and decides nothing."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from ...base.types import Array, PixelBox
from .geometry import crop, dilate, erode
from .relief import Relief
from .silhouettes import Silhouette

UNLIKE_SIZE = 1.8  # two silhouettes have nothing in common once a side of one is this many times the other's
FINE, COARSE = 1.0, 3.0  # pixels: the two blurs at which an outline's slope is measured
OUTLINE_SLACK = 2  # pixels by which SAM2's outline may miss the real one
SURROUNDINGS = 12  # pixels around a mask that are compared with it
DISTINCT_COLOUR = 10, 35  # levels of 255: two colours are the same below the first, and clearly differ above the second
SAME_COLOUR = 18  # levels of 255 by which the tiles of one wall differ
ECHO = 0.15, 0.5  # the correlation of a reflection with its object, from none to clear
ECHO_CONTRAST = 0.95, 0.75  # its contrast as a share of its object's, from the same to clearly less
SHADOW_TINT = 14, 22  # degrees between two colours in RGB: a shadow turns the floor's by less, and paint by more
SHADOW_DEPTH = 0.08, 0.25  # log brightness below the floor's: from no darker to clearly darker
SHADOW_SPREAD = 0.5, 0.9  # its brightness varies by less than these shares of its darkness: from even to patterned


def ramp(value: float, low: float, high: float) -> float:
    """0 at `low`, 1 at `high`, and a straight line between. `high` may be the smaller."""
    return float(min(1.0, max(0.0, (value - low) / (high - low))))


def likeness(a: Silhouette, b: Silhouette) -> float:
    """How alike their widths and heights are."""
    return ramp(max(abs(math.log(a.width / b.width)), abs(math.log(a.height / b.height))), math.log(UNLIKE_SIZE), 0)


def inside_hull(part: Silhouette, whole: Silhouette) -> int:
    """How many of the part's pixels are inside the whole's convex hull. What hides an object leaves such a dent."""
    return int(np.count_nonzero(crop(part.mask, whole.box) & whole.filled_hull))


def mirrored(lower: Silhouette, upper: Silhouette) -> float:
    """How well `lower` repeats the outline of `upper`, upside down and right under it."""
    rows = min(lower.height, upper.height)
    above, below = upper.rows[::-1][:rows], lower.rows[:rows]
    shared = (np.minimum(above[:, 1], below[:, 1]) - np.maximum(above[:, 0], below[:, 0])).clip(0).sum()
    fit = shared / max(1, (np.maximum(above[:, 1], below[:, 1]) - np.minimum(above[:, 0], below[:, 0])).sum())
    return float(fit) * (lower.box[3] > upper.box[3] and lower.box[1] - upper.box[3] < upper.height / 2)


class Looks:
    """The picture's colours and edges around any silhouette, and its relief if the user gave depth."""

    def __init__(self, picture: Image.Image, relief: Relief | None = None) -> None:
        self.relief = relief
        self.colours: Array = np.asarray(picture, float)
        self._medians: dict[Silhouette, Array] = {}
        self._outlines: dict[Silhouette, tuple[float, float]] = {}

    def _slopes(self, box: PixelBox, blur: float) -> Array:
        """Within a box: the steepest change of any channel near each pixel, at this blur."""
        planes = np.moveaxis(crop(self.colours, box), 2, 0).astype(np.float32)
        down, across = np.gradient(ndimage.gaussian_filter(planes, (0, blur, blur), truncate=3), axis=(1, 2))
        return np.asarray(np.sqrt(ndimage.maximum_filter((down**2 + across**2).max(axis=0), 2 * OUTLINE_SLACK + 1)))

    def outline(self, silhouette: Silhouette) -> tuple[float, float]:
        """Its contrast in levels a pixel, and its focus, which is 0 for a smooth slope and about 1.5 for a step."""
        if silhouette not in self._outlines:
            box = silhouette.around(SURROUNDINGS)
            mask = crop(silhouette.mask, box)
            self._outlines[silhouette] = 1.0, 1.0
            if (rim := mask & ~erode(mask, 1)).any():
                fine, coarse = (self._slopes(box, blur)[rim] for blur in (FINE, COARSE))
                focus = float(np.median(fine / (coarse + 0.3))) - 1
                self._outlines[silhouette] = float(np.median(fine)) + 0.1, max(0.05, focus)
        return self._outlines[silhouette]

    def colour(self, silhouette: Silhouette) -> Array:
        if silhouette not in self._medians:
            pixels = crop(self.colours, silhouette.box)[crop(silhouette.mask, silhouette.box)]
            self._medians[silhouette] = np.median(pixels[::3], axis=0)
        return self._medians[silhouette]

    def difference(self, a: Silhouette, b: Silhouette) -> float:
        return ramp(float(np.abs(self.colour(a) - self.colour(b)).max()), *DISTINCT_COLOUR)

    def shade(self, silhouette: Silhouette, owner: Silhouette) -> float:
        """How much it looks like its surroundings in `owner`'s shadow: darker, even, and of much the same hue."""
        box = silhouette.around(SURROUNDINGS)
        inside, pixels = crop(silhouette.mask, box), crop(self.colours, box) + 10  # so that black's noise counts little
        around = pixels[~dilate(inside, OUTLINE_SLACK) & ~crop(owner.mask, box)]
        if not around.size:
            return 0.0
        lit, (low, middle, high) = (
            np.percentile(around, 65, axis=0),
            np.percentile(pixels[inside], (25, 50, 75), axis=0),
        )
        turn = math.degrees(math.acos(min(1.0, lit @ middle / np.linalg.norm(lit) / np.linalg.norm(middle))))
        even = ramp((high - low).mean() / max(1, (lit - middle).mean()), *SHADOW_SPREAD[::-1])
        return ramp(np.log(lit / middle).mean(), *SHADOW_DEPTH) * ramp(turn, *SHADOW_TINT[::-1]) * even

    def blend(self, silhouette: Silhouette, others: Sequence[Silhouette] = (), colour: Array | None = None) -> float:
        """The share of its surroundings, outside the `others`, that have this colour or else its own."""
        box = silhouette.around(SURROUNDINGS)
        inside = crop(silhouette.mask, box)
        ignored = np.any([dilate(inside, SURROUNDINGS // 2), *(crop(each.mask, box) for each in others)], axis=0)
        around = crop(self.colours, box)[dilate(inside, SURROUNDINGS) & ~ignored]
        colour = self.colour(silhouette) if colour is None else colour
        return float(np.mean(np.abs(around - colour).max(axis=1) < SAME_COLOUR)) if len(around) else 0

    def echo(self, lower: Silhouette, upper: Silhouette) -> float:
        """How well `lower` repeats the colours of `upper` upside down, and more dimly."""
        rows, left, right = (
            min(lower.height, upper.height),
            max(lower.box[0], upper.box[0]),
            min(lower.box[2], upper.box[2]),
        )
        above, below = (self.colours[top : top + rows, left:right] for top in (upper.box[3] - rows, lower.box[1]))
        a, b = ((each - each.mean(axis=(0, 1))).ravel() + 1e-3 for each in (above[::-1], below))
        dimming = float(np.linalg.norm(b) / np.linalg.norm(a))
        return ramp(float(a @ b / (a @ a)) / dimming, *ECHO) * ramp(dimming, *ECHO_CONTRAST)


def flanked(silhouette: Silhouette, others: list[Silhouette]) -> float:
    """The share of its rows that have one of these right beside both ends, as a slit between two objects has."""
    rows, width = np.arange(silhouette.box[1], silhouette.box[3]), silhouette.mask.shape[1]
    ends = (silhouette.rows + np.array([-1, 1]) * 3 * OUTLINE_SLACK).clip(0, width - 1).astype(int)
    return (
        float(np.any([each.mask[rows[:, None], ends] for each in others], axis=0).all(axis=1).mean()) if others else 0
    )


def hemmed(silhouette: Silhouette, others: list[Silhouette]) -> float:
    """The share of its outline that runs along these, as a gap between objects or in a handle does."""
    box = silhouette.around(3 * OUTLINE_SLACK)
    inside = crop(silhouette.mask, box)
    rim = dilate(inside, 2 * OUTLINE_SLACK) & ~dilate(inside, OUTLINE_SLACK)
    theirs = np.any([np.zeros_like(rim), *(crop(each.mask, box) for each in others)], axis=0)
    return float(theirs[rim].mean()) if rim.any() else 0.0
