"""`quality = fast`."""

import re
from functools import partial

import numpy as np
import pytest
import torch

from kinemask.backbones import open_backbone
from kinemask.cli.base import commands
from kinemask.controlnet import open_controlnet
from kinemask.denoising.extrapolation import Extrapolator, called_steps
from kinemask.errors import KineMaskError
from kinemask.guidance.time_to_move import Guide
from kinemask.research.evaluation.comparison import compare
from kinemask.sampling import generate, settings_for
from kinemask.selection import Segmenter

from ..support import tiny, worlds
from ..support.guides import cut_and_drag
from ..support.pictures import disc_push, read_video


@pytest.fixture(scope="module")
def nano():
    return open_backbone("nano", "float32")


def test_a_prediction_that_moves_in_a_line_is_forecast_exactly_from_the_second_call_on():
    asked = []

    def model(_, index):
        asked.append(index)
        return torch.tensor(3.0 * index + 1)

    forecast = Extrapolator(model, [2, 5, 10, 12])
    assert [float(forecast(None, index)) for index in range(2, 13)] == pytest.approx([7, 7, 7, *range(16, 38, 3)])
    assert asked == [2, 5, 10, 12]


@pytest.mark.parametrize(("steps", "calls"), [(range(50), 9), (range(4, 50), 9), (range(12), 6), (range(1), 1)])
def test_the_first_and_last_steps_are_always_called(steps, calls):
    called = called_steps(steps, "fast")
    assert (len(set(called)), called[0], called[-1]) == (calls, steps[0], steps[-1])
    assert called_steps(steps, "reference") == list(steps)


@pytest.mark.parametrize("guided", [False, True])
def test_fast_is_nearer_to_the_reference_than_fewer_steps_are(nano, guided, tmp_path):
    [clip] = worlds.dataset(tmp_path, split="test", seeds=range(1)).clips
    picture, truth = clip.video().as_bytes()[0], clip.truth()
    controlnet, guide = (None, cut_and_drag(picture, truth.labels)) if guided else (open_controlnet("nano"), None)
    make = partial(generate, truth.push(picture), "", nano, controlnet, guide=guide)
    _, fast, cut = compare(make, settings_for(nano, controlnet), guided)
    assert cut.psnr < fast.psnr < np.inf


@pytest.mark.parametrize("family", tiny.SAVERS)
def test_every_family_runs_both_models_a_fifth_as_often(family, folders, guardrail, runtime, tmp_path):
    backbone, calls = open_backbone(folders[family], "float32"), []
    controlnet = open_controlnet(tiny.save_tiny_controlnet(tmp_path / "net.safetensors", folders[family]))
    for weights in (backbone.transformer, controlnet.weights(torch.float32)):
        weights.module(runtime).register_forward_hook(lambda *_: calls.append(1))
    masks = np.ones((tiny.FRAMES, 64, 96), bool)
    settings = settings_for(backbone, controlnet, size=tiny.SIZE, frames=tiny.FRAMES, quality="fast")
    push, guide = disc_push(tiny.SIZE, (40, 32), 12, (20, 0)), Guide(np.zeros((*masks.shape, 3), np.uint8), masks)
    generate(push, tiny.PROMPT, backbone, controlnet, settings, runtime, guide=guide)
    expected = {"cogvideox": 9, "wan": 8, "cosmos": 6}[family]  # a guide skips the first steps
    assert len(calls) == 2 * expected
    assert [done for stage, done, _ in runtime.reports if stage == "Sampling"] == list(range(expected + 1))


def test_the_command_line_shows_the_three_side_by_side(tmp_path, capsys, monkeypatch):
    push = disc_push((96, 64), (40, 32), 9, (20, 0))
    monkeypatch.setattr(Segmenter, "select", lambda *_: push.masks)
    push.picture.save(picture := tmp_path / "picture.png")
    options = ["--arrow=40,32,60,32", "--backbone=nano", "--controlnet=nano", "--steps=12", "-o", tmp_path / "out.mp4"]
    commands.main(list(map(str, ["compare", picture, *options])), standalone_mode=False)
    assert read_video(tmp_path / "out.mp4")[0].shape == (17, 64, 3 * 96, 3)
    assert re.fullmatch(r"reference: \S+ s\nfast: \S+ s, \S+ dB .*\n6 steps: .*\n", capsys.readouterr().out)


def test_an_unknown_quality_is_refused(nano):
    with pytest.raises(KineMaskError, match="reference or fast, not best"):
        settings_for(nano, quality="best")
