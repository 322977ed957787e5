"""Pictures and masks as they really arrive, through a real ComfyUI."""

import numpy as np
import pytest
from PIL import Image

from kinemask.arrows import Arrow, dump_arrows

from ...support.host import node_id, workflow
from ...support.pictures import centre, coloured, disc, iou, painted
from ...test_picture import saved_forms
from .test_host import failure, frames, paper, with_frames


def selected(comfyui, name):
    graph = workflow("draft", LoadImage={"image": name}, Draft={"frames": 2})
    graph["20"] = {"class_type": "MaskToImage", "inputs": {"mask": ["4", 0]}}
    return frames(comfyui, comfyui.run(with_frames(graph, "MaskToImage")))[0, ..., 0] > 0


@pytest.mark.parametrize(
    "name", ["turned8.JPG", "cmyk.jpg", "palette.png", "\u0444\u043e\u0442\u043e \u5199\u771f.WEBP"]
)
def test_a_picture_as_people_save_it_selects_the_same_object(comfyui, example, name):
    saved_forms(example)[name](comfyui.base / "input" / name)
    assert iou(selected(comfyui, name), selected(comfyui, "kinemask_table.png")) > 0.95


@pytest.mark.parametrize("size", [(1080, 1920), (721, 481)])
def test_an_object_near_the_edge_stays_in_view_and_the_arrow_keeps_its_angle(comfyui, size):
    place, step = np.array([90, 90]), np.array([60, 20])
    painted(size, (disc(size, place, 50), (220, 20, 20))).save(comfyui.base / "input" / f"edge{size[0]}.png")
    arrows = dump_arrows([Arrow(tuple(place / size), tuple((place + step) / size))])
    changes = {"LoadImage": {"image": f"edge{size[0]}.png"}, "Arrows": {"arrows": arrows}}
    [(video, _)] = comfyui.videos(comfyui.run(workflow("draft", Draft={"width": 720, "height": 480}, **changes)))
    assert coloured(video[0], 0).sum() == pytest.approx(np.pi * (50 * 720 / size[0]) ** 2, rel=0.1)
    right, down = centre(coloured(video[-1], 0)) - centre(coloured(video[0], 0))
    assert down / right == pytest.approx(1 / 3, abs=0.05)


def test_the_mask_of_a_cut_out_is_refused_and_inverting_it_as_advised_works(comfyui, example):
    cut_out = example.copy()
    cut_out.putalpha(Image.fromarray(disc(example.size, (140, 230), 95)))
    cut_out.save(comfyui.base / "input" / "cut out.png")
    graph = workflow("draft", LoadImage={"image": "cut out.png"}, Draft={"masks": ["1", 1], "frames": 5})
    assert "does not hold its arrow's tail, and looks inverted" in failure(comfyui.run(graph))
    graph["20"] = {"class_type": "InvertMask", "inputs": {"mask": ["1", 1]}}
    graph[node_id(graph, "Draft")]["inputs"]["masks"] = ["20", 0]
    [(video, _)] = comfyui.videos(comfyui.run(graph))
    assert centre(coloured(video[-1], 0))[0] > centre(coloured(video[0], 0))[0] + 20


def test_alpha_is_taken_and_a_batch_is_refused(comfyui):
    def through(class_type, **inputs):
        graph = workflow("draft", Draft={"frames": 2}, Arrows={"image": ["20", 0]})
        return comfyui.run(with_frames(graph | {"20": {"class_type": class_type, "inputs": inputs}}, "Draft"))

    assert frames(comfyui, through("JoinImageWithAlpha", image=["1", 0], alpha=["1", 1])).shape == (2, 480, 720, 3)
    assert "this batch has 2" in failure(through("RepeatImageBatch", image=["1", 0], amount=2))


@pytest.mark.parametrize(
    ("name", "width", "message"),
    [("draft", 64, "The mask is 64x480 but the picture is 720x480"), ("two_objects", 720, "2 arrow(s) but 1 mask(s)")],
)
def test_masks_that_do_not_match_are_named(comfyui, name, width, message):
    graph = workflow(name, Draft={"masks": ["20", 0]})
    graph["20"] = {"class_type": "SolidMask", "inputs": {"value": 1, "width": width, "height": 480}}
    assert message in failure(comfyui.run(graph))


def test_two_samplers_on_one_loader_do_not_disturb_each_other(comfyui):
    alone = frames(comfyui, comfyui.run(with_frames(paper(seed=31, control_weight=0))))
    graph = with_frames(paper(seed=31))
    sampler = graph[node_id(graph, "Sampler")]
    graph["20"] = sampler | {"inputs": sampler["inputs"] | {"control_weight": 0}}
    graph["90"]["inputs"]["images"] = ["20", 0]
    graph["6"]["inputs"]["seed"] += 1  # so that the host runs both again
    np.testing.assert_array_equal(frames(comfyui, comfyui.run(graph)), alone)
