"""A real ComfyUI in a subprocess, and a client for its HTTP API."""

import io
import json
import os
import shutil
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import torch

from . import ROOT
from .pictures import read_video
from .servers import free_port, running, until

COMFYUI = Path(os.environ.get("COMFYUI_PATH", "~/comfy/ComfyUI")).expanduser()
_VENV_PYTHON = "~/comfy/venv/Scripts/python.exe" if sys.platform == "win32" else "~/comfy/venv/bin/python"
PYTHON = Path(os.environ.get("COMFYUI_PYTHON", _VENV_PYTHON)).expanduser()
MISSING = not ((COMFYUI / "main.py").is_file() and PYTHON.is_file())
WHY = "NO REAL COMFYUI, so this was NOT tested. Set COMFYUI_PATH and COMFYUI_PYTHON."
DUMMY_KEY = "sk-dummy-0123456789abcdef"
PACK_FOLDER = "Any-name.v2"
RETIRED = ("guided", "backbone_swap")  # templates that users may have saved


def workflow(name, **changes):
    """A bundled workflow in API form. `Sampler={"steps": 2}` changes the inputs of the node of that class."""
    retired = ROOT / "tests" / "stored" / "workflows" / f"{name}_api.json"
    graph = json.loads((retired if name in RETIRED else ROOT / "workflows" / "api" / f"{name}.json").read_bytes())
    for short, inputs in changes.items():
        graph[node_id(graph, short)]["inputs"].update(inputs)
    return graph


def node_id(graph, short):
    [found] = (key for key, node in graph.items() if node["class_type"] in (short, f"KineMask{short}"))
    return found


class Client:
    def __init__(self, url, base):
        self.url, self.base = url, base

    def request(self, path, body=None, **query):
        """The status and the body, whatever the status."""
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        request = urllib.request.Request(
            f"{self.url}{path}?{urlencode(query)}", data, {"Content-Type": "application/json"}
        )
        try:
            with urllib.request.urlopen(request, timeout=120) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def json(self, path, body=None):
        return json.loads(self.request(path, body)[1])

    def queue(self, graph):
        reply = self.json("/prompt", {"prompt": graph, "client_id": "tests"})
        assert "prompt_id" in reply, reply
        return reply["prompt_id"]

    def wait(self, job):
        return until(lambda: self.json(f"/history/{job}").get(job), 240)

    def run(self, graph):
        return self.wait(self.queue(graph))

    def files(self, result, suffix):
        assert result["status"]["status_str"] == "success", event(result, "execution_error")
        saved = [file for output in result["outputs"].values() for file in output.get("images", [])]
        return [self.request("/view", **file)[1] for file in saved if file["filename"].endswith(suffix)]

    def videos(self, result):
        return [read_video(io.BytesIO(content)) for content in self.files(result, ".mp4")]


def event(result, kind):
    return next((data for name, data in result["status"]["messages"] if name == kind), None)


@contextmanager
def real_host(base, *arguments, **environment):
    pack = base / "custom_nodes" / PACK_FOLDER
    shutil.copytree(ROOT, pack, ignore=shutil.ignore_patterns(".*", "tests", "build"), dirs_exist_ok=True)
    for folder in ("input", "user"):
        (base / folder).mkdir(exist_ok=True)
    port = free_port()
    command = [
        PYTHON,
        COMFYUI / "main.py",
        *([] if torch.cuda.is_available() else ["--cpu"]),
        "--listen",
        "127.0.0.1",
        "--port",
        str(port),
        "--disable-api-nodes",
    ]
    command += ["--base-directory", base, "--database-url", "sqlite:///:memory:", *arguments]
    with running(command, port, base / "host.log", cwd=base, env=os.environ | environment) as process:
        client = Client(f"http://127.0.0.1:{port}", base)
        client.pid = process.pid
        yield client
