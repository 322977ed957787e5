import colorsys
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from kinemask.errors import KineMaskError
from kinemask.research.config import load_config
from kinemask.research.dataset import blender, raycast
from kinemask.research.dataset.captions import from_contacts, write_captions
from kinemask.research.dataset.clips import FIXED_CAPTION, open_dataset
from kinemask.research.dataset.episodes import make_episode
from kinemask.research.evaluation.metrics import travel

from ..support import ROOT
from ..support.pictures import iou
from ..support.servers import completion
from ..support.worlds import NANO, PAPER, SMALL, dataset

BLENDER = os.environ.get("KINEMASK_BLENDER")


@pytest.fixture(scope="module")
def interactions(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("interactions"), SMALL, seeds=range(16))


@pytest.fixture
def few(tmp_path):
    return dataset(tmp_path / "few")


@pytest.mark.parametrize("world", [PAPER, NANO], ids=["paper", "nano"])
@pytest.mark.parametrize("kind", ["simple", "interactions"])
def test_the_physics(world, kind):
    for seed in range(12):
        motion = make_episode(world, kind, "train", seed).motion
        still = ~motion.velocities[0].any(axis=1)
        disturbed = np.abs(motion.positions[-1, still] - motion.positions[0, still])[:, :2].max() > 1e-3
        assert disturbed == bool(len(motion.contacts)) == (kind == "interactions")
        # During a touch some energy is in the contact's spring, where it is not counted.
        free = [
            all(not began <= frame <= ended for *_, began, ended in motion.contacts) for frame in range(world.frames)
        ]
        energies = motion.energies[free]
        assert np.diff(energies).max() < 0.01 * (energies[0] - energies.min())
        assert motion.positions[..., 2].min() > 0.02  # nothing sinks through the floor


def test_test_colours_and_floors_never_occur_in_training():
    scenes = {split: [make_episode(SMALL, "simple", split, seed) for seed in range(30)] for split in ("train", "test")}
    train, test = (
        [colorsys.rgb_to_hsv(*colour)[0] for scene in each for colour in scene.colours] for each in scenes.values()
    )
    assert np.abs((np.subtract.outer(train, test) + 0.5) % 1 - 0.5).min() > 0.008
    assert not {scene.pattern for scene in scenes["train"]} & {scene.pattern for scene in scenes["test"]}


def test_a_masks_colour_agrees_with_its_objects_motion_and_a_struck_object_has_none(interactions):
    errors, pushed_counts = [], set()
    for clip in interactions.clips:
        truth = clip.truth()
        video = truth.velocity_mask()
        assert not video.any(axis=0)[~np.isin(truth.labels, truth.pushed + 1)].any()
        pushed_counts.add(len(truth.pushed))
        for body, mask in zip(truth.pushed, truth.masks(0, truth.pushed), strict=True):
            _, right, towards = video[:, 0, mask].mean(axis=1)
            errors.append(abs(np.angle(complex(*travel(truth.labels, body)[1]) / complex(right, towards), deg=True)))
    assert np.median(errors) < 5
    assert np.percentile(errors, 85) < 20  # a body that slides behind another seems to swerve
    assert pushed_counts == {1, 2}


def test_labels_lie_on_their_bodies_and_bodies_cast_shadows():
    scene = make_episode(SMALL, "simple", "train", 3)
    frames, labels = raycast.render(SMALL, scene)
    for body, colour in enumerate(scene.colours):
        seen = np.median(frames[0][labels[0] == body + 1], axis=0)
        assert seen / seen.max() == pytest.approx(colour / colour.max(), abs=0.06)
    floor = (labels[0] == 0) & (labels[-1] == 0)
    assert np.sum(frames[-1][floor].mean(axis=1) < 0.8 * frames[0][floor].mean(axis=1)) > 30


@pytest.mark.skipif(not BLENDER, reason="NO BLENDER, so it was NOT tested. Set KINEMASK_BLENDER to a Python with bpy.")
def test_blender_agrees_with_the_fast_renderer():
    world = PAPER.model_copy(update={"frames": 2, "frame_seconds": 0.3, "size": (480, 320)})
    scene = make_episode(world, "interactions", "train", 0)
    (slow, theirs), (fast, ours) = blender.render(world, scene, Path(BLENDER)), raycast.render(world, scene)
    assert min(iou(theirs == label, ours == label) for label in range(len(scene.bodies) + 1)) > 0.95
    assert np.abs(slow.astype(float) - fast).mean() < 12


def test_a_missing_blender_says_how_to_set_it_up(tmp_path):
    with pytest.raises(KineMaskError, match=r"Set it up with: .*bpy"):
        blender.check(tmp_path / "python")


def test_shards_and_workers_give_the_same_clips(few, tmp_path):
    dataset(tmp_path / "a", seeds=range(2), workers=2)
    dataset(tmp_path / "b", seeds=range(2, 4))
    merged = open_dataset(shutil.copytree(tmp_path / "b", tmp_path / "a", dirs_exist_ok=True))
    for ours, theirs in zip(few.clips, merged.clips, strict=True):
        assert ours.file(".mp4").read_bytes() == theirs.file(".mp4").read_bytes()
        np.testing.assert_equal(vars(ours.truth()), vars(theirs.truth()))
    assert Image.open(few.folder / "sheet.jpg").size == (1920, 640)


def test_a_half_written_dataset_is_named_and_a_rerun_writes_only_the_rest(few):
    few.clips[2].file(".npz").unlink()
    with pytest.raises(KineMaskError, match=r"half written: 1 of 4 .* --seed 0 --count 4"):
        open_dataset(few.folder)
    before = few.clips[0].file(".mp4").stat().st_mtime_ns
    assert len(dataset(few.folder).clips) == 4
    assert few.clips[0].file(".mp4").stat().st_mtime_ns == before


def test_nothing_is_overwritten(few, tmp_path):
    with pytest.raises(KineMaskError, match=r"another dataset \(kind interactions, not simple"):
        dataset(few.folder, kind="simple")
    with pytest.raises(KineMaskError, match="not empty and holds no dataset"):
        dataset(tmp_path)
    with pytest.raises(KineMaskError, match="not a dataset"):
        open_dataset(tmp_path)


def test_a_dataset_of_format_1_still_opens():
    [clip] = open_dataset(ROOT / "tests/stored/dataset_v1").clips
    assert clip.video().frames.shape == (*clip.truth().labels.shape, 3) == (17, 64, 96, 3)
    assert clip.truth().velocity_mask()[1:, 0].any()
    assert "hits" in clip.caption()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[world]\nsise = [96, 64]", "unknown key world.sise"),
        ("[controlnet]\nsteps = -1", "controlnet.steps: Input should be greater than 0"),
        ("[world]\nspeed = [0.9, 0.2]", "world.speed: .*lower end comes first"),
        ("[world]\nsize = [97, 64]", "even numbers"),
        (" \n", "is empty"),
        ('backbone = ""', "backbone: String should have at least 1"),
        ("[world", "not valid TOML"),
    ],
)
def test_a_bad_config_names_its_key(tmp_path, text, message):
    (tmp_path / "my.toml").write_text(text)
    with pytest.raises(KineMaskError, match=message):
        load_config(tmp_path / "my.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_configs_and_captions_as_editors_save_them(few, tmp_path, encoding):
    text = (ROOT / "kinemask/configs/nano.toml").read_text().replace("\n", " \r\n")
    (tmp_path / "my.toml").write_bytes(text.encode(encoding))
    assert load_config(tmp_path / "my.toml") == load_config("nano")
    few.clips[0].file(".txt").write_bytes(" Un cube\r\nglisse \u00e0 gauche. \r\n".encode(encoding))
    assert few.clips[0].caption() == "Un cube glisse \u00e0 gauche."


def test_a_caption_from_the_contact_log_names_who_hits_whom(few):
    truth = few.clips[0].truth()
    [pushed], struck = truth.pushed, int(truth.contacts[0, 1])
    truth.colours[pushed], truth.colours[struck], truth.arrows[0, pushed] = (1, 0, 0), (0, 0, 1), (0, -1, 0)
    assert from_contacts(truth).startswith(
        "The red cylinder slides to the left. The red cylinder hits the blue cylinder."
    )


def test_captions_are_kept_unless_overwritten_and_a_partial_set_is_refused(few, openai_server, runtime):
    assert few.captions() == [FIXED_CAPTION] * 4
    few.clips[0].file(".txt").write_text("Mine.")
    with pytest.raises(KineMaskError, match=r"3 clips .* have no caption"):
        few.captions()
    openai_server.reply = completion("<think>hm</think>A disc slides.")
    assert write_captions(few.clips, "model", "tarsier", False, 2, runtime) == 3
    assert few.captions() == ["Mine."] + ["A disc slides."] * 3
    assert [part["type"] for part in openai_server.requests[0]["messages"][0]["content"]] == ["image_url", "text"]
    write_captions(few.clips, "fixed", "", True, 1, runtime)
    assert few.captions() == [FIXED_CAPTION] * 4
