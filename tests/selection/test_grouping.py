"""How masks are sorted into things, with a stand-in for SAM2 that knows the answers."""

import numpy as np
import pytest
from PIL import Image

from kinemask.arrows import Arrow
from kinemask.draft.scene.proposals import proposals_among, with_content
from kinemask.picture import bounds
from kinemask.selection import CELLS, Candidate, View, instances
from kinemask.selection.grouping import is_vouched_for
from kinemask.selection.rows import rest_of_rows
from kinemask.selection.wholes import whole_of

from ..support.pictures import disc

SQUARE = CELLS, CELLS


def block(left, top, right, bottom):
    mask = np.zeros(SQUARE, bool)
    mask[top:bottom, left:right] = True
    return mask


def candidate(mask, confidence=0.95):
    return Candidate(np.where(mask, 5, -5).astype(np.float32), confidence)


def boxes(candidates):
    return sorted(bounds(each.cells) for each in candidates)


class Oracle(View):
    """It offers the masks that hold a point, in their order, and a survey finds only `surveyed`."""

    picture = Image.new("RGB", SQUARE)

    def __init__(self, offered, surveyed=()):
        self._offered, self._surveyed = offered, list(surveyed)

    def candidates(self, include, exclude=(), rough=False):
        return [each for each in self._offered if each.holds(include[0])]

    def regions(self, near, check):
        return self._surveyed


def test_a_jar_takes_in_its_lid_and_a_doubtful_pile_gives_way_to_its_members():
    jar, lid = block(20, 100, 70, 160), block(20, 80, 70, 100)
    stones = [disc(SQUARE, (180, row), 20) for row in (100, 140)]
    masks = [*map(candidate, (jar, lid, jar | lid, *stones)), candidate(stones[0] | stones[1], 0.5)]
    assert boxes(instances(masks)) == [(20, 80, 70, 160), (160, 80, 200, 120), (160, 120, 200, 160)]


def test_a_surer_cap_does_not_displace_its_bottle():
    masks = [candidate(block(100, 60, 140, 200), 0.9), candidate(block(108, 54, 132, 66), 0.99)]
    assert boxes(instances(masks)) == [(100, 60, 140, 200)]


def test_a_row_is_completed_with_like_things_alone():
    row = [candidate(block(20 + 30 * n, 100, 30 + 30 * n, 150), 0.9 if n < 2 else 0.1) for n in range(4)]
    found = rest_of_rows(Oracle([*row, candidate(block(135, 110, 175, 150))]), row[:2], lambda: None)
    assert boxes(instances(found)) == boxes(row[2:])


def test_a_doubtful_part_gives_way_to_the_whole_thing_and_a_sure_one_does_not():
    arrow, whole = Arrow((0.5, 0.5), (0.9, 0.5)), candidate(block(90, 90, 170, 170), 0.8)
    smear = candidate(block(60, 120, 200, 136), 0.1)
    for confidence, width in ((0.6, 80), (0.75, 16)):
        left, _, right, _ = bounds(
            Oracle([candidate(block(120, 120, 136, 136), confidence), smear], [whole]).chosen(arrow).cells
        )
        assert right - left == width


def test_what_is_seen_only_with_a_vase_is_its_content_unless_it_is_a_thing_or_lies_below():
    vase, flowers, saucer = block(120, 150, 140, 200), block(110, 100, 150, 150), block(100, 200, 160, 220)
    assert bounds(with_content(vase, [candidate(vase | flowers)], [])) == (110, 100, 150, 200)
    assert bounds(with_content(vase, [candidate(vase | flowers)], [flowers])) == bounds(vase)
    assert bounds(with_content(vase, [candidate(vase | saucer)], [])) == bounds(vase)


def test_two_things_with_the_pushed_ones_outline_between_them_are_one():
    egg, cup = disc(SQUARE, (60, 100), 16), disc(SQUARE, (60, 130), 16)
    regions = [candidate(egg), candidate(cup), candidate(egg | cup, 0.2)]
    twin, other = np.roll(egg | cup, 120, axis=1), block(160, 84, 220, 110)
    assert [len(proposals_among(regions, [pushed], SQUARE)) for pushed in (twin, other)] == [1, 2]


@pytest.mark.parametrize(
    ("part", "confidence", "rest_is_a_thing", "is_whole"),
    [
        pytest.param(block(100, 60, 160, 90), 0.65, False, True, id="a stool's seat"),
        pytest.param(block(100, 60, 160, 90), 0.65, True, False, id="a thing on another"),
        pytest.param(block(100, 60, 160, 90), 0.2, False, False, id="the top of a pile"),
        pytest.param(block(115, 70, 145, 90), 0.2, False, True, id="a doll's face"),
        pytest.param(block(115, 70, 145, 90), 0.9, False, False, id="food on a plate"),
    ],
)
def test_a_sure_part_gives_way_to_its_whole_only_if_the_rest_is_no_thing(part, confidence, rest_is_a_thing, is_whole):
    whole = block(100, 60, 160, 200)
    view = Oracle([candidate(whole, confidence), *[candidate(whole & ~part)] * rest_is_a_thing])
    assert boxes(whole_of(view, [candidate(part), candidate(whole, 0.1)])) == [bounds(whole)] * is_whole


def test_a_tail_selects_a_cube_and_not_its_table_but_a_tube_and_not_its_stripe():
    arrow, part, other = (
        Arrow((0.5, 0.5), (0.9, 0.5)),
        candidate(block(120, 120, 136, 136)),
        candidate(block(150, 120, 166, 136)),
    )
    table, tube = candidate(block(20, 80, 236, 200), 0.05), candidate(block(90, 110, 180, 146), 0.05)
    assert Oracle([table, part]).chosen(arrow) is part
    assert not is_vouched_for(tube, [tube], [candidate(tube.cells, 0.97)])
    assert is_vouched_for(tube, [part], [other, candidate(tube.cells, 0.97)])
    assert not is_vouched_for(tube, [part], [other, candidate(tube.cells, 0.5)])
