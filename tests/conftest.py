import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

from kinemask import examples
from kinemask.picture import read_picture
from kinemask.runtime import Runtime
from kinemask.sampling import settings_for
from kinemask.selection import Segmenter

from .support import browser, host, tiny
from .support.native import native_host
from .support.servers import scripted_openai
from .support.stand_ins import cosmos_guardrail
from .support.stub_host import stub_host

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_real_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


@pytest.fixture(scope="session")
def backbone_folder(tmp_path_factory):
    return tiny.save_backbone(tmp_path_factory.mktemp("models") / "tiny mod\u00e8le")


@pytest.fixture(scope="session")
def controlnet_file(backbone_folder):
    return tiny.save_tiny_controlnet(backbone_folder.parent / "trained.safetensors", backbone_folder)


@pytest.fixture(scope="session")
def folders(backbone_folder, tmp_path_factory):
    """A tiny pipeline of each family. No name gives its family away."""
    others = {family: tiny.SAVERS[family](tmp_path_factory.mktemp("model")) for family in ("wan", "cosmos")}
    return {"cogvideox": backbone_folder} | others


@pytest.fixture
def guardrail(monkeypatch, tmp_path):
    """Installs the stand-in for Cosmos's guardrail, and gives a function that lists its calls."""
    monkeypatch.setitem(sys.modules, "cosmos_guardrail", cosmos_guardrail)
    monkeypatch.setenv(cosmos_guardrail.LOG, str(tmp_path / "guardrail.log"))
    return partial(cosmos_guardrail.calls, tmp_path / "guardrail.log")


@pytest.fixture
def brief_samples(monkeypatch):
    """A training run ends with a sample video, at the backbone's own step count."""
    monkeypatch.setattr(
        "kinemask.research.training.trainer.settings_for", lambda *a, **k: settings_for(*a, **k, steps=1)
    )


@pytest.fixture(scope="session")
def segmenter():
    return Segmenter()


@pytest.fixture(scope="session")
def example():
    return read_picture(examples.PICTURE)


@pytest.fixture
def openai_server(monkeypatch):
    with scripted_openai() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


@pytest.fixture(scope="session")
def comfyui(tmp_path_factory, backbone_folder, controlnet_file):
    """A real host. Its models are reached through extra_model_paths.yaml alone, and its OpenAI is scripted."""
    if host.MISSING:
        pytest.skip(host.WHY)
    base, models = tmp_path_factory.mktemp("host"), tmp_path_factory.mktemp("elsewhere")
    shutil.copytree(backbone_folder, models / "diffusers" / "sub folder" / backbone_folder.name)
    (models / "controlnet").mkdir()
    shutil.copy(controlnet_file, models / "controlnet" / "kinemask_cogvideox.safetensors")
    kinds = "diffusers", "controlnet", "sam2", "diffusion_models", "vae", "text_encoders"
    paths = {"elsewhere": {"base_path": str(models)} | {kind: kind for kind in kinds}}
    (base / "paths.yaml").write_text(json.dumps(paths))
    with scripted_openai() as openai:
        environment = {"OPENAI_BASE_URL": openai.url, "OPENAI_API_KEY": host.DUMMY_KEY}
        environment |= {
            "PYTHONPATH": str(Path(cosmos_guardrail.__file__).parent),
            cosmos_guardrail.LOG: str(base / "guardrail.log"),
        }
        with host.real_host(base, "--extra-model-paths-config", base / "paths.yaml", **environment) as client:
            client.openai, client.models, client.backbone = openai, models, f"sub folder/{backbone_folder.name}"
            yield client


@pytest.fixture(scope="session")
def native(tmp_path_factory):
    """A real host with tiny models of its own classes."""
    if host.MISSING:
        pytest.skip(host.WHY)
    with native_host(tmp_path_factory.mktemp("native")) as client:
        yield client


@pytest.fixture(scope="session")
def server(request, tmp_path_factory):
    """For what needs the pack's routes and the frontend, but runs no workflow."""
    if not host.MISSING:
        yield request.getfixturevalue("comfyui")
        return
    with stub_host(tmp_path_factory.mktemp("stub")) as client:
        yield client


@pytest.fixture(scope="module", params=["classic", "vue"])
def page(request, server):
    if not browser.CHROMIUM:
        pytest.skip(browser.WHY)
    with browser.frontend(server, vue=request.param == "vue", device_scale_factor=2) as canvas:
        yield canvas


@pytest.fixture
def canvas(page):
    page.size = (720, 480)
    yield page
    assert page.errors == []


class Cancelled(BaseException):
    """As the host's is."""


class Recorder(Runtime):
    def __init__(self):
        super().__init__()
        self.reports, self.notes, self.previews = [], [], []
        self.cancel_when = lambda: False

    def report(self, stage, done, total, preview=None):
        self.reports.append((stage, done, total))
        if preview:
            self.previews.append(preview())
        self.check()

    def check(self):
        if self.cancel_when():
            raise Cancelled

    def note(self, text):
        self.notes.append(text)


@pytest.fixture
def runtime():
    return Recorder()
