"""Reading a Scene, with SAM2 and without."""

import pickle

import numpy as np
import pytest

from kinemask import draft, examples
from kinemask.arrows import Arrow
from kinemask.draft import Stage, Tuning
from kinemask.draft.motion import move
from kinemask.errors import KineMaskError
from kinemask.push import Push
from kinemask.selection import Segmenter

from ...support.pictures import disc, iou, painted
from ...support.stages import BLUE, CUBE, EVERYWHERE, GREEN, RED, SIZE, box, staged


def test_a_chain_is_found_to_its_end(segmenter):
    discs = [disc(SIZE, (100 + 70 * place, 280), 28) for place in range(5)]
    picture = painted(SIZE, *zip(discs, (RED, BLUE, GREEN, BLUE, GREEN), strict=True))
    push = Push.of(picture, [Arrow((0.14, 0.58), (0.39, 0.58))], discs[0][None])
    simulation = draft.simulate(push, segmenter, Tuning(bounce=0.9))
    assert simulation.motion.started[-1].tolist() == [True] * 5
    assert all(max(iou(item.silhouette.mask, each) for item in simulation.scene.objects) > 0.85 for each in discs)
    assert draft.preview(simulation).size == SIZE


def test_an_inverted_surface_is_refused():
    with pytest.raises(KineMaskError, match="surface's mask looks inverted"):
        staged(CUBE, (90, 0), surface=~box(0, 180, *SIZE))


def test_with_everything_given_sam2_is_neither_loaded_nor_run(runtime, tmp_path):
    (tmp_path / "empty.safetensors").touch()
    unloadable, push = Segmenter(tmp_path / "empty.safetensors"), staged(CUBE, (90, 0)).simulation.push
    given = {"objects": box(240, 300, 320, 380)[None], "surface": EVERYWHERE}
    assert draft.simulate(push, unloadable, Tuning(**given), runtime).motion.started[-1].tolist() == [True, True]
    for name, mask in given.items():
        with pytest.raises(KineMaskError, match="damaged or cut short"):
            draft.simulate(push, unloadable, Tuning(**{name: mask}))
        with pytest.raises(KineMaskError, match="needs a Segmenter"):
            draft.simulate(push, None, Tuning(**{name: mask}))


def test_a_stored_scene_alone_gives_the_same_motion_and_frames(segmenter, example):
    push = Push.of(example, [examples.ARROW], segmenter.select(example, [examples.ARROW]))
    simulation = draft.simulate(push, segmenter)
    stored = pickle.dumps(simulation.scene)
    assert b"selection" not in stored
    scene = pickle.loads(stored)
    again = draft.Simulation(push, scene, move(scene, push))
    np.testing.assert_array_equal(*(draft.render(Stage(each, SIZE, 12, 8)).frames for each in (simulation, again)))
