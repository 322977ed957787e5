"""Reading a Scene, with SAM2 and without."""

import itertools
import pickle

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.spatial import Delaunay

from kinemask import draft, examples
from kinemask.arrows import Arrow
from kinemask.draft import Stage, Tuning
from kinemask.draft.motion import move
from kinemask.errors import KineMaskError
from kinemask.push import Push
from kinemask.selection import Segmenter

from ...support.pictures import BLOCK, disc, iou, painted
from ...support.stages import BLUE, CUBE, EVERYWHERE, GREEN, RED, SIZE, box, staged

OTHER = box(400, 300, 480, 380)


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


def test_a_surface_that_is_painted_over_the_objects_leaves_them_objects(segmenter, example):
    push = Push.of(example, [examples.ARROW], segmenter.select(example, [examples.ARROW]))
    simulation = draft.simulate(push, segmenter, Tuning(surface=box(0, 180, *SIZE)))
    assert simulation.scene.objects[1].silhouette.mask[BLOCK[::-1]]
    assert simulation.motion.started[-1, 1]


def test_a_painted_obstacle_is_added_to_what_is_found(segmenter, example):
    push, obstacle = (
        Push.of(example, [examples.ARROW], segmenter.select(example, [examples.ARROW])),
        box(600, 330, 660, 400),
    )
    scenes = [draft.simulate(push, segmenter, Tuning(objects=each)).scene for each in (None, obstacle[None])]
    found, both = ([item.silhouette.box for item in scene.objects] for scene in scenes)
    assert len(found) == 3
    assert both == [found[0], (600, 330, 660, 400), *found[1:]]


def test_a_struck_tin_is_one_object_with_its_label_and_its_lid(segmenter, example):
    back = Arrow((348 / 720, 260 / 480), (0.2, 260 / 480))
    block, tin = segmenter.select(example, [back, examples.ARROW])
    scene = draft.simulate(Push.of(example, [back], block), segmenter).scene
    assert len(scene.objects) == 3
    assert max(iou(item.silhouette.mask, tin) for item in scene.objects) > 0.95


@pytest.mark.parametrize(("given", "count"), [([OTHER], 2), (OTHER, 2), (255 * OTHER[None], 2), ([], 1)])
def test_objects_are_taken_in_any_usual_form(given, count):
    assert len(staged(CUBE, (90, 0), objects=given).scene.objects) == count


def test_one_painted_layer_gives_a_body_for_each_patch_and_none_for_the_pushed_one_or_a_slip():
    layer = box(400, 300, 480, 380) | box(240, 300, 320, 380) | box(98, 298, 182, 382) | box(600, 400, 602, 402)
    lefts = [item.silhouette.box[0] for item in staged(CUBE, (90, 0), layer).scene.objects]
    assert lefts == [100, 240, 400]


def test_masks_that_overlap_give_bodies_that_do_not_so_nothing_is_thrown():
    row = [box(300 + 35 * place, 300 - 3 * place, 380 + 35 * place, 380 - 3 * place) for place in range(0, 6, 2)]
    stage = staged(CUBE, (-30, 0), *row)
    bodies = [np.vstack(item.body.pieces) + item.centre for item in stage.scene.objects]
    assert not any(Delaunay(a).find_simplex(b).max() >= 0 for a, b in itertools.permutations(bodies, 2))
    assert not stage.motion.started[-1, 1:].any()


def test_one_more_object_changes_the_camera_little():
    ball = disc(SIZE, (200, 300), 40)
    alone, both = (
        staged(ball, (60, 0), *others, camera_angle=None).scene.camera.pitch for others in ([], [CUBE[:, ::-1]])
    )
    assert alone == pytest.approx(both, abs=16)


def test_turned_rectangles_are_seen_from_above_and_lie_flat():
    cards = [
        ndimage.rotate(box(x, 200, x + 70, 300), turn, reshape=False, order=0) for x, turn in ((150, 25), (450, -35))
    ]
    scene = staged(cards[0], (60, 0), cards[1], camera_angle=None).scene
    assert scene.camera.pitch > 60
    assert [item.form for item in scene.objects] == ["lying", "lying"]


def test_things_that_lie_aslant_are_seen_from_above_though_the_table_ends_in_the_picture():
    pens = [ndimage.rotate(box(x, 220, x + 140, 260), 40, reshape=False, order=0) for x in (150, 300, 450)]
    assert staged(pens[0], (60, 0), *pens[1:], surface=box(0, 0, 680, 480), camera_angle=None).scene.camera.pitch > 60


def test_a_rosette_of_coins_is_seen_from_above():
    coin = np.asarray(Image.fromarray(disc((720, 535), (200, 260), 40)).resize(SIZE))
    coins = [np.roll(coin, 85 * place, axis=1) for place in range(5)]
    assert staged(coins[0], (60, 0), *coins[1:], camera_angle=None).scene.camera.pitch > 60


def test_from_above_a_shaded_disc_is_a_ball_and_an_even_one_a_coin():
    round_ = disc(SIZE, (200, 240), 40)
    shaded = painted(SIZE, (round_, (120, 10, 10)), (disc(SIZE, (200, 240), 28), RED))
    forms = [staged(round_, (60, 0), picture=each, camera_angle=90).scene.objects[0].form for each in (shaded, None)]
    assert forms == ["ball", "lying"]


def test_of_two_objects_in_one_place_the_hidden_one_is_moved_behind():
    front = disc(SIZE, (360, 300), 45) | box(315, 300, 405, 380)
    stage = staged(CUBE, (-30, 0), front, box(370, 270, 470, 381) & ~front)
    near, far = (item.extent for item in stage.scene.objects[1:])
    assert near[1][1] < far[0][1] or near[1][0] < far[0][0]
    assert not stage.motion.started[-1, 1:].any()


def test_only_an_oval_slab_is_a_lively_puck():
    scene = staged(disc(SIZE, (200, 240), 40), (60, 0), OTHER, camera_angle=90).scene
    assert [item.body.lively for item in scene.objects] == [True, False]


def test_of_two_boxes_whose_bases_are_level_the_dented_one_goes_behind():
    front = disc(SIZE, (360, 340), 40) | box(330, 340, 390, 380)
    back = box(350, 280, 470, 381) & ~front
    back[370:, :400] = False
    near, far = staged(CUBE, (-30, 0), front, back).scene.objects[1:]
    assert far.centre[1] > near.centre[1] + 0.5 * near.body.half_size[1]
    alone = staged(CUBE, (-30, 0), back).scene.objects[1]
    assert far.body.half_size[0] > 0.85 * alone.body.half_size[0]  # it was moved, and not shrunk to fit


def test_a_box_has_corners_and_a_can_has_none():
    can = box(300, 280, 380, 365) | np.asarray(Image.fromarray(disc((720, 1200), (340, 912), 40)).resize(SIZE))
    corners = [np.abs(item.body.pieces[0][:8, :2]) for item in staged(CUBE, (30, 0), can).scene.objects]
    assert [(each / each.max(axis=0)).min(axis=1).max() > 0.7 for each in corners] == [True, False]


def test_a_scene_is_read_at_one_size_in_the_pictures_shape():
    mask = np.zeros((1200, 900), bool)
    mask[600:800, 200:400] = True
    push = Push.of(painted((900, 1200), (mask, RED)), [Arrow((0.3, 0.6), (0.5, 0.6))], mask)
    assert draft.simulate(push, None, Tuning(objects=[], surface=np.ones_like(mask))).scene.picture.size == (540, 720)
