"""Draft, on painted scenes whose truth is known and on the example picture."""

import json
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from kinemask import draft, examples
from kinemask.arrows import Arrow
from kinemask.draft import Stage, Tuning
from kinemask.draft.motion import move
from kinemask.draft.render.inpainting import inpaint
from kinemask.errors import KineMaskError
from kinemask.guidance.velocity import velocity_mask
from kinemask.push import Push
from kinemask.selection import Segmenter

from ..conftest import Cancelled
from ..support.pictures import centre, coloured, disc, iou, painted, read_video

SIZE = 720, 480
RED, BLUE, GREEN = (220, 20, 20), (20, 20, 220), (20, 160, 20)


def box(left, top, right, bottom):
    mask = np.zeros(SIZE[::-1], bool)
    mask[top:bottom, left:right] = True
    return mask


EVERYWHERE, CUBE = box(0, 0, *SIZE), box(100, 300, 180, 380)


def staged(mover, step, *others, picture=None, lift=0.0, size=SIZE, frames=49, **tuning):
    picture = picture or painted(SIZE, (mover, RED), *((other, BLUE) for other in others))
    tail = centre(mover)
    arrow = Arrow(tuple(tail / SIZE), tuple((tail + step) / SIZE), lift)
    objects = np.array(others, bool).reshape(-1, *SIZE[::-1])
    tuning = Tuning(**{"objects": objects, "surface": EVERYWHERE, "camera_angle": 25} | tuning)
    return Stage(draft.simulate(Push.of(picture, [arrow], mover[None]), None, tuning), size, frames, 16)


def paths(stage):
    """(T, N, 2): how far each object's centre has gone on screen."""
    seen = stage.scene.camera.project(stage.motion.positions)
    return seen - seen[0]


def tilts(stage):
    return np.degrees(np.arccos(stage.motion.rotations[-1, :, 2, 2].clip(-1, 1)))


@settings(max_examples=12)
@given(st.floats(0, 6.28), st.floats(20, 70), st.sampled_from([25, 45, 80]))
def test_a_free_object_slides_twice_the_arrow(angle, length, camera_angle):
    step = length * np.array([np.cos(angle), np.sin(angle)])
    travel = paths(staged(box(320, 220, 400, 290), step, camera_angle=camera_angle))[-1, 0]
    assert travel == pytest.approx(2 * step, abs=0.12 * length + 1)


def test_friction_shortens_a_slide_and_bounce_parts_a_collision():
    assert paths(staged(CUBE, (100, 0), friction=0.6))[-1, 0, 0] == pytest.approx(100, abs=8)
    dead, lively = (paths(staged(CUBE, (150, 0), box(230, 300, 310, 380), bounce=each))[-1, :, 0] for each in (0, 0.9))
    assert dead[0] - dead[1] == pytest.approx(50, abs=12)  # the gap is closed, and they go on together
    assert lively[1] > 2 * dead[1]
    assert lively[0] < 65


def test_a_large_object_hardly_yields_unless_it_is_said_to_be_light(caplog):
    scene = box(100, 330, 150, 380), (120, 0), box(250, 200, 450, 400)
    assert paths(staged(*scene))[-1, 1, 0] < 3 < 20 < paths(staged(*scene, masses=[1, 0.02]))[-1, 1, 0]
    staged(*scene, masses=[1, 1, 1])
    assert "3 masses but 2 object" in caplog.text


def test_nothing_moves_before_it_is_touched_and_nothing_passes_through():
    stage = staged(CUBE, (170, 0), box(240, 300, 320, 380), box(350, 300, 430, 380), box(600, 150, 660, 200))
    first, second, third, bystander = paths(stage)[..., 0].T
    assert third[-1] > 5
    assert not bystander.any()
    for behind, ahead, gap in ((first, second, 60), (second, third, 30)):
        assert not ahead[behind < gap - 5].any()
        assert (behind - ahead).max() < gap + 6


def test_a_tall_thing_topples_and_a_squat_one_does_not():
    stage = staged(CUBE, (150, 0), box(280, 140, 325, 380), frames=97)
    assert tilts(stage)[0] < 5 < 60 < tilts(stage)[1]
    rows, columns = np.nonzero(stage.labels[-1] == 2)
    assert np.ptp(columns) > 1.5 * np.ptp(rows)


def test_a_ball_rolls_without_slipping():
    ball, spot = disc(SIZE, (200, 300), 50), disc(SIZE, (200, 270), 9)
    stage = staged(ball, (22, 0), picture=painted(SIZE, (ball, RED), (spot, BLUE)))
    travel, last = paths(stage)[-1, 0], draft.render(stage).frames[-1]
    assert travel[0] == pytest.approx(25 * np.pi, abs=8)  # a quarter turn
    assert centre(coloured(last, 2)) - travel - (200, 300) == pytest.approx((30, 0), abs=22)


def test_a_flat_thing_that_is_struck_off_centre_spins():
    stage = staged(box(100, 200, 170, 250), (120, 0), box(240, 215, 290, 400), camera_angle=85)
    assert abs(np.degrees(np.arcsin(stage.motion.rotations[-1, 1, 1, 0]))) > 4


def test_it_falls_off_the_table_and_not_before_the_edge():
    table = box(0, 280, 300, 480)
    path = paths(staged(CUBE, (130, 0), surface=table))[:, 0]
    assert np.abs(path[path[:, 0] < 120, 1]).max() < 2
    assert path[:, 1].max() > 200


def test_a_wall_stops_it():
    rows = paths(staged(CUBE, (0, -120), surface=box(0, 280, 720, 480)))[:, 0, 1]
    assert -95 < rows.min() < -40


def test_it_grows_as_it_comes_nearer():
    areas = (staged(box(320, 200, 400, 270), (0, 70)).labels == 1).sum(axis=(1, 2))
    assert areas[-1] > 1.3 * areas[0]


def test_what_is_nearer_hides_what_passes_behind_it():
    post = box(300, 200, 340, 460)
    stage = staged(box(100, 240, 160, 290), (95, 0), post)
    last = draft.render(stage).frames[-1]
    assert coloured(last, 2)[post].mean() > 0.97
    assert 300 < coloured(last, 0).sum() < 1500


def test_a_shadow_goes_along_and_leaves_no_ghost():
    shadow = disc(SIZE, (195, 368), 38) & box(0, 345, 720, 388)
    stage = staged(CUBE, (150, 0), picture=painted(SIZE, (shadow, (100, 100, 100)), (CUBE, RED)))
    frames, floor = draft.render(stage).frames.astype(int), np.asarray(painted(SIZE))
    travel = round(paths(stage)[-1, 0, 0])
    assert np.abs(frames[-1] - 170)[CUBE | shadow].mean() < 4
    assert frames[-1][np.roll(shadow & ~CUBE, travel, axis=1)].mean() < 125
    for untouched in (np.s_[:280], np.s_[420:], np.s_[:, :70], np.s_[:, 600:]):
        assert (frames[(slice(None), *np.index_exp[untouched])] == floor[untouched]).all()


def test_a_table_edge_runs_straight_through_the_hole_though_its_mask_is_out():
    picture = painted(SIZE, (box(0, 0, 720, 320), (90, 90, 90)), (CUBE, RED))
    last = draft.render(staged(CUBE, (150, 0), picture=picture, surface=box(0, 322, 720, 480))).frames[-1]
    assert (last[290:350, 100:180, 0] < 130).sum(axis=0).tolist() == [30] * 80


def test_what_moves_fast_is_blurred_and_what_rests_is_sharp():
    row = draft.render(staged(CUBE, (180, 0))).frames[:, 340, :, 1]
    fast, resting = (np.sum((row[frame] > 40) & (row[frame] < 150)) for frame in (2, -1))
    assert resting <= 3 < 6 <= fast


def test_every_size_shows_the_same_motion():
    stage = staged(CUBE, (150, 0), box(240, 300, 320, 380))
    small = Stage(stage.simulation, (360, 240), 25, 8)
    for number in (1, 2):
        assert 2 * centre(small.labels[6] == number) == pytest.approx(centre(stage.labels[12] == number), abs=2)


def test_masks_and_tracks_follow_the_frames():
    stage = staged(CUBE, (150, 0), box(240, 300, 320, 380), box(600, 150, 660, 200))
    frames, masks, tracks = draft.render(stage).frames, draft.moving_masks(stage), draft.tracks(stage)
    for frame in (0, 10, 48):
        moving = coloured(frames[frame], 0) | coloured(frames[frame], 2) & ~box(600, 150, 660, 200)
        assert iou(masks[frame], moving) > 0.9
        columns, rows = tracks.paths[frame].astype(int).T
        assert moving[rows, columns].tolist() == [True] * 12 + [False] * 8
    assert tracks.visible.all()
    assert not np.ptp(tracks.paths[:, 12:], axis=0).any()
    for points, count in ((None, 49), (121, 121)):
        parsed = np.array([[(at["x"], at["y"]) for at in track] for track in json.loads(tracks.as_json(points))])
        assert parsed.shape == (20, count, 2)
        assert parsed[:, [0, -1]] == pytest.approx(tracks.paths[[0, -1]].swapaxes(0, 1), abs=0.01)


def test_dense_velocity_masks_start_as_the_arrow_fade_and_leave_out_what_is_struck():
    stage = staged(CUBE, (150, 0), box(240, 300, 320, 380))
    dense, seen = draft.velocity_masks(stage), stage.labels
    np.testing.assert_array_equal(dense[:, 0], velocity_mask(stage.push, 1)[:, 0])
    speeds = dense[1].max(axis=(1, 2))
    assert 0.9 * speeds[0] < speeds[1] < speeds[0]
    assert not speeds[-1]
    assert not dense[:, 1:][:, seen[1:] != 1].any()


@pytest.mark.parametrize(
    ("tuning", "message"),
    [
        ({"friction": 0}, "friction runs from 0.05 to 2, not 0"),
        ({"bounce": float("nan")}, "bounce runs from"),
        ({"masses": [1, -2]}, "mass runs from"),
        ({"camera_angle": 5}, "camera angle runs from 10"),
        ({"surface": np.ones((64, 64), bool)}, "surface's mask is 64x64 but the picture is 720x480"),
        ({"objects": np.ones((1, 64, 64), bool)}, "objects' mask is 64x64"),
    ],
)
def test_bad_tuning_is_named(tuning, message):
    with pytest.raises(KineMaskError, match=message):
        staged(CUBE, (100, 0), **tuning)


@settings(max_examples=25)
@given(st.integers(0, 2**32))
def test_any_scene_gives_a_video_that_starts_as_the_picture(seed):
    rng = np.random.default_rng(seed)
    size = tuple(rng.choice([17, 90, 400], 2).tolist())

    def blot():
        (left, right), (top, bottom) = (np.sort(rng.integers(0, side, 2)) for side in size)
        mask = np.zeros(size[::-1], bool)
        mask[top : bottom + 1, left : right + 1] = True
        return disc(size, (left + 0.5, top + 0.5), 0.6 + (right - left) / 4) if rng.random() < 0.4 else mask

    picture = Image.fromarray(rng.integers(0, 256, (*size[::-1], 3), np.uint8))
    mask = blot()
    tail = (rng.choice(np.argwhere(mask))[::-1] + 0.5) / size
    push = Push.of(picture, [Arrow(tuple(tail), tuple(rng.random(2)), lift=rng.choice([0, 0.7]))], mask[None])
    tuning = Tuning(objects=np.array([blot(), blot()]), surface=blot(), camera_angle=rng.choice([None, 10, 90]))
    stage = Stage(draft.simulate(push, None, tuning), (64, 48), 9, 4)
    np.testing.assert_array_equal(draft.render(stage).frames[0], stage.picture)
    assert np.isfinite(draft.tracks(stage).paths).all()
    assert np.abs(draft.velocity_masks(stage)).max() <= 1


def test_a_hole_across_a_horizon_is_filled_with_both_sides():
    truth = np.where(np.arange(100)[:, None, None] < 50, 200, 60) * np.ones((100, 120, 3), np.float32)
    hole = disc((120, 100), (60, 50), 25)
    filled = inpaint(np.where(hole[..., None], 0, truth), hole, np.zeros_like(hole))
    assert np.abs(filled - truth)[hole].mean() < 6
    np.testing.assert_array_equal(filled[~hole], truth[~hole])


@pytest.fixture
def drafted(segmenter, example):
    def run(*arrows, **options):
        return draft.draft(Push.of(example, arrows, segmenter.select(example, arrows)), segmenter, **options).frames

    return run


def test_the_tin_hits_the_block_and_the_block_the_peg(drafted, example):
    frames = drafted(examples.ARROW)
    assert frames.shape == (49, 480, 720, 3)
    np.testing.assert_array_equal(frames[0], example)
    tin, block = (np.array([centre(coloured(frame, channel))[0] for frame in frames]) for channel in (0, 2))
    assert tin[np.argmax(block > block[0] + 2)] > tin[0] + 90  # the gap between them is 100 pixels
    assert (block - tin).min() > 90
    assert frames[-1, 255, 480, 0] < 150 < frames[0, 255, 480, 0]  # the block is where the peg was
    assert not coloured(frames[-1], 0)[:, :200].any()  # no ghost of the tin
    np.testing.assert_array_equal(frames[:, 340:], np.broadcast_to(frames[0, 340:], frames[:, 340:].shape))


def test_a_chain_is_found_to_its_end(segmenter):
    discs = [disc(SIZE, (100 + 70 * place, 280), 28) for place in range(5)]
    picture = painted(SIZE, *zip(discs, (RED, BLUE, GREEN, BLUE, GREEN), strict=True))
    push = Push.of(picture, [Arrow((0.14, 0.58), (0.39, 0.58))], discs[0][None])
    simulation = draft.simulate(push, segmenter, Tuning(bounce=0.9))
    assert simulation.motion.started[-1].tolist() == [True] * 5
    assert all(max(iou(item.silhouette.mask, each) for item in simulation.scene.objects) > 0.85 for each in discs)
    assert draft.preview(simulation).size == SIZE


def test_lift_throws(drafted):
    rows = [centre(coloured(frame, 0))[1] for frame in drafted(Arrow((0.2, 0.52), (0.19, 0.52), lift=0.6))]
    assert min(rows) < rows[0] - 50
    assert rows[-1] == pytest.approx(rows[0], abs=2)


@pytest.mark.parametrize("mask", [np.s_[:], np.s_[0, 0], np.s_[479], np.s_[:, 0]], ids=str)
def test_any_mask_gives_a_video(segmenter, example, mask):
    masks = np.zeros((1, 480, 720), bool)
    masks[0][mask] = True
    arrow = Arrow(tuple(centre(masks[0]) / example.size), (0.7, 0.6))
    frames = draft.draft(Push.of(example, [arrow], masks), segmenter, frames=5).frames
    np.testing.assert_array_equal(frames[0], example)


def test_a_small_object_is_selected_and_not_its_backdrop(segmenter):
    target = disc((720, 480), (610, 90), 10)
    [mask] = segmenter.select(painted((720, 480), (target, (200, 30, 30))), [Arrow((610 / 720, 90 / 480), (0, 0))])
    assert iou(mask, target) > 0.8


@pytest.mark.parametrize(("fps", "rate"), [(24.0, 24), (29.97, Fraction(2997, 100)), (np.float32(12.5), 12.5)])
def test_a_frame_rate_need_not_be_an_integer(fps, rate, tmp_path):
    draft.render(Stage(staged(CUBE, (90, 0)).simulation, SIZE, 5, fps)).save(tmp_path / "out.mp4")
    assert read_video(tmp_path / "out.mp4")[1] == rate


@pytest.mark.parametrize("shape", [(SIZE, 5, 0), (SIZE, 5, -8), (SIZE, 5, np.nan), (SIZE, 5, "24"), (SIZE, 4.5, 8)])
def test_a_rate_or_count_that_makes_no_video_is_refused(shape):
    with pytest.raises(KineMaskError, match=r"frame (rate is a number|count must be an integer)"):
        Stage(staged(CUBE, (90, 0)).simulation, *shape)


def test_cancel_is_heard_at_each_frame_of_encoding_and_of_a_control_video(runtime):
    stage, checks = Stage(staged(CUBE, (90, 0)).simulation, (180, 120), 60, 16, runtime.check), []
    video = draft.render(stage)
    runtime.cancel_when = lambda: checks.append(1) or len(checks) % 20 == 0
    for work in (video.mp4, video.as_float, lambda check: draft.control_video(stage, "depth")):
        with pytest.raises(Cancelled):
            work(check=runtime.check)


def test_an_inverted_surface_is_refused():
    with pytest.raises(KineMaskError, match="surface's mask looks inverted"):
        staged(CUBE, (90, 0), surface=~box(0, 180, *SIZE))


def test_with_everything_given_sam2_is_neither_loaded_nor_run(runtime, tmp_path):
    (tmp_path / "empty.safetensors").touch()
    unloadable, push = Segmenter(tmp_path / "empty.safetensors"), staged(CUBE, (90, 0)).simulation.push
    given = {"objects": box(240, 300, 320, 380)[None], "surface": EVERYWHERE}
    assert draft.simulate(push, unloadable, Tuning(**given), runtime).motion.started[-1].tolist() == [True, True]
    for name, mask in given.items():
        with pytest.raises(KineMaskError, match="damaged or cut short"):
            draft.simulate(push, unloadable, Tuning(**{name: mask}))
        with pytest.raises(KineMaskError, match="needs a Segmenter"):
            draft.simulate(push, None, Tuning(**{name: mask}))


def test_a_stored_scene_alone_gives_the_same_motion_and_frames(segmenter, example):
    push = Push.of(example, [examples.ARROW], segmenter.select(example, [examples.ARROW]))
    simulation = draft.simulate(push, segmenter)
    stored = pickle.dumps(simulation.scene)
    assert b"selection" not in stored
    scene = pickle.loads(stored)
    again = draft.Simulation(push, scene, move(scene, push.velocities))
    np.testing.assert_array_equal(*(draft.render(Stage(each, SIZE, 12, 8)).frames for each in (simulation, again)))
