"""What other machines need, as far as this one can check it."""

import ast
import sys

import pytest
import torch
from torch.overrides import TorchFunctionMode

from kinemask.backbones import open_backbone
from kinemask.errors import KineMaskError
from kinemask.sampling import generate, settings_for

from .support import ROOT, tiny
from .support.pictures import disc_push
from .test_layout import SOURCES, imports


class Doubles(TorchFunctionMode):
    """Notes each float64 tensor that is sent to a device, or that has the shape of a video's latents."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, _, arguments=(), named=None):
        result = function(*arguments, **(named or {}))
        if isinstance(result, torch.Tensor) and result.dtype == torch.float64:
            devices = [each for each in (*arguments, *(named or {}).values()) if isinstance(each, torch.device)]
            self.found += [function.__name__] * (result.ndim > 3 or (function.__name__ == "to" and bool(devices)))
        return result


@pytest.mark.parametrize("quality", ["reference", "fast"])
@pytest.mark.parametrize("family", ["cogvideox", "wan", "cosmos"])
def test_no_float64_would_reach_an_apple_gpu(family, quality, folders, guardrail, runtime, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)  # diffusers' own tables go by this
    backbone = open_backbone(folders[family], "float32", runtime)
    settings = settings_for(backbone, size=tiny.SIZE, frames=tiny.FRAMES, steps=6, quality=quality)
    with Doubles() as doubles:
        generate(disc_push(tiny.SIZE, (40, 32), 12, (20, 0)), tiny.PROMPT, backbone, None, settings, runtime)
        assert not doubles.found
        torch.zeros(3).double().to(torch.device("cpu"))
    assert doubles.found == ["to"]


def test_without_diffusers_a_backbone_says_how_to_mend_it(backbone_folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "diffusers", None)
    with pytest.raises(KineMaskError, match=r"diffusers is missing or broken.*pip install --upgrade diffusers"):
        open_backbone(backbone_folder)


def test_advice_to_install_keeps_torch_and_an_old_torch_is_named_instead(backbone_folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "diffusers", None)
    with pytest.raises(KineMaskError, match=r"--no-binary torch$"):
        open_backbone(backbone_folder)
    monkeypatch.setattr("kinemask.errors.metadata.version", lambda _: "2.5.1+cu121")
    with pytest.raises(KineMaskError, match=r"a later torch than 2\.5\.1"):
        open_backbone(backbone_folder)


def test_no_source_assumes_linux():
    for path in SOURCES:
        assert not {name[0] for name in imports(path)} & {"fcntl", "resource", "pwd", "termios", "signal"}, path
        for node in ast.walk(ast.parse((ROOT / path).read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                assert not node.value.startswith(("/tmp", "/proc", "/dev", "/usr")), path
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("read_text", "write_text"):
                assert "encoding" in [keyword.arg for keyword in node.keywords], path  # Windows's default is not UTF-8
