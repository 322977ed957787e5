"""Renders the example picture. Blender needs a Python 3.11 environment of its own:

python -m venv blender && blender/bin/pip install "bpy==4.5.*" && blender/bin/python tools/render_example.py
"""

import math
from pathlib import Path
from typing import Any

import bpy

OUTPUT = Path(__file__).resolve().parents[1] / "kinemask" / "examples" / "kinemask_table.png"
Colour = tuple[float, float, float]


def paint(colour: Colour, roughness: float) -> Any:
    material = bpy.data.materials.new("paint")
    material.use_nodes = True
    shader = material.node_tree.nodes["Principled BSDF"]
    shader.inputs["Base Color"].default_value = (*colour, 1)
    shader.inputs["Roughness"].default_value = roughness
    return material


def wood() -> Any:
    material = paint((0, 0, 0), 0.6)
    tree = material.node_tree
    place, stretch, grain, ramp = (
        tree.nodes.new(f"ShaderNode{kind}") for kind in ("NewGeometry", "Mapping", "TexNoise", "ValToRGB")
    )
    stretch.inputs["Scale"].default_value = (0.12, 2.2, 1)
    grain.inputs["Detail"].default_value = 10
    grain.inputs["Roughness"].default_value = 0.7
    for stop, position, colour in zip(
        ramp.color_ramp.elements, (0.3, 0.7), ((0.40, 0.23, 0.11, 1), (0.66, 0.45, 0.26, 1)), strict=True
    ):
        stop.position, stop.color = position, colour
    tree.links.new(place.outputs["Position"], stretch.inputs["Vector"])
    tree.links.new(stretch.outputs["Vector"], grain.inputs["Vector"])
    tree.links.new(grain.outputs["Fac"], ramp.inputs["Fac"])
    tree.links.new(ramp.outputs["Color"], tree.nodes["Principled BSDF"].inputs["Base Color"])
    return material


def finish(material: Any, bevel: float) -> None:
    thing = bpy.context.object
    thing.data.materials.append(material)
    edge = thing.modifiers.new("bevel", "BEVEL")
    edge.width, edge.segments, edge.harden_normals = bevel, 6, True
    bpy.ops.object.shade_smooth()


def cylinder(x: float, y: float, base: float, radius: float, height: float, material: Any) -> None:
    bpy.ops.mesh.primitive_cylinder_add(vertices=96, radius=radius, depth=height, location=(x, y, base + height / 2))
    finish(material, 0.03)


def furnish() -> None:
    bpy.ops.mesh.primitive_plane_add(size=40)
    bpy.context.object.data.materials.append(wood())
    bpy.ops.mesh.primitive_plane_add(size=40, location=(0, 2.6, 0), rotation=(math.pi / 2, 0, 0))
    bpy.context.object.data.materials.append(paint((0.62, 0.68, 0.70), 0.9))
    cylinder(-1.75, 0, 0, 0.43, 1.05, paint((0.62, 0.03, 0.02), 0.25))  # a tin, with a label and a lid
    cylinder(-1.75, 0, 0.3, 0.435, 0.4, paint((0.85, 0.8, 0.68), 0.6))
    cylinder(-1.75, 0, 1.05, 0.45, 0.12, paint((0.45, 0.02, 0.015), 0.25))
    bpy.ops.mesh.primitive_cube_add(size=0.62, location=(-0.1, 0.02, 0.31), rotation=(0, 0, 0.45))
    finish(paint((0.02, 0.2, 0.6), 0.35), 0.04)
    cylinder(1.2, 0, 0, 0.3, 0.8, paint((0.85, 0.55, 0.02), 0.3))


def shoot() -> None:
    scene = bpy.context.scene
    bpy.ops.object.camera_add(location=(0, -9.5, 4.6), rotation=(math.radians(66.5), 0, 0))
    scene.camera = bpy.context.object
    scene.camera.data.lens = 64
    bpy.ops.object.light_add(type="AREA", location=(-1.5, -4, 8), rotation=(0.45, -0.15, 0))
    bpy.context.object.data.energy, bpy.context.object.data.size = 520, 9
    scene.world = bpy.data.worlds.new("sky")
    scene.world.color = (0.5, 0.5, 0.5)
    scene.render.engine, scene.cycles.samples = "CYCLES", 48
    scene.view_settings.view_transform = "Standard"
    scene.render.resolution_x, scene.render.resolution_y = 720, 480
    scene.render.image_settings.color_mode, scene.render.image_settings.compression = "RGB", 100
    for stamp in (name for name in dir(scene.render) if name.startswith("use_stamp")):
        setattr(scene.render, stamp, False)
    scene.render.filepath = str(OUTPUT)
    bpy.ops.render.render(write_still=True)


if __name__ == "__main__":
    bpy.ops.wm.read_factory_settings(use_empty=True)
    furnish()
    shoot()
