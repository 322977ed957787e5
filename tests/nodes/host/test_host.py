"""The pack in a real ComfyUI, through its HTTP API."""

import io
import json
import subprocess
import sys

import av
import numpy as np
import psutil
import pytest
from PIL import Image

from kinemask import examples
from kinemask.arrows import Arrow, dump_arrows
from kinemask.backbones import open_backbone
from kinemask.base import defaults
from kinemask.controlnet import open_controlnet
from kinemask.push import Push
from kinemask.sampling import generate, settings_for

from ...support import ROOT, host, tiny
from ...support.host import event, node_id, workflow
from ...support.pictures import centre, coloured, iou, read_video
from ...support.servers import completion, until
from ...test_picture import save_rotated

TINY = "sub folder\\tiny mod\u00e8le"  # as Windows saves the name


def paper(name="kinemask", **sampler):
    return workflow(name, LoadBackbone={"model": TINY}, Sampler={"steps": 3} | sampler)


def with_frames(graph, node="Sampler", output=0):
    """Also saves a node's IMAGE, losslessly."""
    return graph | {"90": {"class_type": "PreviewImage", "inputs": {"images": [node_id(graph, node), output]}}}


def frames(comfyui, result):
    assert result["status"]["status_str"] == "success", event(result, "execution_error")
    files = result["outputs"]["90"]["images"]
    return np.stack([Image.open(io.BytesIO(comfyui.request("/view", **file)[1])) for file in files]).astype(int)


def failure(result):
    error = event(result, "execution_error")
    assert error["exception_type"].endswith("KineMaskError"), error
    return error["exception_message"].strip()


def test_the_draft_workflow_runs_as_it_is(comfyui, example):
    [(video, fps)] = comfyui.videos(comfyui.run(workflow("draft")))
    assert (video.shape, fps) == ((49, 480, 720, 3), 16)
    assert np.abs(video[0].astype(int) - example).mean() < 2.5
    for channel in (0, 2):  # the tin, and the block that it hits
        assert centre(coloured(video[-1], channel))[0] > centre(coloured(video[0], channel))[0] + 40


def test_two_objects_meet_and_do_not_pass(comfyui):
    [(video, _)] = comfyui.videos(comfyui.run(workflow("two_objects")))
    block = [centre(coloured(frame, 2))[0] for frame in video]
    assert block[0] + 10 < max(block) < 450


def test_a_sweep_goes_further_each_time_and_selects_once(comfyui):
    comfyui.run(workflow("draft"))
    graph = workflow("sweep")
    result = comfyui.run(graph)
    slow, middling, fast = (centre(coloured(video[-1], 0))[0] for video, _ in comfyui.videos(result))
    assert slow + 20 < middling < fast - 20
    assert node_id(graph, "Select") in event(result, "execution_cached")["nodes"]
    names = [file["filename"] for file in result["outputs"][node_id(graph, "SaveVideo")]["images"]]
    assert [name.split("_")[2] for name in names] == [
        f"speed{speed.strip()}" for speed in graph[node_id(graph, "Sweep")]["inputs"]["speeds"].split(",")
    ]


def test_the_papers_path_gives_the_librarys_frames(comfyui, backbone_folder, controlnet_file, segmenter, example):
    graph, asked = with_frames(paper(seed=5)), len(comfyui.openai.requests)
    result = comfyui.run(graph)
    [(video, fps)] = comfyui.videos(result)
    assert (video.shape, fps, len(comfyui.openai.requests)) == ((tiny.FRAMES, 64, 96, 3), 8, asked)
    backbone, controlnet = open_backbone(backbone_folder, "float32"), open_controlnet(controlnet_file)
    push = Push.of(example, [examples.ARROW], segmenter.select(example, [examples.ARROW]))
    prompt = graph[node_id(graph, "EventPrompt")]["inputs"]["text"]
    expected = generate(push, prompt, backbone, controlnet, settings_for(backbone, controlnet, steps=3, seed=5))
    assert np.abs(frames(comfyui, result) - expected.frames * 255).max() < 1.5


def test_a_sweep_before_the_velocity_mask_samples_each_direction(comfyui):
    graph = paper()
    graph["20"] = {"class_type": "KineMaskSweep", "inputs": {"arrows": ["2", 0], "speeds": "", "turns": "0, 180"}}
    graph[node_id(graph, "VelocityMask")]["inputs"]["arrows"] = ["20", 0]
    (right, _), (left, _) = comfyui.videos(comfyui.run(graph))
    assert not np.array_equal(right, left)


def test_the_nano_workflow_runs_as_it_is_and_follows_a_turned_arrow(comfyui):
    upwards = dump_arrows([Arrow(examples.NANO_ARROW.tail, (0.18, 0.35))])
    (right, _), (up, _) = (
        comfyui.videos(comfyui.run(workflow("nano", Arrows=it)))[0] for it in ({}, {"arrows": upwards})
    )
    assert (centre(coloured(right[-1], 0)) - centre(coloured(right[0], 0)))[0] > 10
    assert (centre(coloured(right[-1], 2)) - centre(coloured(right[0], 2)))[0] > 3  # the disc that it hits
    assert (centre(coloured(up[4], 0)) - centre(coloured(up[0], 0)))[1] < -10


def test_control_weight_half_then_zero_then_half(comfyui):
    first, off, third = (frames(comfyui, comfyui.run(with_frames(paper(control_weight=w)))) for w in (0.5, 0, 0.5))
    graph = with_frames(paper())
    graph[node_id(graph, "LoadControlNet")]["inputs"]["model"] = "none"
    plain = comfyui.run(graph)
    np.testing.assert_array_equal(first, third)
    np.testing.assert_array_equal(off, frames(comfyui, plain))
    assert not np.array_equal(first, off)
    assert "do not steer" in plain["outputs"][node_id(graph, "Sampler")]["kinemask_notes"][0]


def test_a_new_seed_asks_and_selects_nothing_and_the_key_is_written_nowhere(comfyui):
    comfyui.openai.requests.clear()
    results = [comfyui.run(paper("kinemask_gpt", seed=seed)) for seed in (1, 2)]
    assert [request["authorization"] for request in comfyui.openai.requests] == [f"Bearer {host.DUMMY_KEY}"]
    assert {"4", "6"} <= set(event(results[1], "execution_cached")["nodes"])
    graph = paper("kinemask_gpt")
    graph["6"]["inputs"]["seed"] = 99
    comfyui.openai.reply = 400, {"error": {"message": f"bad key {host.DUMMY_KEY}"}}
    assert "answered 400" in failure(comfyui.run(graph))
    comfyui.openai.reply = completion("the red tin slides")
    written = [
        comfyui.request("/history")[1],
        (comfyui.base / "host.log").read_bytes(),
        *comfyui.files(results[0], ".mp4"),
    ]
    assert not any(host.DUMMY_KEY.encode() in content for content in written)


def embedded(mp4):
    with av.open(io.BytesIO(mp4)) as container:
        return json.loads(container.metadata["prompt"])


def test_a_videos_own_graph_holds_its_prompt_and_makes_it_again_without_asking(comfyui):
    graph, reply = paper("kinemask_gpt"), comfyui.openai.reply
    graph["6"]["inputs"]["seed"] = 71
    comfyui.openai.reply = completion("the tin hits the block")
    first = comfyui.run(graph)
    comfyui.openai.reply, asked = reply, len(comfyui.openai.requests)
    comfyui.run(workflow("draft", Draft={"frames": 2}))  # the host's cache forgets the first
    again = embedded(*comfyui.files(first, ".mp4"))
    assert comfyui.run(again)["outputs"]["6"]["kinemask_event"] == ["the tin hits the block"]
    assert len(comfyui.openai.requests) == asked
    again["2"]["inputs"]["arrows"] = dump_arrows([Arrow(examples.ARROW.tail, (0.05, 0.5))])
    assert comfyui.run(again)["outputs"]["6"]["kinemask_event"] == ["the red tin slides"]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("dense", {"LoadControlNet": {"model": "none"}}, "needs a ControlNet"),
        ("kinemask", {"Arrows": {"arrows": dump_arrows([Arrow((0.5, 0.7), (0.7, 0.7))])}}, "starts on the backdrop"),
        ("kinemask", {"Sampler": {"frames": 48}}, "only 9 frames"),
    ],
)
def test_a_refusal_comes_before_any_paid_request(comfyui, name, changes, message):
    comfyui.openai.requests.clear()
    graph = workflow(name, LoadBackbone={"model": TINY}, EventPrompt={"text": "", "seed": 72}, **changes)
    assert message in failure(comfyui.run(graph))
    assert comfyui.openai.requests == []


def test_nano_pays_for_no_prompt(comfyui):
    comfyui.openai.requests.clear()
    loaders = {loader: {"model": "nano"} for loader in ("LoadBackbone", "LoadControlNet")}
    assert comfyui.videos(comfyui.run(workflow("kinemask_gpt", Sampler={"steps": 1}, **loaders)))
    assert comfyui.openai.requests == []


def test_many_edits_leave_one_temporary_file_that_is_no_asset(comfyui, example):
    example.rotate(1).save(comfyui.base / "input" / "edited.png")
    before = set((comfyui.base / "temp").glob("*"))
    for head in (0.3, 0.35, 0.4):
        arrows = {"arrows": dump_arrows([Arrow(examples.ARROW.tail, (head, 0.5))])}
        job = comfyui.queue(workflow("draft", LoadImage={"image": "edited.png"}, Arrows=arrows, Draft={"frames": 2}))
        assert comfyui.videos(comfyui.wait(job))
    assert len(set((comfyui.base / "temp").glob("*")) - before) == 1
    status, listed = comfyui.request(f"/api/jobs/{job}")
    assert status == 404 or json.loads(listed)["outputs_count"] == 1  # an older host lists no assets


def test_cancel_while_asking_and_while_sampling_then_a_fresh_run(comfyui):
    before = frames(comfyui, comfyui.run(with_frames(paper(seed=11))))
    asking = paper("kinemask_gpt")
    asking["6"]["inputs"]["seed"] = 100
    comfyui.openai.requests.clear()
    comfyui.openai.gate.clear()
    for graph, started in [(asking, lambda: comfyui.openai.requests), (paper(steps=1000), lambda: busy(comfyui))]:
        job = comfyui.queue(graph)
        until(started)
        comfyui.request("/interrupt", {})
        assert event(comfyui.wait(job), "execution_interrupted")["node_type"] in (
            "KineMaskEventPrompt",
            "KineMaskSampler",
        )
        comfyui.openai.gate.set()
    np.testing.assert_array_equal(frames(comfyui, comfyui.run(with_frames(paper(seed=11)))), before)


def test_the_editor_gets_a_mask_during_a_job_and_the_job_is_unchanged(comfyui, example):
    graph = with_frames(paper(seed=12, steps=200))
    before = frames(comfyui, comfyui.run(graph))
    comfyui.request("/free", {"free_memory": True})  # so that both load their models again, side by side
    comfyui.run(workflow("draft", Draft={"frames": 2}))  # the host frees between jobs
    example.rotate(5).save(comfyui.base / "input" / "during.png")
    job, arrow = comfyui.queue(graph), dump_arrows([examples.ARROW]).encode()
    assert comfyui.request("/kinemask/mask", arrow, image="during.png", model="facebook/sam2.1-hiera-tiny")[0] == 200
    result = comfyui.wait(job)
    assert node_id(graph, "Sampler") not in event(result, "execution_cached")["nodes"]
    np.testing.assert_array_equal(frames(comfyui, result), before)


def busy(comfyui):
    return psutil.Process(comfyui.pid).cpu_percent(interval=1) > 50


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Sampler": {"frames": 48}}, "This backbone makes only 9 frames, not 48."),
        ({"Sampler": {"width": 128}}, "Set both width and height, or leave both at 0, not 128x0."),
        ({"EventPrompt": {"text": "the " * 300}}, "The prompt has 301 tokens and this backbone reads 226. Shorten it."),
        ({"Arrows": {"arrows": dump_arrows([])}}, "There is no arrow yet. Drag from an object the way it should go."),
    ],
)
def test_bad_input_is_one_line_before_any_model_runs(comfyui, changes, message):
    graph = workflow("kinemask", LoadBackbone={"model": TINY}, **changes)
    graph["1"]["inputs"]["image"] = "unseen.png"
    Image.new("RGB", (64, 64)).save(comfyui.base / "input" / "unseen.png")
    result = comfyui.run(graph)
    assert failure(result) == message
    assert node_id(graph, "Select") not in event(result, "execution_error")["executed"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lost.safetensors", "There is no lost.safetensors in models/controlnet"),
        ("../diffusers/x.safetensors", "points outside"),
        ("..\\diffusers\\x.safetensors", "points outside"),
    ],
)
def test_a_bad_model_name_is_refused_at_the_queue(comfyui, name, message):
    status, body = comfyui.request("/prompt", {"prompt": workflow("kinemask", LoadControlNet={"model": name})})
    assert status == 400
    assert message in body.decode()


def test_models_under_extra_paths_are_listed(comfyui):
    listed = comfyui.json("/object_info/KineMaskLoadBackbone")["KineMaskLoadBackbone"]["input"]["required"]["model"][0]
    others = set(tiny.SAVERS)  # other tests add a folder for each family to the same host
    assert [name for name in listed if name not in others] == [*defaults.BACKBONES, "nano", TINY.replace("\\", "/")]


def test_load_images_empty_mask_counts_as_no_mask(comfyui):
    drafted = comfyui.run(workflow("draft", Draft={"masks": ["1", 1], "frames": 5}))
    assert drafted["outputs"]["5"]["kinemask_notes"] == ["The mask is empty, so SAM2 selects instead."]
    graph = paper()
    graph[node_id(graph, "VelocityMask")]["inputs"]["masks"] = ["1", 1]
    assert "The mask is empty" in failure(comfyui.run(graph))


@pytest.mark.parametrize("orientation", [1, 6, 7])
def test_the_editors_mask_is_the_runs_on_a_phone_photo(comfyui, example, orientation):
    name = save_rotated(example, orientation, comfyui.base / "input" / f"phone {orientation}.JPG").name
    arrow = dump_arrows([Arrow((0.5, 0.55), (0.6, 0.55))])
    shown = comfyui.request("/kinemask/mask", arrow.encode(), image=name, model="facebook/sam2.1-hiera-tiny")[1]
    graph = workflow("draft", LoadImage={"image": name}, Arrows={"arrows": arrow}, Draft={"frames": 2})
    graph["20"] = {"class_type": "MaskToImage", "inputs": {"mask": ["4", 0]}}
    [used] = frames(comfyui, comfyui.run(with_frames(graph, "MaskToImage")))[..., 0] > 0
    assert iou(np.asarray(Image.open(io.BytesIO(shown)).resize(used.shape[::-1])), used) > 0.97
    if orientation != 7:  # Load Image in v0.30 turns a mirrored photo but does not mirror it, and the editor follows
        assert iou(used, coloured(example, 2)) > 0.9


def test_unloading_frees_sam2_and_the_backbone(comfyui):
    def loaded():
        return sorted({entry.path.rsplit(".", 1)[-1] for entry in process.memory_maps() if ours(entry.path)})

    def ours(path):
        return str(comfyui.models) in path or "sam2" in path

    if not hasattr(process := psutil.Process(comfyui.pid), "memory_maps"):
        pytest.skip("this system does not list mapped files")
    comfyui.run(paper(seed=21))
    arrow = dump_arrows([examples.ARROW]).encode()
    comfyui.request("/kinemask/mask", arrow, image=examples.PICTURE.name, model="facebook/sam2.1-hiera-tiny")
    assert len(loaded()) == 2  # the models' weights are mapped from their files
    # Asked until it is done, since the host sleeps through a request that comes while it tidies up after a job.
    until(lambda: comfyui.request("/api/free", {"unload_models": True, "free_memory": True}) and not loaded(), 30)


def test_the_example_script(comfyui, tmp_path):
    command = [sys.executable, ROOT / "tools/queue_video.py", examples.PICTURE, "0.7", "0.53", "0.5", "0.53"]
    command += ["--server", comfyui.url, "-o", tmp_path / "push.mp4"]
    assert "KineMaskDraft: 49/49" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    video, _ = read_video(tmp_path / "push.mp4")
    assert centre(coloured(video[-1], 2))[0] < centre(coloured(video[0], 2))[0] - 20


def test_the_templates_are_listed_with_thumbnails(comfyui):
    names = comfyui.json("/api/workflow_templates")[host.PACK_FOLDER]
    assert sorted(names) == sorted(path.stem for path in (ROOT / "workflows" / "api").glob("*.json"))
    assert comfyui.request(f"/api/workflow_templates/{host.PACK_FOLDER}/draft.jpg")[0] == 200
