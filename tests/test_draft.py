import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kinemask import examples, physics
from kinemask.arrows import Arrow
from kinemask.draft import draft
from kinemask.draft.holes import fill
from kinemask.physics import FRICTION, GRAVITY, Body
from kinemask.push import Push

from .support.pictures import centre, coloured, disc, iou, painted

STEP = 0.005


def can(position, radius, velocity=(0, 0, 0)):
    return Body("cylinder", (radius, radius, 0.05), position, velocity)


def simulate(*arguments):
    positions = physics.simulate(*arguments).positions
    return positions - positions[0]


def velocities(offsets):
    return np.diff(offsets, axis=0) / STEP


@settings(max_examples=15)
@given(st.floats(0.3, 2.5), st.floats(0, 2 * math.pi))
def test_a_slide_is_straight_and_as_long_as_coulombs_law_says(speed, angle):
    heading = np.array([math.cos(angle), math.sin(angle)])
    [end] = simulate([can((0, 0), 0.05, (*speed * heading, 0))], 30, 0.05)[-1]
    distance = speed**2 / (2 * FRICTION * GRAVITY)
    assert end[:2] == pytest.approx(distance * heading, abs=0.04 * distance)


@settings(max_examples=15)
@given(st.floats(0.03, 0.1), st.floats(-0.05, 0.05))
def test_a_collision_keeps_momentum_adds_no_energy_and_lets_nothing_through(radius, aside):
    bodies = [can((0, 0), 0.05, (1.5, 0, 0)), can((0.2, aside), radius)]
    offsets, masses = simulate(bodies, 60, STEP), np.array([0.05, radius]) ** 2
    moving = velocities(offsets)[..., :2]
    struck = np.argmax(np.linalg.norm(moving[:, 1], axis=1) > 1e-3)
    gaps = np.linalg.norm(offsets[:, 1, :2] + (0.2, aside) - offsets[:, 0, :2], axis=1) - 0.05 - radius
    assert gaps[struck + 1] < 0.001  # it does not move before it is touched
    assert gaps.min() > -0.01
    before, after = masses @ moving[struck - 1], masses @ moving[struck + 4]
    assert after == pytest.approx(before, abs=0.02 * before[0] + masses.sum() * FRICTION * GRAVITY * 5 * STEP)
    energy = (moving**2).sum(axis=2) @ masses
    assert energy[struck + 4 :].max() < energy[struck - 1] < energy[0]


def test_a_throw_rises_as_high_as_it_should():
    heights = simulate([can((0, 0), 0.05, (0, 0, 2))], 120, STEP)[:, 0, 2]
    assert heights.max() == pytest.approx(2**2 / (2 * GRAVITY), rel=0.02)
    assert heights[-1] == pytest.approx(0, abs=0.002)


def test_a_hole_across_a_horizon_is_filled_with_both_sides():
    truth = np.where(np.arange(100)[:, None, None] < 50, 200, 60) * np.ones((100, 120, 3), np.float32)
    hole = disc((120, 100), (60, 50), 25)
    filled = fill(np.where(hole[..., None], 0, truth), hole)
    assert np.abs(filled - truth)[hole].mean() < 6
    np.testing.assert_array_equal(filled[~hole], truth[~hole])


@pytest.fixture
def drafted(segmenter, example):
    def run(*arrows, **options):
        return draft(Push.of(example, arrows, segmenter.select(example, arrows)), segmenter, **options).frames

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


@pytest.mark.parametrize("step", [(-0.05, 0), (0, 0.1), (0.04, 0.12), (-0.04, -0.06)])
def test_a_free_object_slides_twice_the_arrow(drafted, step):
    frames = drafted(Arrow((0.2, 0.52), (0.2 + step[0], 0.52 + step[1])))
    travel = centre(coloured(frames[-1], 0)) - centre(coloured(frames[0], 0))
    assert travel == pytest.approx(2 * np.multiply(step, (720, 480)), abs=6)


def test_lift_throws(drafted):
    rows = [centre(coloured(frame, 0))[1] for frame in drafted(Arrow((0.2, 0.52), (0.19, 0.52), lift=0.6))]
    assert min(rows) < rows[0] - 50
    assert rows[-1] == pytest.approx(rows[0], abs=2)


@pytest.mark.parametrize("mask", [np.s_[:], np.s_[0, 0], np.s_[479], np.s_[:, 0]], ids=str)
def test_any_mask_gives_a_video(segmenter, example, mask):
    masks = np.zeros((1, 480, 720), bool)
    masks[0][mask] = True
    frames = draft(Push.of(example, [examples.ARROW], masks), segmenter, frames=5).frames
    np.testing.assert_array_equal(frames[0], example)


def test_a_small_object_is_selected_and_not_its_backdrop(segmenter):
    target = disc((720, 480), (610, 90), 10)
    [mask] = segmenter.select(painted((720, 480), (target, (200, 30, 30))), [Arrow((610 / 720, 90 / 480), (0, 0))])
    assert iou(mask, target) > 0.8
