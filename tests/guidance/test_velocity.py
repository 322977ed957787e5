"""The paper's velocity mask."""

import numpy as np
import pytest

from kinemask.arrows import Arrow
from kinemask.guidance.velocity import encode, preview, velocity_mask
from kinemask.push import Push

from ..support.pictures import disc


def test_the_velocity_mask_fills_frame_0_inside_the_objects_alone(example):
    masks = np.stack([disc(example.size, place, 30) for place in ((100, 100), (400, 300))])
    arrows = [Arrow((0.1, 0.2), (0.225, 0.2)), Arrow((0.5, 0.5), (0.5, 0.125), lift=0.25)]
    video = velocity_mask(Push.of(example, arrows, masks), 49)
    assert video.shape == (3, 49, 480, 720)
    assert not video[:, 1:].any()
    np.testing.assert_array_equal(video[:, 0].any(axis=0), masks.any(axis=0))
    assert video[:, 0, 100, 100] == pytest.approx([0, 0.5, 0])
    assert video[:, 0, 300, 400] == pytest.approx([0.25, 0, -1])


def test_the_preview_has_the_papers_colours():
    picture = preview(encode(np.eye(3, 4, dtype=bool)[:, None], np.array([[0, 1, 0], [0, -1, 0], [0, 0, 1.0]])))
    assert np.asarray(picture)[0].tolist() == [[128, 255, 128], [128, 0, 128], [128, 128, 255], [128, 128, 128]]
