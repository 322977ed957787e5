"""Draft, on painted scenes whose truth is known and on the example picture."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from kinemask import draft, examples
from kinemask.arrows import Arrow
from kinemask.draft import Stage, Tuning
from kinemask.errors import KineMaskError
from kinemask.push import Push

from ..support.pictures import centre, coloured, disc, iou, painted
from ..support.stages import CUBE, staged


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
