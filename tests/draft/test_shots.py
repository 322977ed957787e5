"""Rendered shots of each kind, against the outcome of their true bodies."""

from dataclasses import replace

import pytest
from PIL import ImageOps

from kinemask import draft
from kinemask.arrows import Arrow
from kinemask.push import Push

from ..support import shots


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", shots.KINDS)
def test_with_true_masks_the_supports_the_camera_and_the_outcome_are_right(kind, seed):
    shot = shots.shot(kind, seed)
    simulation = shots.drafted(shot)
    assert [item.supports for item in simulation.scene.objects] == shot.supports
    assert simulation.scene.camera.pitch == pytest.approx(shot.layout.pitch, abs=16)
    assert shots.faults(shot, simulation) == {}


@pytest.mark.parametrize("kind", ["chain", "stack"])
def test_a_mirrored_shot_has_the_mirrored_outcome(kind):
    shot = shots.shot(kind, 3)
    arrow = Arrow(*((1 - x, y) for x, y in (shot.arrow.tail, shot.arrow.head)))
    mirrored = replace(shot, picture=ImageOps.mirror(shot.picture), arrow=arrow, masks=shot.masks[..., ::-1])
    simulation = shots.drafted(mirrored)
    assert shots.faults(mirrored, simulation) == {}
    assert simulation.motion.positions[-1, 0, 0] < simulation.motion.positions[0, 0, 0]


# SAM2 does not get every seed right. These are some that it does, and the benchmark counts the rest.
@pytest.mark.parametrize(("kind", "seed"), [("chain", 0), ("stack", 2), ("fall", 2)])
def test_from_the_arrow_alone_each_object_is_found_once_and_no_shadow(kind, seed, segmenter):
    shot = shots.shot(kind, seed)
    simulation = shots.drafted(shot, segmenter)
    assert sorted(shots.matched(shot, simulation.scene)) == list(range(len(simulation.scene.objects)))
    assert shots.faults(shot, simulation) == {}


def test_no_speed_or_direction_changes_the_objects_or_which_one_is_heavy(segmenter):
    shot = shots.shot("chain", 0)
    (x, y), readings = shot.arrow.tail, []
    for step in (0.02, 0.25, -0.1):
        push = Push.of(shot.picture, [Arrow((x, y), (x + step, y))], shot.masks[:1])
        objects = draft.simulate(push, segmenter, draft.Tuning(masses=[1, 20])).scene.objects
        readings.append([(item.silhouette.box, item.body.mass) for item in objects])
    assert readings[0] == readings[1] == readings[2]
    heaviest = max(objects, key=lambda item: item.body.mass)
    assert shot.masks[1][heaviest.silhouette.mask].mean() > 0.8
