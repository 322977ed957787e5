import pytest
from hypothesis import settings

from kinemask import examples
from kinemask.picture import read_picture
from kinemask.runtime import Runtime
from kinemask.selection import Segmenter

from .support import tiny
from .support.servers import scripted_openai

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
