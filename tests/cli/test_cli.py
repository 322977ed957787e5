"""The command as a user runs it: a process of its own."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from kinemask import examples
from kinemask.arrows import Arrow, dump_arrows
from kinemask.backbones.nano import CAVEAT
from kinemask.cli.base import commands
from kinemask.errors import KineMaskError

from ..support import ROOT, shots, tiny
from ..support.pictures import BLOCK, TIN, centre, coloured, read_video
from ..test_picture import save_rotated

ARROW = "--arrow=145,250,300,250"


@pytest.fixture
def kinemask(tmp_path):
    shutil.copy(examples.PICTURE, tmp_path / "table.png")

    def run(*arguments, package=ROOT):
        command = [sys.executable, "-m", "kinemask", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(package)}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def test_the_wheel_runs_the_demo_outside_the_checkout(kinemask, tmp_path):
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site"]
    subprocess.run([*pip, source], check=True, capture_output=True)
    shutil.rmtree(source)
    assert not (tmp_path / "site" / "nodes").exists()
    assert list((tmp_path / "site").glob("*/kinemask*"))  # the console script
    result = kinemask("demo", "-o", "new/folder", package=tmp_path / "site")
    assert (result.returncode, result.stderr) == (0, f"Note: {CAVEAT}\n")
    frames, _ = read_video(tmp_path / "new/folder/draft.mp4")
    assert frames.shape == (49, 480, 720, 3)
    assert centre(coloured(frames[-1], 2))[0] > centre(coloured(frames[0], 2))[0] + 40  # the block was struck
    frames, _ = read_video(tmp_path / "new/folder/generated.mp4")
    assert centre(coloured(frames[-1], 0))[0] > centre(coloured(frames[0], 0))[0] + 10


def test_select_labels_a_rotated_photo_as_displayed(kinemask, example, tmp_path):
    save_rotated(example, 6, tmp_path / "phone.JPG")
    assert kinemask("select", "phone.JPG", ARROW, "--arrow", "360,270,300,270", "-o", "masks.png").returncode == 0
    labels = Image.open(tmp_path / "masks.png")
    assert (labels.mode, labels.size) == ("L", (720, 480))
    assert [labels.getpixel(place) for place in (TIN, BLOCK, (600, 400))] == [1, 2, 0]


def test_draft_takes_the_editors_json_and_a_size(kinemask, tmp_path):
    (tmp_path / "arrows.json").write_text(dump_arrows([examples.ARROW]))
    (tmp_path / "out.mp4").write_text("replaced")
    assert (
        kinemask("draft", "table.png", "--arrows", "arrows.json", "--size", "256X256", "-o", "out.mp4").returncode == 0
    )
    assert read_video(tmp_path / "out.mp4")[0].shape == (49, 256, 256, 3)


def test_draft_takes_your_masks_and_writes_a_preview_and_tracks(kinemask, example, tmp_path):
    Image.fromarray((coloured(example, 0) + 2 * coloured(example, 2)).astype(np.uint8)).save(tmp_path / "masks.png")
    extras = "--masks", "masks.png", "--masses", "1, 50", "--preview", "seen.png", "--tracks", "tracks.json"
    assert kinemask("draft", "table.png", ARROW, *extras, "-o", "out.mp4").stderr == ""
    frames, _ = read_video(tmp_path / "out.mp4")
    assert centre(coloured(frames[-1], 2)) == pytest.approx(centre(coloured(frames[0], 2)), abs=4)  # too heavy to move
    assert Image.open(tmp_path / "seen.png").size == (720, 480)
    [track, *_] = json.loads((tmp_path / "tracks.json").read_text())
    assert max(point["x"] for point in track) > track[0]["x"] + 80


def test_two_pushes_on_one_object_go_from_select_to_draft_with_its_depth(kinemask, tmp_path):
    shot = shots.shot("slide", 0)
    x, y = shot.arrow.tail
    shot.picture.save(tmp_path / "shot.png")
    np.save(tmp_path / "points.npy", shot.points)
    (tmp_path / "arrows.json").write_text(
        dump_arrows([Arrow((x, y), (x + 0.1, y)), Arrow((x, y), (x - 0.1, y), delay=2)])
    )
    kinemask("select", "shot.png", "--arrows", "arrows.json", "-o", "masks.png")
    given = "--arrows", "arrows.json", "--masks", "masks.png", "--points", "points.npy", "--tracks", "tracks.json"
    assert kinemask("draft", "shot.png", *given, "--frames", 81, "-o", "out.mp4").stderr == ""
    xs = [point["x"] for point in json.loads((tmp_path / "tracks.json").read_text())[0]]
    assert (max(xs) - xs[0], xs[-1] - xs[0]) == pytest.approx((144, 0), abs=20)


def test_guided_follows_the_arrow_with_no_controlnet(kinemask, tmp_path):
    arguments = "--arrow", "104,238,200,238", "--backbone", "nano", "--guided", "--steps", 10, "-o", "out.mp4"
    assert kinemask("generate", examples.NANO_PICTURE, *arguments).stderr == f"Note: {CAVEAT}\n"
    frames, _ = read_video(tmp_path / "out.mp4")
    travel = centre(coloured(frames[-1], 0)) - centre(coloured(frames[0], 0))
    assert travel[0] > 10 > 2 * abs(travel[1])


def test_generate_with_a_predicted_prompt(kinemask, backbone_folder, controlnet_file, openai_server, tmp_path):
    models = "--backbone", backbone_folder, "--controlnet", controlnet_file
    result = kinemask("generate", "table.png", ARROW, *models, "--steps", 2, "-o", "out.mp4")
    assert (result.returncode, result.stderr) == (0, "Note: The predicted prompt is: the red tin slides\n")
    frames, fps = read_video(tmp_path / "out.mp4")
    assert (frames.shape, fps) == ((tiny.FRAMES, 64, 96, 3), 8)
    assert np.std(frames) > 10


def test_a_refusal_comes_before_the_paid_request(kinemask, backbone_folder, openai_server):
    result = kinemask("generate", "table.png", "--arrow=360,336,500,336", "--backbone", backbone_folder, "-o", "a.mp4")
    assert ("starts on the backdrop" in result.stderr, openai_server.requests) == (True, [])


def test_the_research_commands_in_a_row(kinemask, tmp_path):
    for arguments in [
        "dataset --config nano --count 3 --workers 1 -o train",
        "dataset --config nano --count 1 --split test --workers 1 -o test",
        "caption train",
        "train --config nano --data train --steps 1 -o run",
        "evaluate test --backbone nano --controlnet run/stage2.safetensors --steps 2 -o report.json",
    ]:
        result = kinemask(*arguments.split())
        assert result.returncode == 0, result.stderr
    assert {"iou", "mse", "follows", "sampling_seconds"} <= json.loads((tmp_path / "report.json").read_text()).keys()
    assert read_video(tmp_path / "report.mp4")[0].shape == (17, 64, 192, 3)


def test_doctor_reports_the_machine_and_no_key(kinemask, segmenter, example, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy-0123456789")
    segmenter.select(example, [examples.ARROW])
    (tmp_path / "controlnet").mkdir()
    (tmp_path / "controlnet" / "mine.safetensors").touch()
    lines = dict(line.split(maxsplit=1) for line in kinemask("doctor", "--models", ".").stdout.splitlines())
    assert (lines["OPENAI_API_KEY"], lines["OPENAI_BASE_URL"]) == ("set", "not set")
    assert (lines["numpy"], lines["models/controlnet"]) == (np.__version__, "mine.safetensors")
    assert lines["facebook/sam2.1-hiera-tiny"] == "156 MB in the cache"
    assert not any(word in text for text in lines.values() for word in ("BROKEN", "MISSING", "sk-dummy"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(KineMaskError, match=r"train extra \(tensorboard is missing\)"):
        commands(["train", "--data", "a", "-o", "b"], standalone_mode=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"draft nothing.png {ARROW} -o out.mp4", "nothing.png: No such file"),
        (f"draft text.png {ARROW} -o out.mp4", "Cannot read the picture text.png"),
        ("draft table.png --arrow 900,10,10,10 -o out.mp4", "outside the picture, which is 720x480"),
        ("draft table.png --arrow 10,10,10,10 -o out.mp4", "zero length"),
        ("draft table.png --arrow 10,10,nan,10 -o out.mp4", "outside the picture"),
        ("draft table.png --arrow 0.2,0.52,0.42,0.52 -o out.mp4", "takes pixels"),
        ("draft table.png --arrow 10,10 -o out.mp4", "four numbers"),
        ("train --config nano --data . -o run", "not a dataset"),
        ("dataset --config lost -o clips", "neither a file nor one of cogvideox, cosmos, nano, wan"),
        ("draft table.png -o out.mp4", "--arrow"),
        (f"draft table.png {ARROW}", "Missing option"),
        (f"draft table.png {ARROW} --size 721x480 -o out.mp4", "even numbers"),
        (f"draft table.png {ARROW} --size big -o out.mp4", "WIDTHxHEIGHT"),
        (f"draft table.png {ARROW} -o out.gif", "must end in .mp4"),
        (f"draft table.png {ARROW} -o text.png/out.mp4", "Cannot write"),
        (f"draft table.png {ARROW} --preview table.png -o out.mp4", "also an input"),
        (f"draft table.png {ARROW} --friction 9 -o out.mp4", "friction runs from"),
        (f"generate table.png {ARROW} --backbone nano --bounce 0 -o out.mp4", "--bounce would do nothing"),
        (f"generate table.png {ARROW} --backbone nano --dense -o out.mp4", "needs a ControlNet"),
        (f"select table.png {ARROW} -o ./table.png", "also an input"),
        (f"select table.png {ARROW} --sam2 lost.pt -o out.png", "lost.pt is not a file"),
        (f"generate table.png {ARROW} --backbone ./lost --prompt a -o out.mp4", "neither a folder nor"),
        (f"generate table.png {ARROW} --backbone TINY --prompt a --frames 48 -o out.mp4", "only 9 frames, not 48"),
        (f"generate table.png {ARROW} --backbone TINY --prompt a --controlnet lost.pt -o out.mp4", "does not exist"),
        (f"generate table.png {ARROW} --backbone TINY -o out.mp4", "OPENAI_API_KEY"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_file(kinemask, backbone_folder, tmp_path, monkeypatch, arguments, message):
    (tmp_path / "text.png").write_text("hello")
    # With no SAM2 to be had, an error that came after loading it would name that instead.
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    result = kinemask(*(backbone_folder if word == "TINY" else word for word in arguments.split()))
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert message in line
    assert sorted(file.name for file in tmp_path.iterdir()) == ["table.png", "text.png"]
