"""Shows what a draft took the picture for: its numbered bodies, their paths, and the surface with its edges."""

import numpy as np
from PIL import Image, ImageDraw

from ..overlay import COLOURS, colour_name
from ..picture import Mask
from .simulation import Simulation
from .things import grown

SURFACE, FURNITURE, DROP, WALL = "#40e0d0", "#808080", "#ff2d95", "white"


def preview(simulation: Simulation) -> Image.Image:
    camera, poses = simulation.camera, simulation.poses
    canvas = simulation.picture.copy()
    if simulation.surface:
        _tint(canvas, simulation.surface.thing.mask, SURFACE, 50)
    for thing in simulation.furniture:
        _tint(canvas, thing.mask, FURNITURE, 130)
    colours = [COLOURS[colour_name(index)] for index in range(len(simulation.solids))]
    for solid, colour in zip(simulation.solids, colours, strict=True):
        _tint(canvas, solid.thing.mask, colour, 90)
    draw = ImageDraw.Draw(canvas)
    for ends, is_wall in simulation.edges.lines:
        draw.line(ends.ravel().tolist(), WALL if is_wall else DROP, 3)
    label = {"fill": "white", "font_size": 18, "stroke_width": 2, "stroke_fill": "black"}
    for index, (solid, colour) in enumerate(zip(simulation.solids, colours, strict=True)):
        path = camera.project(poses.positions[:, index]).clip(-1e4, 1e4)
        draw.polygon(solid.footprint(camera).ravel().tolist(), outline=colour, width=2)
        draw.line(path.ravel().tolist(), colour, 3)
        draw.text(tuple(path[0]), f"{index + 1} {solid.kind}", anchor="ms", **label)  # type: ignore[arg-type]
    draw.text((8, 6), f"Camera angle {camera.pitch:.0f}\u00b0", **label)  # type: ignore[arg-type]
    return canvas


def _tint(canvas: Image.Image, mask: Mask, colour: str, strength: int) -> None:
    outline = mask & grown(~mask, 1)
    canvas.paste(colour, mask=Image.fromarray(np.where(outline, 255, mask * strength).astype(np.uint8)))
