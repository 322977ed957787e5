"""The frames, masks and tracks of a painted scene."""

import json
from fractions import Fraction

import numpy as np
import pytest

from kinemask import draft
from kinemask.draft import Stage
from kinemask.draft.render.inpainting import inpaint
from kinemask.errors import KineMaskError
from kinemask.guidance.velocity import velocity_mask

from ...conftest import Cancelled
from ...support.pictures import centre, coloured, disc, iou, painted, read_video
from ...support.stages import CUBE, RED, SIZE, box, paths, staged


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


def test_a_hole_across_a_horizon_is_filled_with_both_sides():
    truth = np.where(np.arange(100)[:, None, None] < 50, 200, 60) * np.ones((100, 120, 3), np.float32)
    hole = disc((120, 100), (60, 50), 25)
    filled = inpaint(np.where(hole[..., None], 0, truth), hole, np.zeros_like(hole))
    assert np.abs(filled - truth)[hole].mean() < 6
    np.testing.assert_array_equal(filled[~hole], truth[~hole])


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


def test_a_crop_that_touches_an_object_adds_nothing_to_it():
    top = box(300, 40, 420, 120)
    stage = staged(top, (0, 25), size=(720, 200))
    rows = np.nonzero(coloured(draft.render(stage).frames[-1], 0))[0]
    assert stage.silhouettes[0].truncated[1]
    assert np.ptp(rows) == pytest.approx(np.ptp(np.nonzero(stage.labels[-1])[0]), abs=3)


def test_nothing_is_drawn_over_a_bar():
    stage = staged(box(500, 60, 700, 420), (150, 0), size=(720, 240))
    assert stage.bars[:, -100:].all()
    assert not draft.render(stage).frames[:, :, -100:].any()
    assert not stage.labels[:, :, -100:].any()
