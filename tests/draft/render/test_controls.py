"""A draft as the control videos of VACE, Fun-Control and LTX."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from kinemask.base.video import draft_size
from kinemask.draft import Tracks, control_video, render
from kinemask.draft.render.controls import spots, trails
from kinemask.errors import KineMaskError

from ...support.pictures import centre
from ...support.stages import CUBE, SIZE, box, staged

BYSTANDER = box(600, 300, 660, 380)


@pytest.fixture(scope="module")
def stage():
    return staged(CUBE, (100, 0), BYSTANDER)


def test_vace_gets_the_picture_then_the_draft_with_grey_where_it_made_things_up(stage):
    video, masks = control_video(stage, "vace")
    assert not masks[0].any()
    np.testing.assert_array_equal(video.as_bytes()[0], stage.picture)
    assert masks[-1][CUBE].all()
    assert not masks[-1][~box(90, 290, 190, 390)].any()
    assert masks[3].any()
    assert not (masks & (stage.labels > 0)).any()
    assert (video.frames[masks] == 0.5).all()
    np.testing.assert_array_equal(video.as_bytes()[~masks], render(stage).frames[~masks])


@pytest.mark.parametrize("shape", [{"size": (200, 130)}, {"frames": 12}])
def test_a_shape_that_vace_cannot_make_is_refused(shape):
    with pytest.raises(KineMaskError, match="VACE needs sides that are multiples of 16 and 5, 9, 13"):
        control_video(staged(CUBE, (100, 0), **shape), "vace")


def test_simulated_depth_has_a_floor_that_nears_and_an_object_that_dims_as_it_leaves():
    stage = staged(box(320, 330, 400, 420), (0, -50))
    depth = control_video(stage, "depth")[0].frames[..., 0].astype(float)
    floor = depth[0, 200:, 20]
    assert np.abs(floor - np.linspace(floor[0], floor[-1], len(floor))).max() <= 1  # a plane's inverse depth is linear
    assert floor[-1] > floor[0] + 50
    before, after = (depth[frame][stage.labels[frame] == 1].mean() for frame in (0, -1))
    assert before > after + 20
    assert before > depth[0, 330:420, 20].mean()
    np.testing.assert_array_equal(depth[-1, 400:420, 320:400], depth[-1, 400:420, 20:100])


def test_a_given_depth_map_moves_with_its_objects_and_the_floor_closes_behind_them(stage):
    floor = np.linspace(0, 120, SIZE[1])[:, None].repeat(SIZE[0], axis=1)
    given = np.rint(np.where(CUBE, 200, np.where(BYSTANDER, 160, floor))).astype(np.uint8)
    depth = control_video(stage, "depth", Image.fromarray(given))[0].frames[..., 0].astype(int)
    np.testing.assert_array_equal(depth[0], given)
    assert np.median(depth[-1][stage.labels[-1] == 1]) == pytest.approx(200, abs=3)
    assert np.abs(depth[-1] - floor)[CUBE].max() <= 4
    assert (depth[-1][BYSTANDER] == 160).all()
    with pytest.raises(KineMaskError, match="The depth map is 512x512 and the picture is 720x480"):
        control_video(stage, "depth", Image.new("L", (512, 512)))


def test_one_spot_rides_on_each_object_that_moves(stage):
    video = control_video(stage, "spots")[0].frames[..., 0]
    for frame in (0, 10, -1):
        assert centre(video[frame] > 0) == pytest.approx(centre(stage.labels[frame] == 1), abs=2)


def still(*points):
    paths = np.array(points, float)[:, None]
    return Tracks(paths, np.ones(paths.shape[:2], bool), np.array([1]))


def test_a_spot_is_fun_controls_at_720p():
    """VideoX-Fun scales a 200-pixel Gaussian of sigma 40, cut to a circle, to 100 pixels."""
    row = spots(still((640, 360), (-500, 0)), (1280, 720))[:, 360, 640:, 0]
    assert (row[0, 0], row[0, 20], row[0, 50], row[1].max()) == (255, int(255 * np.exp(-0.5)), 0, 0)


def test_a_trail_is_ltxs_at_1080_lines():
    """LTXVDrawTracks: from red and radius 2, through green and cyan, to blue and radius 8, over 50 frames."""
    last = trails(still(*((100 + 20 * frame, 500) for frame in range(53))), (1920, 1080))[-1]
    assert [last[500, 100 + 20 * frame].tolist() for frame in (1, 2, 27, 52)] == [
        [0, 0, 0],
        [255, 0, 0],
        [0, 255, 128],
        [0, 0, 255],
    ]
    assert [int(last[:, 100 + 20 * frame].any(axis=1).sum()) for frame in (2, 52)] == [5, 17]


@given(st.integers(200, 9000), st.floats(0.3, 3), st.floats(0.2, 2), st.sampled_from([2, 16, 32, 64]))
def test_a_size_by_area_keeps_the_pictures_shape_in_whole_multiples(width, shape, megapixels, multiple):
    picture = width, round(width * shape)
    size = draft_size(picture, None, 81, megapixels, multiple)
    ideal = np.multiply(picture, (megapixels * 2**20 / np.prod(picture)) ** 0.5)
    assert not np.remainder(size, multiple).any()
    assert np.abs(size - ideal).max() <= multiple / 2 + 1e-6
