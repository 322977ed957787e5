"""Draws a Scene over its picture: the numbered objects, their paths, and the surface with its edges."""

import numpy as np
from PIL import Image, ImageDraw

from ...base.colours import COLOURS, colour_name
from ...base.types import Mask
from ..scene.geometry import dilate
from ..simulation import Simulation

SURFACE, FURNITURE, DROP, WALL = "#40e0d0", "#808080", "#ff2d95", "white"


def preview(simulation: Simulation) -> Image.Image:
    scene, motion = simulation.scene, simulation.motion
    camera, canvas = scene.camera, scene.picture.copy()
    if scene.surface:
        _tint(canvas, scene.surface.silhouette.mask, SURFACE, 50)
    for silhouette in scene.furniture:
        _tint(canvas, silhouette.mask, FURNITURE, 130)
    colours = [COLOURS[colour_name(index)] for index in range(len(scene.objects))]
    for item, colour in zip(scene.objects, colours, strict=True):
        _tint(canvas, item.silhouette.mask, colour, 90)
    draw = ImageDraw.Draw(canvas)
    for ends, is_wall in scene.edges.lines:
        draw.line(ends.ravel().tolist(), WALL if is_wall else DROP, 3)
    label = {"fill": "white", "font_size": 18, "stroke_width": 2, "stroke_fill": "black"}
    for index, (item, colour) in enumerate(zip(scene.objects, colours, strict=True)):
        path = camera.project(motion.positions[:, index]).clip(-1e4, 1e4)
        draw.polygon(item.footprint(camera).ravel().tolist(), outline=colour, width=2)
        draw.line(path.ravel().tolist(), colour, 3)
        draw.text(tuple(path[0]), f"{index + 1}", anchor="ms", **label)  # type: ignore[arg-type]
    draw.text((8, 6), f"Camera angle {camera.pitch:.0f}\u00b0", **label)  # type: ignore[arg-type]
    return canvas


def _tint(canvas: Image.Image, mask: Mask, colour: str, strength: int) -> None:
    outline = mask & dilate(~mask, 1)
    canvas.paste(colour, mask=Image.fromarray(np.where(outline, 255, mask * strength).astype(np.uint8)))
