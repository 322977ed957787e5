"""Pushes that come later, and several on one object."""

import numpy as np
import pytest

from kinemask import draft
from kinemask.arrows import Arrow
from kinemask.errors import KineMaskError
from kinemask.guidance import signals
from kinemask.push import Push

from ...support.pictures import centre, coloured, disc, painted
from ...support.stages import CUBE, EVERYWHERE, RED, SIZE, box, paths, tilts


def timed(*pushes, frames=97):
    """Each push is a mask, a step to the right in pixels, a delay, and perhaps the row of its tail."""
    arrows = []
    for mask, step, delay, *row in pushes:
        x, y = centre(mask)[0], row[0] if row else centre(mask)[1]
        arrows.append(Arrow((x / 720, y / 480), ((x + step) / 720, y / 480), delay=delay))
    masks = np.array([mask for mask, *_ in pushes])
    push = Push.of(painted(SIZE, (masks.any(axis=0), RED)), arrows, masks)
    tuning = draft.Tuning(objects=[], surface=EVERYWHERE, camera_angle=25)
    return draft.Stage(draft.simulate(push, None, tuning), SIZE, frames, 16)


@pytest.mark.parametrize(
    ("mask", "row"),
    [(CUBE, 340), (disc(SIZE, (140, 340), 40), 340), (box(200, 170, 260, 380), 185)],
    ids=["slide", "roll", "tip"],
)
def test_a_delayed_push_gives_the_same_motion_that_much_later(mask, row):
    now, later = (timed((mask, 60, delay, row), frames=129) for delay in (0, 1.5))
    assert not paths(later)[:25].any()
    assert paths(later)[24:] == pytest.approx(paths(now)[:-24], abs=2)
    assert tilts(later) == pytest.approx(tilts(now), abs=6)


def test_an_object_goes_there_and_back_and_is_drawn_once():
    stage = timed((CUBE, 100, 0), (CUBE, -50, 3))
    assert paths(stage)[[47, -1], :, 0] == pytest.approx(np.array([[200], [100]]), abs=10)
    assert coloured(draft.render(stage).frames[-1], 0).sum() == pytest.approx(CUBE.sum(), rel=0.1)


def test_objects_are_numbered_by_their_first_arrows():
    other = box(500, 300, 580, 380)
    stage = timed((CUBE, 20, 2), (CUBE, 20, 0), (other, -30, 1))
    assert stage.simulation.push.targets == (0, 0, 1)
    assert paths(stage)[-1, :, 0] == pytest.approx([80, -60], abs=6)


def test_a_ball_that_has_turned_still_rolls_the_way_it_is_pushed_again():
    ball = disc(SIZE, (300, 340), 40)
    stage = timed((ball, 20, 0), (ball, -20, 3))
    assert paths(stage)[-1, 0] == pytest.approx((0, 0), abs=6)


def test_a_delay_that_the_video_or_a_controlnet_cannot_show_is_refused():
    with pytest.raises(KineMaskError, match="Arrow 1 starts after 3 seconds, and the video ends after 3"):
        timed((CUBE, 60, 3), frames=49)
    stage = timed((CUBE, 60, 1))
    for signal in (*signals.CONTROL_SIGNALS.values(), signals.goal_force, lambda *_: draft.velocity_masks(stage)):
        with pytest.raises(KineMaskError, match="Arrow 1 has a delay"):
            signal(stage.push, 5)
