"""Masks, held against their arrows."""

import numpy as np
import pytest

from kinemask.arrows import Arrow
from kinemask.errors import KineMaskError
from kinemask.physics.tuning import Tuning
from kinemask.push import Push

from .support.pictures import disc
from .test_picture import LEFT, RIGHT


def test_masks_from_python_may_be_floats_or_one_alone(example):
    for masks in (LEFT[None] * 0.9, LEFT, LEFT[None].astype(np.uint8) * 255):
        np.testing.assert_array_equal(Push.of(example, [Arrow((0.25, 0.5), (0.5, 0.5))], masks).masks, LEFT[None])


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        (np.zeros((1, 64, 64), bool), "mask is empty"),
        (np.ones((2, 64, 80), bool), "mask is 80x64 but the picture is 720x480"),
        (np.ones((2, 480, 720), bool), "Arrows 1 and 2 push the same object"),
        (np.ones((1, 480, 720), bool), r"2 arrow\(s\) but 1 mask"),
        (np.stack([np.ones((480, 720), bool), np.zeros((480, 720), bool)]), "Arrow 2's mask is empty"),
    ],
)
def test_masks_that_do_not_match(example, masks, message):
    with pytest.raises(KineMaskError, match=message):
        Push.of(example, [Arrow((0.1, 0.2), (0.2, 0.2))] * 2, masks)


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([~LEFT], "Mask 1 does not hold its arrow's tail, and looks inverted"),
        ([LEFT, ~(LEFT | RIGHT)], "Mask 2 does not hold its arrow's tail, and looks inverted"),
        ([RIGHT, LEFT], "but arrow 2's. Give the masks in the arrows' order"),
        ([~RIGHT], "Mask 1 looks inverted"),
        ([RIGHT], "Start the arrow on the masked object"),
    ],
)
def test_a_mask_that_is_not_its_arrows_object_is_refused(example, masks, message):
    arrows = [Arrow((x, 0.5), (0.5, 0.5)) for x in (0.25, 0.75)]
    with pytest.raises(KineMaskError, match=message):
        Push.of(example, arrows[: len(masks)], np.array(masks))


def test_a_tail_may_be_in_a_rings_hole_or_just_beside_it(example):
    ring = LEFT & ~disc((720, 480), (180, 240), 30)
    for x in (180, 120):
        assert Push.of(example, [Arrow((x / 720, 0.5), (0.5, 0.5))], ring[None]).points.tolist() == [[x, 240]]
    with pytest.raises(KineMaskError, match="Mask 2 of the objects looks inverted"):
        Tuning(objects=np.array([ring, ~RIGHT])).check(example.size)
