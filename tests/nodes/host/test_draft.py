"""What a draft feeds, in a real ComfyUI: guided sampling, dense masks, and core's own track nodes."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from kinemask import examples
from kinemask.arrows import Arrow, dump_arrows

from ...controlnet.test_controlnet import published
from ...support import host
from ...support.host import node_id, workflow
from ...support.pictures import centre, coloured
from ...support.stand_ins import wan_probes
from .test_host import TINY, failure, frames, with_frames

NANO = {
    "LoadImage": {"image": examples.NANO_PICTURE.name},
    "Arrows": {"arrows": dump_arrows([examples.NANO_ARROW])},
    "LoadBackbone": {"model": "nano"},
    "Sampler": {"steps": 10},
}


def travel(video, channel):
    return centre(coloured(video[-1], channel)) - centre(coloured(video[0], channel))


def test_the_tuning_workflow_shows_its_preview_and_heeds_the_masses(comfyui):
    light, heavy = (comfyui.run(workflow("draft_tuning", Draft=each)) for each in ({}, {"masses": "1, 60"}))
    assert len(comfyui.files(light, ".png")) == 1
    assert travel(comfyui.videos(heavy)[0][0], 2)[0] < 5 < 50 < travel(comfyui.videos(light)[0][0], 2)[0]
    assert "not a plain number" in failure(comfyui.run(workflow("draft_tuning", Draft={"masses": "heavy"})))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("guided", {}),
        ("backbone_swap", {}),
        ("backbone_swap", {"LoadControlNet": {"model": "nano"}}),
        ("dense", {"LoadControlNet": {"model": "nano"}}),
    ],
)
def test_a_draft_steers_nano(comfyui, name, changes):
    graph = workflow(name, **NANO, **changes)
    result = comfyui.run(graph)
    [(video, _)] = comfyui.videos(result)
    assert travel(video, 0)[0] > 8
    assert len(result["outputs"][node_id(graph, "Sampler")]["kinemask_notes"]) == 1  # only that nano is a toy


def test_a_sampler_without_a_push_says_so(comfyui):
    graph = workflow("guided", **NANO)
    del graph[node_id(graph, "Sampler")]["inputs"]["guide"]
    assert "has no push" in failure(comfyui.run(graph))


def test_the_force_prompting_workflow_runs_a_file_in_its_layout(comfyui, tmp_path):
    name = workflow("force_prompting")["8"]["inputs"]["model"]
    shutil.copy(published("force_prompting", tmp_path, "pt"), comfyui.models / "controlnet" / name)

    def run(**changes):
        graph = workflow("force_prompting", LoadBackbone={"model": TINY}, Sampler={"steps": 2}, **changes)
        return comfyui.run(with_frames(graph))

    upwards = {"arrows": dump_arrows([Arrow((0.2, 0.52), (0.2, 0.3))])}
    assert not np.array_equal(frames(comfyui, run()), frames(comfyui, run(Arrows=upwards)))
    assert "point-force" in failure(run(LoadControlNet={"signal": "velocity-mask"}))


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    if host.MISSING:
        pytest.skip(host.WHY)
    base = tmp_path_factory.mktemp("probed")
    (base / "custom_nodes").mkdir()
    shutil.copy(Path(wan_probes.__file__), base / "custom_nodes")
    with host.real_host(base) as client:
        yield client


@pytest.mark.parametrize("name", ["wan_move", "wan_ati"])
def test_cores_track_nodes_steer_where_the_draft_ends(probed, name):
    graph = workflow(name, Draft={"width": 288, "height": 192, "frames": 41})
    if not probed.json(f"/object_info/{graph['14']['class_type']}"):
        pytest.skip("this ComfyUI is older than that node")
    graph = {key: graph[key] for key in ("1", "2", "3", "5", "6", "14")}
    graph["14"]["inputs"] |= {"positive": ["20", 0], "negative": ["20", 0], "vae": ["20", 1]}
    del graph["14"]["inputs"]["clip_vision_output"]
    graph["20"] = {"class_type": "Models", "inputs": {}}
    graph["22"] = graph["14"] | {"inputs": graph["14"]["inputs"] | {"strength": 0}}
    graph["21"] = {"class_type": "Steered", "inputs": {"positive": ["14", 0], "plain": ["22", 0]}}
    result = probed.run(with_frames(graph, "Draft"))
    last, steered = frames(probed, result)[-1], np.array(result["outputs"]["21"]["steered"])
    assert steered.shape == (11, 24, 36)
    tin_now, tin_before = coloured(last, 0)[4::8, 4::8], coloured(frames(probed, result)[0], 0)[4::8, 4::8]
    assert steered[-1][tin_now].mean() > 0.1 + 2 * steered[-1][tin_before].mean()
