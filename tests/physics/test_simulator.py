import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kinemask.physics import simulator
from kinemask.physics.simulator import FLOOR_FRICTION, GRAVITY, Body

STEP = 0.005


def can(position, radius, velocity=(0, 0, 0)):
    return Body("cylinder", (radius, radius, 0.05), position, velocity)


def simulate(*arguments):
    positions = simulator.rollout(*arguments).positions
    return positions - positions[0]


def velocities(offsets):
    return np.diff(offsets, axis=0) / STEP


@settings(max_examples=15)
@given(st.floats(0.3, 2.5), st.floats(0, 2 * math.pi))
def test_a_slide_is_straight_and_as_long_as_coulombs_law_says(speed, angle):
    heading = np.array([math.cos(angle), math.sin(angle)])
    [end] = simulate([can((0, 0), 0.05, (*speed * heading, 0))], 30, 0.05)[-1]
    distance = speed**2 / (2 * FLOOR_FRICTION * GRAVITY)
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
    assert after == pytest.approx(before, abs=0.02 * before[0] + masses.sum() * FLOOR_FRICTION * GRAVITY * 5 * STEP)
    energy = (moving**2).sum(axis=2) @ masses
    assert energy[struck + 4 :].max() < energy[struck - 1] < energy[0]


def test_a_throw_rises_as_high_as_it_should():
    heights = simulate([can((0, 0), 0.05, (0, 0, 2))], 120, STEP)[:, 0, 2]
    assert heights.max() == pytest.approx(2**2 / (2 * GRAVITY), rel=0.02)
    assert heights[-1] == pytest.approx(0, abs=0.002)
