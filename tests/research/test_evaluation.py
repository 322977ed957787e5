import json
import shlex
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import torch

from kinemask import examples
from kinemask.arrows import Arrow
from kinemask.backbones import open_backbone
from kinemask.controlnet import open_controlnet
from kinemask.errors import KineMaskError
from kinemask.picture import read_picture
from kinemask.push import Push
from kinemask.research.evaluation import distances, metrics
from kinemask.research.evaluation.report import Options, evaluate_dataset
from kinemask.research.evaluation.segmenters import ByColour, BySam2
from kinemask.sampling import generate

from ..support.pictures import centre, coloured
from ..support.worlds import SMALL, dataset


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("discs"), split="test", seeds=range(7000, 7020))


@pytest.fixture(autouse=True)
def _no_i3d(monkeypatch):
    monkeypatch.setattr(distances, "I3D_MODEL", "not a name")  # refused before any request


def squares(*lefts, tops=None):
    """Labels in which 10-pixel squares have these left edges, frame by frame."""
    labels = np.zeros((len(lefts[0]), 60, 100), np.uint8)
    for body, path in enumerate(lefts):
        for frame, left in enumerate(path):
            top = tops[frame] if tops and body == 0 else 20
            labels[frame, top : top + 10, left : left + 10] = body + 1
    return labels


@pytest.fixture
def scored(discs):
    """Scores labels against a square that slides right at 5 pixels a frame, and moves another from frame 5."""
    true = squares([0, 5, 10, 15, 20, 20, 20], [30, 30, 30, 30, 30, 35, 40], [80] * 7)
    moving = np.zeros((7, 3, 3))
    moving[0, 0, 1] = 1
    truth = replace(
        discs.clips[0].truth(), labels=true, arrows=moving, velocities=moving, contacts=np.array([[0, 1, 4, 5]])
    )
    video = np.zeros((7, 60, 100, 3), np.uint8)
    return lambda found=true, brighter=0: metrics.score(video + brighter, found, video, truth)


def test_the_truth_scores_perfectly(scored):
    best = {"iou": 1, "iou_struck": 1, "follows": 1, "collision_happens": 1}
    assert scored() == best | {"mse": 0, "direction_error_degrees": 0, "speed_error": 0, "collision_error_frames": 0}
    assert scored(brighter=20)["mse"] == 400


def test_a_frozen_picture_gets_no_credit_for_frame_0_or_for_bystanders(scored):
    score = scored(squares([0] * 7, [30] * 7, [80] * 7))
    assert score["iou_struck"] == pytest.approx((4 + 1 / 3) / 6)
    assert score["iou"] == pytest.approx((1 / 3 / 6 + score["iou_struck"]) / 2)
    assert (score["follows"], score["speed_error"], score["collision_happens"]) == (0, 1, 0)
    assert (score["direction_error_degrees"], score["collision_error_frames"]) == (180, None)


def test_known_errors_of_direction_speed_and_time(scored):
    early = scored(squares([0, 7, 14, 21, 21, 21, 21], [30, 30, 30, 35, 40, 45, 45]))
    assert (early["speed_error"], early["collision_error_frames"]) == (pytest.approx(0.4), 2)
    askew = scored(squares([0, 4, 8, 12, 16, 16, 16], tops=[20, 24, 28, 32, 36, 36, 36]))
    assert (askew["direction_error_degrees"], askew["follows"]) == (pytest.approx(45), 0)


def test_frechet_distance():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(50, 6)), rng.normal(1, 2, (70, 6))
    assert distances.frechet(a, a) == pytest.approx(0, abs=1e-9)
    assert distances.frechet(a, a + 3) == pytest.approx(6 * 9)
    x, y = np.cov(a.T), np.cov(b.T)
    textbook = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(x + y - 2 * scipy.linalg.sqrtm(x @ y).real)
    assert distances.frechet(a, b) == pytest.approx(textbook)


class StandInI3D(torch.nn.Module):
    """The real one's call, with a video's mean brightness for every feature."""

    def __init__(self, width: int):
        super().__init__()
        self.width = width

    def forward(self, x, rescale: bool = False, resize: bool = False, return_features: bool = False):
        assert rescale and resize and return_features and x.shape[1] == 3  # noqa: PT018
        return x.mean().expand(1, self.width)


def test_fvd_compares_the_networks_features_and_refuses_another_network(tmp_path, runtime):
    for width in (400, 512):
        torch.jit._script.script(StandInI3D(width)).save(tmp_path / f"{width}.pt")
    fvd, video = distances.Fvd(tmp_path / "400.pt", runtime), np.zeros((16, 8, 8, 3), np.uint8)
    for level in (10, 20, 30):
        fvd.add(video + level + 2, video + level)
    assert fvd.value() == pytest.approx(400 * 2**2)
    with pytest.raises(KineMaskError, match="would not be FVD"):
        distances.Fvd(tmp_path / "512.pt", runtime).add(video, video)


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a script with a #! line")
def test_fvmd_hands_both_sets_to_the_authors_package(tmp_path):
    python, script = tmp_path / "python", tmp_path / "stand_in.py"
    python.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, str(script)])} "$@"')
    script.write_text("""
import sys, numpy
if "--log_dir" in sys.argv:
    folder, generated, true = sys.argv[-3], *map(numpy.load, sys.argv[-2:])
    assert generated.shape == (2, 16, 256, 256, 3)
    open(folder + "/fvmd.json", "w").write(str(generated.mean() - true.mean()))
""")
    python.chmod(0o755)
    fvmd, video = distances.Fvmd(python, tmp_path, 2, 16), np.zeros((16, 64, 96, 3), np.uint8)
    fvmd.add(video + 10, video)
    fvmd.add(video + 20, video + 2)
    assert fvmd.value() == 14


def test_both_segmenters_find_the_true_masks_in_a_true_video(discs, tmp_path, runtime):
    shaded = dataset(tmp_path, SMALL.model_copy(update={"size": (360, 240), "frames": 2}), "simple", seeds=range(1))
    for label, clip in [(ByColour(), discs.clips[0]), (BySam2(runtime), shaded.clips[0])]:
        truth = clip.truth()
        assert metrics.iou(label(clip.video().frames, truth), truth.labels, range(len(truth.colours))) > 0.9


def test_the_bundled_nano_follows_the_arrow_and_beats_its_backbone(discs, runtime):
    nano = open_backbone("nano", "float32")
    steered, video = evaluate_dataset(discs, nano, open_controlnet("nano"), Options(), runtime)
    plain, _ = evaluate_dataset(discs, nano, None, Options(quality="fast"), runtime)
    assert (steered["sampling"]["quality"], plain["sampling"]["quality"]) == ("reference", "fast")
    assert steered["follows"] >= 0.9 > 0.5 > plain["follows"]
    assert steered["iou"] > 0.6
    assert steered["mse"] < plain["mse"] / 2
    assert steered["iou_struck"] > steered["frozen_picture"]["iou_struck"] + 0.05
    assert (steered["fvd"], steered["fvmd"], sorted(steered["not_computed"])) == (None, None, ["fvd", "fvmd"])
    assert (steered["segmenter"], video.frames.shape) == ("nearest known colour", (17, 4 * 64, 2 * 96, 3))
    assert "not for photographs" in runtime.notes[0]
    json.dumps(steered, allow_nan=False)


@pytest.mark.parametrize("step", [(0.15, 0), (0, -0.2), (0.1, 0.15), (0.1, -0.15)])
def test_nano_follows_a_users_arrow(segmenter, step):
    picture, tail = read_picture(examples.NANO_PICTURE), examples.NANO_ARROW.tail
    arrows = [Arrow(tail, tuple(np.add(tail, step)))]
    video = generate(
        Push.of(picture, arrows, segmenter.select(picture, arrows)), "", open_backbone("nano"), open_controlnet("nano")
    )
    start, later = (centre(coloured(video.as_bytes()[frame], 0)) for frame in (0, 3))
    assert abs(np.angle(complex(*later - start) / complex(*np.multiply(step, picture.size)), deg=True)) < 30
