"""How the objects of a painted scene move."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kinemask import draft

from ...support.pictures import centre, coloured, disc, painted
from ...support.stages import BLUE, CUBE, RED, SIZE, box, paths, staged, tilts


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
