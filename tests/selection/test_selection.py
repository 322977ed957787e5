from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file

from kinemask import draft
from kinemask.arrows import Arrow
from kinemask.base import defaults
from kinemask.errors import KineMaskError
from kinemask.picture import as_seen
from kinemask.push import Push
from kinemask.runtime import Runtime
from kinemask.selection import Candidate, Segmenter
from kinemask.selection.weights import load_sam2, meta_key

from ..support.pictures import BLOCK, LABEL, PEG, TIN, centre, coloured, disc, iou


def at(pixel):
    return pixel[0] / 720, pixel[1] / 480


def arrow_on(pixel, **options):
    return Arrow(at(pixel), (0.9, 0.9), **options)


@pytest.fixture(scope="module")
def meta():
    return pytest.importorskip("sam2.build_sam", reason="Meta's sam2 package is the reference; .ci/run installs it")


@pytest.fixture(scope="module")
def reference(meta):
    """Meta's own model, holding the Hub's weights."""
    model = meta.build_sam2("configs/sam2.1/sam2.1_hiera_t.yaml", None, device="cpu")
    hub, weights = load_file(hf_hub_download(defaults.SAM2_MODELS[0], "model.safetensors")), model.state_dict()
    for key in weights:
        if "point_embeddings" in key:
            weights[key] = hub["prompt_encoder.point_embed.weight"][[int(key.split(".")[2])]]
        elif key.startswith(("image_encoder.", "sam_", "no_mem_embed")):
            weights[key] = hub[meta_key(key)]
    model.load_state_dict(weights)
    return model


def predictor(reference, picture):
    from sam2.sam2_image_predictor import SAM2ImagePredictor

    with mock.patch("torch.jit.script", lambda module: module, create=True):  # torch 2.16 no longer has it
        predictor = SAM2ImagePredictor(reference)
    predictor.set_image(np.array(picture))
    return predictor


def test_on_the_same_pixels_our_logits_are_the_sam2_packages(reference, segmenter, example):
    theirs, view = predictor(reference, as_seen(example)), segmenter.view(example.copy(), Runtime("cpu"))
    for include, exclude in [([LABEL], []), ([TIN, BLOCK], [LABEL])]:
        points = np.array([*map(at, include + exclude)])
        _, scores, logits = theirs.predict(points * 1024, np.array([1] * len(include) + [0] * len(exclude)))
        ours = sorted(view.candidates([*map(at, include)], [*map(at, exclude)]), key=lambda each: each.confidence)
        assert [candidate.confidence for candidate in ours] == pytest.approx(sorted(scores), abs=2e-3)
        np.testing.assert_allclose([each.logits.clip(-32, 32) for each in ours], logits[np.argsort(scores)], atol=5e-3)


def test_from_the_picture_our_mask_is_one_of_the_sam2_packages(reference, segmenter, example):
    theirs = predictor(reference, example)
    for place in (LABEL, BLOCK, PEG):
        [ours] = segmenter.select(example, [arrow_on(place)])
        assert max(iou(ours, mask > 0) for mask in theirs.predict(np.array([place]), np.array([1]))[0]) > 0.98


@pytest.mark.parametrize("name", ["sam2.1_hiera_tiny.pt", "sam2.1_hiera_tiny-fp16.safetensors"])
def test_a_file_in_metas_layout_gives_the_same_mask(reference, segmenter, example, name, tmp_path):
    if name.endswith(".pt"):
        torch.save({"model": reference.state_dict()}, tmp_path / name)
    else:
        save_file({key: value.half() for key, value in reference.state_dict().items()}, tmp_path / name)
    arrows = [arrow_on(LABEL)]
    assert iou(Segmenter(tmp_path / name).select(example, arrows), segmenter.select(example, arrows)) > 0.995


@pytest.mark.parametrize("size", ["s", "b+", "l"])
def test_every_size_is_built_as_meta_builds_it(meta, size, tmp_path):
    theirs = meta.build_sam2(f"configs/sam2.1/sam2.1_hiera_{size}.yaml", None, device="cpu")
    save_file(theirs.state_dict(), tmp_path / "sam2.safetensors")
    pixels = torch.randn(1, 3, 256, 256, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        ours = load_sam2(tmp_path / "sam2.safetensors").eval().vision_encoder(pixels).last_hidden_state
        torch.testing.assert_close(ours.permute(0, 3, 1, 2), theirs.image_encoder.trunk(pixels)[-1], atol=1e-3, rtol=0)


def test_loading_is_strict(tmp_path):
    tensors = load_file(hf_hub_download(defaults.SAM2_MODELS[0], "model.safetensors"))
    del tensors["mask_decoder.iou_token.weight"]
    save_file(tensors, tmp_path / "short.safetensors")
    with pytest.raises(KineMaskError, match=r"lacks 1 of its tensors, such as mask_decoder\.iou_token"):
        load_sam2(tmp_path / "short.safetensors")


def test_a_tail_on_the_label_selects_the_whole_tin(segmenter, example, runtime):
    tin, block = segmenter.select(example, [arrow_on(LABEL), arrow_on(BLOCK)])
    red = coloured(example, 0)
    assert (tin & red).sum() > 0.95 * red.sum()
    assert tin.sum() < 120 * 172  # its bounding box
    assert iou(block, coloured(example, 2)) > 0.95
    most_confident = max(segmenter.view(example, runtime).candidates([at(LABEL)]), key=lambda each: each.confidence)
    assert most_confident.mask(example.size).sum() < tin.sum() / 2  # stock SAM2 takes the label


@pytest.mark.parametrize("row", [160, 200, 290])
def test_no_band_of_the_tin_is_taken_for_a_member_of_a_stack(segmenter, example, row):
    band, label = segmenter.select(example, [arrow_on((145, row)), arrow_on(LABEL)])
    assert iou(band, label) > 0.95


def test_a_wrong_mask_can_be_mended(segmenter, example):
    arrow = arrow_on(LABEL)
    whole, part, both = segmenter.select(
        example, [arrow, replace(arrow, candidate=2), replace(arrow, include=(at(BLOCK),))]
    )
    assert part.sum() < whole.sum() / 2
    assert both[BLOCK[::-1]] and both[LABEL[::-1]] and not whole[BLOCK[::-1]]  # noqa: PT018
    [without] = segmenter.select(example, [replace(arrow, exclude=(at(TIN),))])
    assert whole[TIN[::-1]] and not without[TIN[::-1]]  # noqa: PT018


def test_a_picture_is_embedded_once(segmenter, example, runtime):
    mirrored = example.transpose(0)
    for picture, place in [(mirrored, TIN), (mirrored.copy(), BLOCK)]:
        segmenter.select(picture, [arrow_on((720 - x, y)) for x, y in (place, PEG)], runtime)
    assert runtime.reports.count(("Selecting", 0, 1)) == 1


@given(st.tuples(st.integers(40, 900), st.integers(40, 900)), st.tuples(st.integers(0, 255), st.integers(0, 255)))
def test_a_mask_is_its_logits_resampled_at_any_size(size, place):
    candidate = Candidate(np.where(disc((256, 256), place, 40), 3, -3).astype(np.float32), 1.0)
    whole = np.asarray(candidate.field.resize(size, Image.Resampling.BILINEAR))
    assert (np.abs(whole[candidate.mask(size) != (whole > 0)]) < 0.01).all()


@pytest.mark.parametrize("tail", [(0.5, 0.7), (0.1, 0.9), (0.5, 0.1)])
def test_a_tail_on_the_table_or_the_wall_is_refused_unless_a_point_confirms_it(segmenter, example, tail):
    arrow = Arrow(tail, (0.9, 0.5))
    with pytest.raises(KineMaskError, match="Arrow 2 starts on the backdrop"):
        segmenter.select(example, [arrow_on(TIN), arrow])
    assert segmenter.select(example, [replace(arrow, include=((0.9, tail[1]),))]).mean() > 0.3


@pytest.mark.parametrize(("border", "colour"), [(12, "white"), ((120, 0), "black")])
def test_a_frame_or_bars_do_not_make_the_table_an_object(segmenter, example, border, colour):
    with pytest.raises(KineMaskError, match="starts on the backdrop"):
        segmenter.select(ImageOps.expand(example, border, colour), [Arrow((0.5, 0.72), (0.9, 0.5))])


def test_a_book_on_a_plain_ground_is_no_picture_in_a_frame(segmenter):
    picture = ImageOps.expand(Image.new("RGB", (300, 400), "navy"), 40, "white")
    assert iou(segmenter.select(picture, [Arrow((0.5, 0.5), (0.9, 0.5))])[0], coloured(picture, 2)) > 0.97


@pytest.mark.parametrize("box", [(72, 130, 210, 325), (294, 200, 402, 315)])
def test_a_close_up_of_one_object_is_no_backdrop(segmenter, example, box):
    [whole] = segmenter.select(example, [arrow_on(LABEL if box[0] < 100 else BLOCK)])
    [mask] = segmenter.select(example.crop(box), [Arrow((0.5, 0.5), (0.9, 0.5))])
    assert mask.mean() > 0.5
    assert iou(mask, whole[box[1] : box[3], box[0] : box[2]]) > 0.9


@pytest.mark.parametrize(("before", "after"), [((0, 1500), (0, 1500)), ((0, 0), (0, 2400)), ((2000, 0), (300, 0))])
def test_in_a_panorama_the_whole_tin_is_selected_and_hits_the_block(segmenter, example, before, after):
    picture = Image.fromarray(np.pad(example, (*zip(before, after, strict=True), (0, 0)), "edge"))
    rows, columns = (slice(start, start + side) for start, side in zip(before, (480, 720), strict=True))
    tail, head = ((np.add(point, before[::-1]) / picture.size).tolist() for point in ((145, 250), (300, 250)))
    arrow = Arrow(tuple(tail), tuple(head))
    masks = segmenter.select(picture, [arrow])
    assert iou(masks[0, rows, columns], segmenter.select(example, [arrow_on(LABEL)])[0]) > 0.985
    simulation = draft.simulate(Push.of(picture, [arrow], masks), segmenter)
    first, *_, last = draft.render(draft.Stage(simulation, picture.size, 25, 8)).frames[:, rows, columns]
    assert centre(coloured(last, 2))[0] > centre(coloured(first, 2))[0] + 20
