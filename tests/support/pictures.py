"""Pictures whose objects are known exactly, and ways to look at videos."""

import struct

import av
import numpy as np
from PIL import Image, ImageCms

from kinemask.arrows import Arrow
from kinemask.push import Push

# Places in the example picture, in pixels.
TIN, LABEL, BLOCK, PEG = (145, 212), (145, 256), (360, 270), (508, 255)


def disc(size, centre, radius):
    rows, columns = np.ogrid[: size[1], : size[0]]
    return (columns + 0.5 - centre[0]) ** 2 + (rows + 0.5 - centre[1]) ** 2 <= radius**2


def painted(size, *masks_and_colours):
    pixels = np.random.default_rng(0).normal(170, 3, (size[1], size[0], 3)).astype(np.uint8)
    for mask, colour in masks_and_colours:
        pixels[mask] = colour
    return Image.fromarray(pixels)


def disc_push(size, centre, radius, step):
    mask = disc(size, centre, radius)
    arrow = Arrow(tuple(np.divide(centre, size)), tuple(np.divide(np.add(centre, step), size)))
    return Push.of(painted(size, (mask, (220, 20, 20))), [arrow], mask[None])


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


def centre(mask):
    return np.argwhere(mask).mean(axis=0)[::-1] + 0.5


def coloured(frame, channel):
    """The pixels that are strongly red (0) or blue (2)."""
    pixels = np.asarray(frame).astype(int)
    margin = {0: 75, 2: 20}[channel]  # wood is reddish too
    return pixels[..., channel] > np.delete(pixels, channel, axis=-1).max(axis=-1) + margin


def read_video(source):
    with av.open(source) as container:
        stream = container.streams.video[0]
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(stream)]), stream.average_rate


def display_p3():
    """An ICC profile: sRGB's curves, with the primaries of Apple's cameras."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {
        b"rXYZ": (0.51512, 0.2412, -0.00105),
        b"gXYZ": (0.29198, 0.69225, 0.04189),
        b"bXYZ": (0.1571, 0.06657, 0.78407),
    }
    for tag, primary in primaries.items():
        [start] = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(each * 65536) for each in primary))
    return bytes(profile)
