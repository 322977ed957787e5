"""Goal Force's file and signals, without a host."""

import math

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from kinemask.arrows import FULL_SCALE, Arrow
from kinemask.backbones import open_backbone
from kinemask.controlnet import open_controlnet
from kinemask.errors import KineMaskError
from kinemask.guidance import signals
from kinemask.push import Push
from kinemask.sampling import settings_for

from ..support.native import GOLDEN, part_of
from ..support.pictures import disc

SIZE = 832, 480


def arrow(x, y, force, degrees, lift=0.0):
    length, angle = force * FULL_SCALE * SIZE[0], math.radians(degrees)
    head = (x + length * math.cos(angle)) / SIZE[0], (y - length * math.sin(angle)) / SIZE[1]
    return Arrow((x / SIZE[0], y / SIZE[1]), head, lift)


def push(*arrows):
    masks = np.stack([disc(SIZE, np.multiply(each.tail, SIZE), 5) for each in arrows])
    return Push.of(Image.new("RGB", SIZE), arrows, masks)


@pytest.mark.parametrize(
    ("name", "drawn", "options"),
    [("direct", (208, 300, 0.5, 20), {"masses": [2.5]}), ("goal", (624, 240, 1, 180), {"goal": True})],
)
def test_the_signals_are_the_authors(name, drawn, options):
    video = signals.goal_force(push(arrow(*drawn)), 81, **options)
    expected = load_file(GOLDEN)[f"signal.{name}"].float()
    np.testing.assert_allclose(np.moveaxis(video, 0, -1)[::40, ::8, ::8], expected, atol=4e-3)


def test_each_other_object_gets_a_blob_as_wide_as_its_mass():
    blobs = signals.goal_force(push(arrow(100, 100, 1, 0)), 5, masses=[1, 4], others=[np.array([600.0, 300])])[2, -1]
    assert (blobs[100, 105], blobs[300, 640]) == pytest.approx((math.exp(-0.5),) * 2, abs=1e-5)


@pytest.mark.parametrize(
    ("arrows", "options", "message"),
    [
        ([(9, 9, 1, 0)], {"masses": [5]}, "masses from 1 to 4, not 5"),
        ([(9, 9, 1, 0)], {"masses": [1, 2]}, "2 masses for the arrow's object and 0 other"),
        ([(9, 9, 1, 0)], {"others": [np.zeros(2)]}, "0 masses for the arrow's object and 1 other"),
        ([(9, 9, 1, 0), (99, 99, 1, 0)], {}, "exactly one arrow"),
        ([(9, 9, 1, 0, 0.5)], {}, "without lift"),
    ],
)
def test_what_it_was_not_trained_on_is_refused(arrows, options, message):
    with pytest.raises(KineMaskError, match=message):
        signals.goal_force(push(*(arrow(*each) for each in arrows)), 5, **options)


def test_its_file_needs_its_signal_all_its_tensors_and_the_host(tmp_path):
    path, tensors = tmp_path / "step-3000.safetensors", part_of(GOLDEN, "weights.")
    save_file(tensors, path)
    for signal in (None, "point-force"):
        with pytest.raises(KineMaskError, match="set the signal to goal-force"):
            open_controlnet(path, signal)
    with pytest.raises(KineMaskError, match="KineMask Apply ControlNet"):
        settings_for(open_backbone("nano"), open_controlnet(path, "goal-force"))
    key = "pipe.controlnet.controlnet_dit.blocks.1.self_attn.q.bias"
    for damaged, message in ((tensors | {key: torch.zeros(3)}, r"of shape \[3\]"), (tensors.keys() - {key}, "lacks 1")):
        save_file(damaged if isinstance(damaged, dict) else {name: tensors[name] for name in damaged}, path)
        with pytest.raises(KineMaskError, match=message):
            open_controlnet(path, "goal-force")
