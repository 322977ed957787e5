"""Downloads, from a stand-in for the Hub that serves the tiny backbone."""

import hashlib
import json
import shutil
import threading
from functools import partial
from urllib.parse import urlsplit

import huggingface_hub
import pytest

from kinemask.backbones import open_backbone
from kinemask.base import defaults, hub
from kinemask.errors import KineMaskError
from kinemask.sampling import generate, settings_for

from ..conftest import Cancelled
from ..support import tiny
from ..support.pictures import disc_push
from ..support.servers import Quiet, serving

NAME, COMMIT = "tests/tiny", "a" * 40


class Hub(Quiet):
    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        self.server.paths.append(path)
        if NAME not in path:
            return self.answer(b"{}", 404, {"X-Error-Code": "RepoNotFound"})
        if self.server.gated and "/resolve/" in path:
            return self.answer(b"{}", 401, {"X-Error-Code": "GatedRepo"})
        if "/tree/" in path:
            listing = [
                {"type": "file", "path": name, "size": len(data), "oid": digest(data)} for name, data in files.items()
            ]
            return self.answer(json.dumps(listing).encode())
        if path.startswith("/api/"):
            return self.answer(
                json.dumps({"id": NAME, "sha": COMMIT, "siblings": [{"rfilename": f} for f in files]}).encode()
            )
        if path.endswith(".safetensors") and self.command == "GET":
            self.server.gate.wait(60)
        content = files[path.split("/", 5)[5]]
        return self.answer(content, headers={"X-Repo-Commit": COMMIT, "ETag": digest(content)})

    do_HEAD = do_GET

    def answer(self, content, status=200, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(content)), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)


def digest(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def stand_in(backbone_folder, tmp_path, monkeypatch):
    with serving(Hub) as server:
        files = (file for file in backbone_folder.rglob("*") if file.is_file())
        server.files = {file.relative_to(backbone_folder).as_posix(): file.read_bytes() for file in files}
        server.paths, server.gate = [], threading.Event()
        server.gate.set()
        server.gated = False
        download = partial(huggingface_hub.snapshot_download, endpoint=server.url, cache_dir=tmp_path, token=False)
        monkeypatch.setattr(hub, "snapshot_download", download)
        yield server
        server.gate.set()


def sample(backbone, runtime=None):
    push = disc_push(tiny.SIZE, (40, 32), 12, (20, 0))
    return generate(push, tiny.PROMPT, backbone, None, settings_for(backbone, steps=1), runtime).frames


def test_a_hub_name_fetches_configs_first_weights_on_use_and_nothing_twice(stand_in, backbone_folder):
    backbone = open_backbone(NAME)
    assert backbone.spec.size == tiny.SIZE
    assert not any(path.endswith(".safetensors") for path in stand_in.paths)
    assert (sample(backbone) == sample(open_backbone(backbone_folder))).all()
    stand_in.paths.clear()
    sample(open_backbone(NAME))
    assert stand_in.paths == []


def test_a_download_can_be_cancelled_and_a_missing_part_is_fetched_again(stand_in, runtime, tmp_path):
    stand_in.gate.clear()
    runtime.cancel_when = lambda: any(path.endswith(".safetensors") for path in stand_in.paths)
    with pytest.raises(Cancelled):
        sample(open_backbone(NAME), runtime)
    stand_in.gate.set()
    whole = sample(open_backbone(NAME))
    shutil.rmtree(next(tmp_path.glob("*/snapshots/*/transformer")))
    assert (sample(open_backbone(NAME)) == whole).all()


def test_a_model_that_lives_on_a_branch_is_fetched_from_it_and_found_there_offline(stand_in, monkeypatch):
    monkeypatch.setitem(defaults.REVISIONS, NAME, "diffusers/base/post-trained")
    open_backbone(NAME)
    assert "diffusers%2Fbase%2Fpost-trained" in stand_in.paths[0]
    stand_in.paths.clear()
    open_backbone(NAME)
    assert stand_in.paths == []


def test_a_gated_model_says_what_to_do(stand_in):
    stand_in.gated = True
    with pytest.raises(KineMaskError, match=r"is gated\. Accept its terms .* HF_TOKEN"):
        open_backbone(NAME)


def test_a_timeout_that_means_never_is_no_obstacle(stand_in, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    assert open_backbone(NAME).anatomy.family == "cogvideox"


def test_an_unknown_name(stand_in):
    with pytest.raises(KineMaskError, match="neither a folder nor a model on the Hugging Face Hub"):
        open_backbone("tests/unknown")
