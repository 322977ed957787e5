"""Each template's note, held against its graph."""

import json
import re

import pytest

from kinemask.base import defaults

from ..support import ROOT
from ..support.host import workflow
from ..support.pack import pack

NAMES = sorted(path.stem for path in (ROOT / "workflows").glob("*.json"))
every_template = pytest.mark.parametrize("name", NAMES)
# What a note calls a model, and how its name in a loader goes.
MODELS = {
    "SAM2": "sam2",
    "CogVideoX": "cogvideox",
    "Wan2.2-5B": "ti2v.5b",
    "experts": "high_noise_14b",
    "LoRA": "lora|distill",
    "UMT5": "umt5",
    "Wan2.1's VAE": "wan_2.1_vae",
    "Wan2.2's VAE": "wan2.2_vae",
    "CLIP Vision": "clip_vision",
    "VACE": "vace",
    "ATI": "-ati-",
    "Wan-Move": "wanmove",
    "LTX-2.3": "ltx-2.3",
    "Gemma": "gemma",
    "Goal Force": "step-3000",
}


def saved(name):
    return json.loads((ROOT / "workflows" / f"{name}.json").read_bytes())


def subgraphs(name):
    return saved(name).get("definitions", {}).get("subgraphs", [])


def note(name):
    [text] = (node["widgets_values"][0] for node in saved(name)["nodes"] if node["type"] == "MarkdownNote")
    return text


def section(name, title):
    [text] = re.findall(rf"^\*\*{title}\*\* (.*)", note(name), re.MULTILINE)
    return text


def inputs_of(name, kind):
    return [node["inputs"] for node in workflow(name).values() if re.search(kind, node["class_type"])]


@every_template
def test_it_is_short_and_has_a_note_of_its_own_and_a_thumbnail(name):
    folded = [subgraph["id"] for subgraph in subgraphs(name)]
    types = [node["type"] for node in saved(name)["nodes"] if node["type"] not in folded]
    if name not in ("wan_move", "wan_ati"):  # those show core's own nodes
        assert len(types) - 1 <= 10
        assert set(types) <= {*pack.NODE_CLASS_MAPPINGS, "LoadImage", "PreviewImage", "SaveVideo", "MarkdownNote"}
    assert max(node["pos"][0] + node["size"][0] for node in saved(name)["nodes"]) <= 1560  # so that it opens large
    assert [other for other in NAMES if note(other) == note(name)] == [name]
    assert (ROOT / "workflows" / f"{name}.jpg").is_file()


@every_template
def test_the_downloads_are_what_its_loaders_load(name):
    loaded = json.dumps(inputs_of(name, "Load(?!Image)")).lower()
    assert [word for word in MODELS if word in section(name, "Downloads")] == [
        word for word, pattern in MODELS.items() if re.search(pattern, loaded)
    ]


@every_template
def test_the_needs_and_what_is_sent_follow_from_its_nodes(name):
    needs, sends = section(name, "Needs"), section(name, "Sends")
    large = [
        each for each in inputs_of(name, "LoadBackbone|UNETLoader|CheckpointLoader") if each.get("model") != "nano"
    ]
    assert ("GPU" in needs, "CPU" in needs) == (bool(large), not large)
    assert ("kinemask train" in needs) == any("kinemask" in each["model"] for each in inputs_of(name, "LoadControlNet"))
    prompts = inputs_of(name, "EventPrompt")
    asks = any(not each["text"] for each in prompts)
    assert ("OpenAI" in sends, "OPENAI_API_KEY" in needs, sends.startswith("nothing")) == (
        bool(prompts),
        asks,
        not asks,
    )


@every_template
def test_all_that_the_note_points_at_is_there(name):
    graph, steps = saved(name), re.search(r"(?:paints it|uncover,) in (\d+) steps", note(name))
    labels = json.dumps([[node.get("title"), node["type"], node.get("inputs")] for node in graph["nodes"]])
    labels += json.dumps([each["name"] for each in subgraphs(name)]) + "Needs Downloads Sends Ask"
    assert [
        word
        for word in re.findall(r"\*\*(.+?)\*\*", note(name))
        if word.replace(" ", "") not in labels.replace(" ", "")
    ] == []
    for others in re.findall(r"open the (.+?) template", note(name)):
        assert set(others.split(" or ")) <= set(NAMES)
    if steps:
        assert {each["steps"] for each in inputs_of(name, "^KSampler")} == {int(steps[1])}


@every_template
def test_each_public_file_that_it_loads_has_its_download_link(name):
    for node in (node for graph in (saved(name), *subgraphs(name)) for node in graph["nodes"]):
        for file in (str(value) for value in node.get("widgets_values", [])):
            if re.fullmatch(r"(?!kinemask_)\S+\.(safetensors|pt)", file):
                [url] = (model["url"] for model in node["properties"]["models"] if model["name"] == file)
                assert re.fullmatch(rf"https://huggingface\.co/.+/{re.escape(file)}", url)


@every_template
def test_its_sampler_follows_the_controlnets_file_and_its_backbone_is_listed(name):
    assert all(each["control_weight"] < 0 for each in inputs_of(name, "KineMaskSampler"))
    assert all(each["model"] in (*defaults.BACKBONES, defaults.NANO) for each in inputs_of(name, "LoadBackbone"))


def test_ati_samples_as_cores_own_template_does():
    [sampler], [tracks] = inputs_of("wan_ati", "^KSampler"), inputs_of("wan_ati", "WanTrackToVideo")
    assert (sampler["cfg"], sampler["steps"], tracks["topk"], tracks["temperature"]) == (3, 20, 10, 220)


def test_no_folder_hides_the_templates():
    """The host serves a pack's templates from the first of these that it finds, and `workflows` comes last."""
    assert not [name for name in ("example_workflows", "example", "examples", "workflow") if (ROOT / name).exists()]
