"""The templates for core's video models, run to a saved video in a real ComfyUI on tiny models."""

import io

import av
import pytest

from ...support.host import node_id, workflow
from ...support.native import Link, counts

SMALL = {"Draft": {"frames": 9, "megapixels": 0.024}}  # 192x128, from the example's shape
TEMPLATES = {
    "wan_14b": (SMALL, 16),
    "wan_5b": (SMALL, 24),
    "vace": (SMALL, 16),
    "ltx2": (SMALL, 25),
    "goal_force": ({"VelocityMask": {"width": 192, "height": 128}, "WanImageToVideo": {"length": 9}}, 16),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_it_runs_with_only_its_size_changed(native, name):
    if name == "ltx2" and not native.recent:
        pytest.skip("this ComfyUI is older than LTX-2")
    changes, fps = TEMPLATES[name]
    result = native.run(workflow(name, **changes))
    [(video, rate)] = native.videos(result)
    assert (video.shape, rate) == ((9, 128, 192, 3), fps)
    assert video.std() > 5  # a NaN anywhere would make it flat
    with av.open(io.BytesIO(*native.files(result, ".mp4"))) as container:
        assert len(container.streams.audio) == (name == "ltx2")


def test_the_14b_template_calls_the_models_four_times_and_encodes_the_draft_once(native):
    graph = workflow("wan_14b", Draft={"frames": 5, "megapixels": 0.01})
    samplers = [node["inputs"] for node in graph.values() if node["class_type"] == "KSamplerAdvanced"]
    for number, inputs in enumerate(samplers):
        graph[f"watched {number}"] = {"class_type": "Watched", "inputs": {"model": inputs["model"]}}
        inputs["model"] = [f"watched {number}", 0]
    counted = counts(native, graph, Link(graph[node_id(graph, "VAEDecode")]["inputs"]["samples"]))
    assert (counted["model calls"], counted["encodings"]) == (4, 2)  # the other encoding is core's, of the picture
