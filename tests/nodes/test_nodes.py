"""The nodes, as far as they go without a host."""

import inspect
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ..support import ROOT
from ..support.pack import module, pack
from ..support.pictures import disc_push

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


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_rgb_comes_from_any_image(example, dtype):
    rgb = (torch.from_numpy(np.array(example))[None] / 255).to(dtype)
    np.testing.assert_array_equal(wires.to_picture(rgb), example)
    alpha = (torch.arange(720) < 360).to(dtype).expand(1, 480, 720)[..., None]
    on_white = np.where(alpha[0].bool(), example, 255)
    np.testing.assert_array_equal(wires.to_picture(torch.cat([rgb, alpha], dim=3)), on_white)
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


def test_on_an_old_python_the_pack_says_that_it_needs_a_later_one(monkeypatch):
    monkeypatch.setitem(sys.modules, "sys", SimpleNamespace(version_info=(3, 11, 9), version="3.11.9 (main)"))
    with pytest.raises(ImportError, match=r"needs Python 3\.12 or later, and this is 3\.11\.9\."):
        exec((ROOT / "__init__.py").read_text(), {})


def test_a_new_sampler_follows_the_weight_that_its_controlnet_was_trained_at(
    backbone_folder, controlnet_file, monkeypatch
):
    backbone = module("kinemask.backbones").open_backbone(backbone_folder)
    controlnet = module("kinemask.controlnet").open_controlnet(controlnet_file)
    controlnet.control_weight, sampler = 0.8, NODES["KineMaskSampler"]
    widgets = {
        name: each[1]["default"] for name, each in sampler.INPUT_TYPES()["required"].items() if "default" in each[1]
    }
    velocity, used = wires.Velocity(disc_push((96, 64), (40, 32), 12, (20, 0))), []
    monkeypatch.setattr(module("nodes.host"), "HostRuntime", lambda: None)
    monkeypatch.setattr(module("nodes.rendering"), "video_outputs", lambda *_: None)
    monkeypatch.setattr(module("kinemask.steering"), "generate_steered", lambda *arguments: used.append(arguments[4]))
    for each in (widgets, widgets | {"control_weight": 0.5}):
        sampler().run(backbone=backbone, controlnet=controlnet, velocity=velocity, **each)
    assert [settings.control_weight for settings in used] == [0.8, 0.5]


@pytest.mark.parametrize("name", NODES)
def test_a_nodes_signature_names_exactly_its_inputs(name):
    node = NODES[name]
    declared = {each for group in node.INPUT_TYPES().values() for each in group}
    for method in filter(None, (node.run, getattr(node, "check_lazy_status", None))):
        assert set(inspect.signature(method).parameters) - {"self"} == declared
