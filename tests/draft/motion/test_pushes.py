"""A push acts where it is drawn, and what loses its support comes down."""

import numpy as np
import pytest

from kinemask import draft

from ...support.pictures import coloured, disc
from ...support.stages import CUBE, SIZE, box, paths, staged, tilts

BOTTLE = box(200, 170, 260, 380)


def test_high_on_a_tall_thing_it_tips_and_through_the_middle_it_slides():
    high, middle = (staged(BOTTLE, (70, 0), tail=(230, row), frames=97) for row in (185, 285))
    assert tilts(high)[0] == pytest.approx(90, abs=8)
    assert tilts(middle)[0] < 3
    assert paths(middle)[-1, 0] == pytest.approx((140, 0), abs=14)


def test_a_squat_thing_slides_wherever_it_is_pushed():
    stage = staged(box(200, 310, 300, 380), (70, 0), tail=(250, 313))
    assert tilts(stage)[0] < 3
    assert paths(stage)[-1, 0, 0] == pytest.approx(140, abs=14)


@pytest.mark.parametrize(("row", "turn"), [(165, -1), (240, 0), (315, 1)])
def test_from_above_an_off_centre_push_spins_it_the_right_way(row, turn):
    stage = staged(box(200, 160, 260, 320), (60, 0), tail=(230, row), camera_angle=90)
    assert np.sign(round(stage.motion.rotations[2, 0, 1, 0], 1)) == turn  # anticlockwise is positive


def test_a_push_into_the_picture_fells_a_tall_thing_away_from_the_camera():
    stage = staged(BOTTLE, (0, -60), tail=(230, 185), frames=97)
    assert stage.motion.rotations[-1, 0, 1, 2] > 0.9
    assert 60 < np.ptp(np.nonzero(stage.labels[-1])[0]) < 130  # of its 210 rows


def test_an_arrow_beyond_full_speed_goes_further_up_to_three_times():
    slab = box(20, 220, 70, 270)
    travels = [paths(staged(slab, (step, 0), camera_angle=90, frames=97))[-1, 0, 0] for step in (180, 360, 660)]
    assert travels == pytest.approx([360, 720, 1080], rel=0.06)


def test_a_block_pushed_off_another_lands_on_the_floor():
    stage = staged(box(105, 250, 175, 310), (110, 0), CUBE & ~box(105, 250, 175, 310), frames=97)
    [top, _], heights = stage.scene.objects, stage.motion.positions[:, 0, 2]
    assert top.supports == (1,)
    assert heights[-1] == pytest.approx(top.body.half_size[2], rel=0.25)
    assert heights[0] > 2 * heights[-1]


def test_from_under_a_load_it_sets_off_as_drawn_and_the_load_comes_down():
    stage = staged(CUBE, (120, 0), box(95, 200, 185, 300), frames=97, masses=[1, 5])
    (pushed, load), height = paths(stage)[-1], stage.scene.objects[1].body.elevation
    assert pushed[0] > 150
    assert abs(load[0]) < 90
    assert stage.motion.positions[0, 1, 2] - stage.motion.positions[-1, 1, 2] > 0.8 * height


def test_a_stack_that_nothing_touches_stands_still_even_if_it_overhangs():
    stack = box(400, 330, 500, 380), box(420, 280, 520, 330), box(462, 230, 562, 280), box(490, 180, 590, 230)
    stage = staged(CUBE, (-30, 0), *stack)
    assert [item.supports for item in stage.scene.objects[1:]] == [(), (1,), (2,), (3,)]
    assert not paths(stage)[:, 1:].any()


def test_a_ball_hands_its_speed_to_an_equal_one():
    first, second = (disc(SIZE, (x, 240), 20) for x in (100, 200))
    velocities = staged(first, (120, 0), second, camera_angle=40).simulation.motion.velocities[..., 0]
    after = np.argmax(velocities[:, 1])
    before = velocities[np.argmax(velocities[:, 1] > 0.01) - 1, 0]
    assert velocities[after, 1] == pytest.approx(0.9 * before, rel=0.15)
    assert velocities[after, 0] < 0.25 * before


def test_a_bottom_heavy_piece_is_pressed_until_it_fells_the_next():
    pieces = [box(x - 14, 200, x + 14, 330) | box(x - 45, 330, x + 45, 380) for x in (150, 270)]
    assert tilts(staged(pieces[0], (40, 0), pieces[1], tail=(150, 210), frames=121))[1] > 80


def test_a_ball_that_was_half_hidden_rolls_away_whole():
    front, back = disc(SIZE, (420, 310), 40), disc(SIZE, (385, 280), 40)
    stage = staged(back & ~front, (-40, -10), front)
    last = coloured(draft.render(stage).frames[-1], 0)
    assert last.sum() == pytest.approx(np.pi / 4 * (np.ptp(np.nonzero(last)[0]) + 1) ** 2, rel=0.06)
