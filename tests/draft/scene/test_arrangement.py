"""Which masks are objects and what each rests on, on painted pictures. SAM2 is sure of every mask."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from kinemask.draft.scene.amodal import whole_outlines
from kinemask.draft.scene.arrangement import arrange
from kinemask.draft.scene.cues import Looks, hemmed
from kinemask.draft.scene.objects import Proposal
from kinemask.draft.scene.records import Surface
from kinemask.draft.scene.silhouettes import Silhouette
from kinemask.draft.scene.supports import find_supports

from ...support.pictures import disc, iou, painted
from ...support.stages import BLUE, CUBE, GREEN, RED, SIZE, box

FLOOR, BLOCK = box(0, 200, *SIZE), box(300, 300, 380, 380)


def arranged(*proposed, picture=None, floor=FLOOR, on_floor=False):
    """Each is a mask and its colour. The cube is pushed."""
    picture = picture or painted(SIZE, *proposed, (CUBE, RED))
    taken = np.any([CUBE, *(mask for mask, _ in proposed[: len(proposed) - on_floor])], axis=0)
    surface = Surface(Silhouette(floor & ~taken), sure=True)
    proposals = [Proposal(Silhouette(mask), 0.9) for mask, _ in proposed]
    return arrange([Silhouette(CUBE)], [], proposals, Looks(picture), lambda _: surface)


def boxes(silhouettes):
    return [each.box for each in silhouettes]


def polygon(*corners):
    canvas = Image.new("1", SIZE)
    ImageDraw.Draw(canvas).polygon(corners, 1)
    return np.asarray(canvas)


def test_objects_are_numbered_from_near_to_far_and_a_repeat_is_dropped():
    found = arranged((box(560, 300, 640, 380), GREEN), (BLOCK, BLUE), (box(102, 302, 184, 380), RED))
    assert boxes(found.objects) == [(100, 300, 180, 380), (300, 300, 380, 380), (560, 300, 640, 380)]


@pytest.mark.parametrize(
    ("mask", "colour", "twin", "twin_colour"),
    [
        pytest.param(box(380, 355, 450, 380), (95, 95, 95), box(380, 355, 450, 380), GREEN, id="shadow"),
        pytest.param(box(500, 400, 506, 406), GREEN, box(500, 400, 540, 440), GREEN, id="speck"),
        pytest.param(box(420, 420, 640, 432), GREEN, box(420, 400, 520, 460), GREEN, id="crack"),
        pytest.param(box(480, 300, 620, 420), (174, 174, 174), box(480, 300, 620, 420), GREEN, id="tile"),
        pytest.param(box(500, 40, 580, 120), GREEN, box(500, 170, 580, 250), GREEN, id="picture on the wall"),
    ],
)
def test_what_only_looks_like_an_object_is_none_and_its_twin_is_one(mask, colour, twin, twin_colour):
    assert len(arranged((BLOCK, BLUE), (mask, colour)).objects) == 2
    assert len(arranged((BLOCK, BLUE), (twin, twin_colour)).objects) == 3


def test_paint_that_sam2_counts_as_floor_is_no_object():
    patch = box(420, 400, 520, 440), GREEN
    assert [len(arranged(patch, on_floor=each).objects) for each in (True, False)] == [1, 2]


def test_a_reflection_is_no_object():
    cone, image = polygon((300, 360), (380, 360), (340, 270)), polygon((300, 363), (380, 363), (340, 453))
    bands = [(cone & box(0, 330, *SIZE), BLUE), (image & ~box(0, 393, *SIZE), (95, 95, 195))]
    picture = painted(SIZE, (CUBE, RED), (cone, GREEN), (image, (95, 165, 95)), *bands)
    assert boxes(arranged((cone, None), (image, None), picture=picture).objects)[1:] == [(300, 270, 381, 361)]


def test_what_is_out_of_focus_is_backdrop():
    far = box(480, 200, 620, 320)
    picture = np.array(painted(SIZE, (far, BLUE)).filter(ImageFilter.GaussianBlur(9)))
    picture[CUBE] = RED
    assert len(arranged((far, BLUE), picture=Image.fromarray(picture)).objects) == 1
    assert len(arranged((far, BLUE)).objects) == 2


def test_the_slit_between_two_objects_and_the_hole_in_a_handle_are_no_objects():
    slit, hole = box(380, 305, 400, 375), box(520, 310, 570, 350)
    tray = box(500, 290, 590, 380) & ~hole
    assert len(arranged((BLOCK, BLUE), (box(400, 300, 480, 380), BLUE), (slit, (250, 250, 0))).objects) == 3
    assert len(arranged((tray, BLUE), (hole, (250, 250, 0))).objects) == 2


def test_a_lid_moves_with_its_jar_and_a_like_block_on_another_does_not():
    assert boxes(arranged((BLOCK, BLUE), (box(325, 275, 355, 300), BLUE)).objects)[1:] == [(300, 275, 380, 380)]
    stack = arranged((BLOCK, BLUE), (box(300, 220, 380, 300), BLUE))
    assert {upper.box: boxes(under) for upper, under in stack.supports.items()} == {
        (300, 220, 380, 300): [(300, 300, 380, 380)]
    }


def test_flowers_move_with_their_vase():
    stems = [polygon((137, 300), (143, 300), (x + 5, 190), (x - 5, 190)) for x in range(70, 220, 24)]
    [vase] = arranged((np.any(stems, axis=0) & ~CUBE, GREEN)).objects
    assert (vase.box[1], vase.box[3]) == (190, 380)


def test_the_seat_under_the_pushed_object_is_not_one_of_the_objects_but_a_like_block_is():
    assert len(arranged((box(20, 380, 260, 460), BLUE)).objects) == 1
    stack = arranged((box(95, 380, 185, 460), BLUE))
    assert boxes(stack.supports[stack.objects[0]]) == [(95, 380, 185, 460)]


def test_what_is_far_larger_is_furniture():
    found = arranged((box(400, 0, 640, 380), BLUE))
    assert (len(found.objects), boxes(found.furniture)) == (1, [(400, 0, 640, 380)])


def test_a_thing_that_another_hides_is_behind_it_and_not_on_it():
    near, far = disc(SIZE, (340, 340), 40) | box(300, 340, 380, 380), box(305, 250, 375, 330)
    for upper, lower, count in ((far & ~near, near, 0), (far, near & ~far, 1)):
        assert len(find_supports([Silhouette(upper), Silhouette(lower)])) == count


def test_a_cluster_that_is_seen_from_above_is_no_stack():
    places = (300, 300), (300, 250), (350, 250), (400, 250), (450, 250), (325, 200), (375, 200), (425, 200)
    cluster = [Silhouette(box(x, y, x + 50, y + 50)) for x, y in places]
    assert find_supports(cluster) == {}
    assert len(find_supports([each for each in cluster if each is not cluster[0]])) == 3


def test_a_hidden_ball_gets_its_whole_outline_and_a_hidden_pin_its_base():
    front, back = disc(SIZE, (300, 300), 30), disc(SIZE, (325, 275), 30)
    pin, hidden_pin = box(500, 280, 530, 380), box(505, 240, 535, 340)
    seen = [Silhouette(each) for each in (front, back & ~front, pin, hidden_pin & ~box(495, 280, 540, 380))]
    outlines = whole_outlines(seen, {}, Looks(painted(SIZE, (front | back, RED), (pin | hidden_pin, BLUE))))
    assert iou(outlines[1].mask, back) > 0.93
    assert iou(outlines[3].mask, hidden_pin) > 0.93
    assert (outlines[0], outlines[2]) == (seen[0], seen[2])


def test_a_ball_like_the_pushed_one_is_an_object_though_it_is_out_of_focus():
    near, far = disc(SIZE, (140, 340), 40), disc(SIZE, (500, 260), 20)
    picture = np.array(painted(SIZE, (far, BLUE)).filter(ImageFilter.GaussianBlur(3)))
    picture[near] = RED
    proposals, looks = [Proposal(Silhouette(far), 0.95)], Looks(Image.fromarray(picture))
    surface = Surface(Silhouette(FLOOR & ~far), sure=True)
    assert len(arrange([Silhouette(near)], [], proposals, looks, lambda _: surface).objects) == 2


def test_a_thing_does_not_rest_on_a_stripe_if_its_like_stands_level_with_it_on_nothing():
    cube, stripe, twin = map(Silhouette, (CUBE, box(110, 380, 170, 410), BLOCK))
    assert find_supports([cube, stripe]) == {cube: [stripe]}
    assert find_supports([cube, stripe, twin]) == {}


def test_coffee_goes_with_its_cup_and_the_floor_in_a_ring_does_not():
    hole = box(320, 320, 360, 360)
    for colour, is_filled in (((120, 70, 20), True), ((170, 170, 170), False)):
        picture = painted(SIZE, (CUBE, RED), (BLOCK, BLUE), (hole, colour))
        assert arranged((BLOCK & ~hole, BLUE), picture=picture).objects[1].mask[hole].all() == is_filled


def test_the_surface_goes_on_behind_an_object_at_the_border():
    ground = arranged((box(650, 180, 720, 380), BLUE)).surface.ground
    assert ground[205, 715]
    assert not ground[190, 715]


def test_leaves_are_ragged_and_a_block_is_not():
    comb = np.any([box(x, 200, x + 4, 280) for x in range(300, 380, 12)], axis=0) | box(300, 280, 380, 360)
    upper, lower = Silhouette(comb).raggedness
    assert upper > 2 > 1.1 > lower


def test_hidden_pins_each_get_a_base_of_their_own():
    pins = [box(x, 280, x + 30, 380) for x in (200, 500)]
    hidden = [box(x + 5, 240, x + 35, 280) for x in (200, 500)]
    looks = Looks(painted(SIZE, (np.any([*pins, *hidden], axis=0), BLUE)))
    outlines = whole_outlines([*map(Silhouette, (*pins, *hidden))], {}, looks)
    assert boxes(outlines[2:]) == [(205, 240, 235, 340), (505, 240, 535, 340)]


def test_a_doll_stands_behind_the_head_of_another_and_not_on_it():
    upper = Silhouette(box(310, 130, 370, 230))
    doll, pillar = polygon((340, 222), (385, 380), (295, 380)) | disc(SIZE, (340, 245), 16), box(295, 230, 385, 380)
    assert [len(find_supports([upper, Silhouette(each & ~upper.mask)])) for each in (doll, pillar)] == [0, 1]


def test_all_that_holds_up_the_pushed_object_is_kept_though_no_ground_is_under_it():
    middle, foot = box(95, 380, 185, 420), box(90, 420, 190, 460)
    assert len(arranged((middle, BLUE), (foot, GREEN), floor=box(400, 200, *SIZE) | box(0, 200, 720, 300)).objects) == 3


def test_an_outline_is_hemmed_in_as_far_as_it_runs_along_others():
    inner, beside = Silhouette(box(300, 300, 340, 340)), Silhouette(box(340, 280, 400, 360))
    around = Silhouette(box(280, 280, 360, 360) & ~inner.mask)
    assert [hemmed(inner, [each]) for each in (around, beside)] == pytest.approx([1, 0.27], abs=0.03)
