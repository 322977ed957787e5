"""The names of the tuples and arrays that every folder passes around."""

import numpy as np
from numpy.typing import NDArray

Size = tuple[int, int]  # width, height
Point = tuple[float, float]  # x to the right, y down
Box = tuple[float, float, float, float]  # left, top, right, bottom
PixelBox = tuple[int, int, int, int]  # a Box of whole pixels, which excludes its right and bottom

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Bytes = NDArray[np.uint8]  # a picture, a video or a map of labels, from 0 to 255
Signal = NDArray[np.float32]  # (3, T, H, W), or one (3, H, W) frame of it, from -1 to 1
