"""Runs in Blender's Python and imports nothing of ours: `python blender_script.py FOLDER` renders FOLDER/job.json."""

import json
import math
import sys
from pathlib import Path
from typing import Any

import bpy
from mathutils import Matrix, Vector


def material(colour: list[float], glowing: bool) -> Any:
    made = bpy.data.materials.new("surface")
    made.use_nodes = True
    shader = made.node_tree.nodes["Principled BSDF"]
    shader.inputs["Base Color"].default_value = (0, 0, 0, 1) if glowing else (*colour, 1)
    shader.inputs["Emission Color"].default_value = (*colour, 1)
    shader.inputs["Emission Strength"].default_value = float(glowing)
    shader.inputs["Specular IOR Level"].default_value = 0 if glowing else 0.2
    return made


def add_floor(folder: Path, span: float, plain: bool) -> Any:
    bpy.ops.mesh.primitive_plane_add(size=200 * span)
    surface = material([0, 0, 0], plain)
    tree = surface.node_tree
    place, scale, image = (tree.nodes.new(f"ShaderNode{kind}") for kind in ("NewGeometry", "Mapping", "TexImage"))
    scale.inputs["Scale"].default_value = (1 / span,) * 3
    image.image = bpy.data.images.load(str(folder / "floor.png"))
    tree.links.new(place.outputs["Position"], scale.inputs["Vector"])
    tree.links.new(scale.outputs["Vector"], image.inputs["Vector"])
    tree.links.new(
        image.outputs["Color"], tree.nodes["Principled BSDF"].inputs["Emission Color" if plain else "Base Color"]
    )
    bpy.context.object.data.materials.append(surface)
    return bpy.context.object


def add_body(shape: str, half_size: list[float], colour: list[float], plain: bool) -> Any:
    if shape == "box":
        bpy.ops.mesh.primitive_cube_add(size=2)
    else:
        bpy.ops.mesh.primitive_cylinder_add(vertices=96, radius=1, depth=2)
    body = bpy.context.object
    body.data.transform(Matrix.Diagonal((*half_size, 1)))
    body.data.materials.append(material([channel**2.2 for channel in colour], plain))
    return body


def set_stage(job: dict[str, Any]) -> None:
    episode = bpy.context.episode
    bpy.ops.object.camera_add()
    episode.camera = bpy.context.object
    episode.camera.matrix_world = Matrix([*job["camera"], (0, 0, 0, 1)])
    episode.camera.data.sensor_fit, episode.camera.data.angle = (
        "HORIZONTAL",
        math.radians(job["world"]["field_of_view"]),
    )
    bpy.ops.object.light_add(type="SUN", rotation=Vector(job["light"]).to_track_quat("Z").to_euler())
    bpy.context.object.data.energy = math.pi * (1 - job["ambient"]) / job["light"][2]
    bpy.context.object.data.angle = 0.1
    episode.world = bpy.data.worlds.new("sky")
    episode.world.color = (job["ambient"],) * 3
    episode.render.engine, episode.cycles.samples, episode.render.use_persistent_data = "CYCLES", 16, True
    episode.render.resolution_x, episode.render.resolution_y = job["world"]["size"]
    episode.view_settings.view_transform, episode.render.dither_intensity = "Standard", 0


def label(things: list[Any]) -> None:
    """Each thing glows with its number, and one ray goes through the middle of each pixel."""
    episode = bpy.context.episode
    for number, thing in enumerate(things):
        thing.data.materials[0] = material([number * 32 / 255] * 3, glowing=True)
    episode.cycles.samples, episode.cycles.use_denoising, episode.cycles.filter_width = 1, False, 0.01
    episode.view_settings.view_transform = "Raw"


def shoot(bodies: list[Any], poses: list[Any], prefix: Path) -> None:
    for index, frame in enumerate(poses):
        for body, pose in zip(bodies, frame, strict=True):
            body.matrix_world = Matrix([*pose, (0, 0, 0, 1)])
        bpy.context.episode.render.filepath = f"{prefix}{index}.png"
        bpy.ops.render.render(write_still=True)


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text(encoding="utf-8"))
    plain = job["world"]["plain"]
    bpy.ops.wm.read_factory_settings(use_empty=True)
    set_stage(job)
    floor = add_floor(folder, job["world"]["span"], plain)
    bodies = [add_body(shape, half_size, colour, plain) for shape, half_size, colour in job["bodies"]]
    shoot(bodies, job["poses"], folder / "frame")
    label([floor, *bodies])
    shoot(bodies, job["poses"], folder / "labels")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
