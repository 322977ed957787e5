"""Draws arrows over a picture, for people and for the vision model."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from ..arrows import Arrow
from ..base.colours import COLOURS, colour_name
from ..picture import shrunk


def with_arrows(picture: Image.Image, arrows: Sequence[Arrow], side: int = 1024) -> Image.Image:
    canvas = shrunk(picture, side)
    draw = ImageDraw.Draw(canvas)
    stroke = max(2, round(max(canvas.size) / 150))
    for index, arrow in enumerate(arrows):
        tail, head = np.multiply(arrow.tail, canvas.size), np.multiply(arrow.head, canvas.size)
        along = (head - tail) / np.linalg.norm(head - tail) * stroke
        across, neck = np.array([-along[1], along[0]]), head - 4 * along
        outline = [tail + across / 2, neck + across / 2, neck + 2 * across, head]
        outline += [neck - 2 * across, neck - across / 2, tail - across / 2]
        draw.polygon([tuple(point) for point in outline], fill=COLOURS[colour_name(index)], outline="black")
    return canvas
