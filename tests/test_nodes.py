"""The nodes, as far as they go without a host."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from .support import ROOT
from .support.pack import module, pack

wires = module("nodes.wires")
KineMaskError = module("kinemask.errors").KineMaskError
NODES = pack.NODE_CLASS_MAPPINGS


def test_every_node_registers_with_no_optional_library_and_a_hostile_path(tmp_path):
    for decoy in ("sam2", "utils", "nodes", "kinemask"):
        (tmp_path / f"{decoy}.py").write_text("raise SystemExit('a stranger was imported')")
    script = f"""
import importlib.util, sys
sys.modules.update(dict.fromkeys("diffusers transformers accelerate openai mujoco av scipy cachetools".split()))
spec = importlib.util.spec_from_file_location("pack", {str(ROOT / "__init__.py")!r})
pack = sys.modules["pack"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(pack)
print(*(name for name, node in pack.NODE_CLASS_MAPPINGS.items() if node.INPUT_TYPES()))
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    public = "Arrows LoadSAM2 Select Sweep VelocityMask EventPrompt LoadBackbone LoadBackboneFiles "
    public += "LoadControlNet Sampler Draft DraftMotion DenseVelocity Guide ApplyControlNet ControlVideo"
    assert result.stdout.split() == [f"KineMask{name}" for name in public.split()]


@pytest.mark.parametrize("name", NODES)
def test_every_input_has_a_tooltip_and_a_line_in_the_nodes_help(name):
    page = (ROOT / pack.WEB_DIRECTORY / "docs" / f"{name}.md").read_text()
    for group in (NODES[name].INPUT_TYPES().get(kind, {}) for kind in ("required", "optional")):
        for input_name, (_, options) in group.items():
            assert options["tooltip"]
            assert f"`{input_name}`" in page


@pytest.mark.parametrize("path", sorted((ROOT / "workflows").glob("*.json")), ids=lambda path: path.stem)
def test_a_workflow_is_short_and_has_a_note_and_a_thumbnail(path):
    graph = json.loads(path.read_bytes())
    folded = [subgraph["id"] for subgraph in graph.get("definitions", {}).get("subgraphs", [])]
    types = [node["type"] for node in graph["nodes"] if node["type"] not in folded]
    assert types.count("MarkdownNote") == 1
    if path.stem not in ("wan_move", "wan_ati"):  # those show core's own nodes
        assert len(types) - 1 <= 10
        assert set(types) <= {*NODES, "LoadImage", "PreviewImage", "SaveVideo", "MarkdownNote"}
    assert path.with_suffix(".jpg").is_file()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_rgb_comes_from_any_image(example, dtype):
    rgb = (torch.from_numpy(np.array(example))[None] / 255).to(dtype)
    np.testing.assert_array_equal(wires.to_picture(rgb), example)
    np.testing.assert_array_equal(wires.to_picture(torch.cat([rgb, rgb[..., :1] * 0], dim=3)), example)
    np.testing.assert_array_equal(wires.to_picture(rgb[..., :1]), example.getchannel("R").convert("RGB"))


def test_no_picture_of_a_batch_is_dropped():
    with pytest.raises(KineMaskError, match="this batch has 2"):
        wires.to_picture(torch.zeros(2, 8, 8, 3))


def test_a_name_from_windows_resolves():
    assert wires.relative("caf\u00e9 models\\a b.pt").parts == ("caf\u00e9 models", "a b.pt")


@pytest.mark.parametrize(
    "name", ["../a", "a/../../b", "a\\..\\..\\b", "/a", "\\a", "C:\\a", "C:a", "\\\\host\\share\\a", ".. /a", ""]
)
def test_a_name_that_leaves_its_folder_is_refused(name):
    with pytest.raises(KineMaskError, match="points outside"):
        wires.relative(name)


def test_no_folder_hides_the_templates():
    """The host serves a pack's templates from the first of these that it finds, and `workflows` comes last."""
    assert not [name for name in ("example_workflows", "example", "examples", "workflow") if (ROOT / name).exists()]


@pytest.mark.parametrize("name", ["wan_14b", "wan_5b", "ltx2", "vace", "goal_force"])
def test_each_file_that_a_native_template_loads_has_its_download_link(name):
    [inner] = json.loads((ROOT / "workflows" / f"{name}.json").read_bytes())["definitions"]["subgraphs"]
    named = [
        (value, node)
        for node in inner["nodes"]
        for value in node.get("widgets_values", [])
        if str(value).endswith(".safetensors")
    ]
    assert len(named) >= 3
    for file, node in named:
        [url] = (model["url"] for model in node["properties"]["models"] if model["name"] == file)
        assert url.startswith("https://huggingface.co/")
        assert url.endswith(f"/{file}")
