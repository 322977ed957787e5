"""Where a surface ends, from its outline and the picture."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from kinemask.draft.scene.bodies import block_for
from kinemask.draft.scene.edges import TABLE_HEIGHT, find_edges
from kinemask.draft.scene.records import Surface
from kinemask.draft.scene.silhouettes import Silhouette
from kinemask.draft.scene.surface import find_surface
from kinemask.physics.camera import Camera
from kinemask.selection import CELLS, Candidate

from ...support.pictures import painted
from ...support.stages import BLUE, SIZE, box

CAMERA = Camera(SIZE, 25, 35, 1.0)
FOOT = np.array([[340, 195], [380, 195], [380, 205], [340, 205]], float)


def edges_of(mask, shown=True, foot=FOOT):
    colours = np.asarray(painted(SIZE, *[(mask, BLUE)] * shown), float)
    return find_edges(Surface(Silhouette(mask), sure=True), [foot], CAMERA, colours)


def test_a_stool_is_as_high_as_its_legs_are_long():
    stool = box(260, 180, 460, 230) | box(265, 230, 280, 430) | box(440, 230, 455, 430)
    edges = edges_of(stool)
    assert edges.drop == pytest.approx(200 / 720 / math.cos(math.radians(25)), rel=0.2)
    assert np.ptp(CAMERA.project(np.pad(edges.table, ((0, 0), (0, 1))))[:, 0]) == pytest.approx(200, abs=8)


def test_things_fall_off_a_shelf_and_not_off_a_mat():
    assert edges_of(box(160, 195, 560, 235)).drop == TABLE_HEIGHT
    assert edges_of(box(210, 150, 510, 260)).table is None


def test_an_edge_that_the_picture_does_not_show_is_none():
    table = box(0, 150, 500, 480)
    assert [edges_of(table, shown).table is None for shown in (True, False)] == [False, True]


def test_a_wall_stands_at_the_floors_far_edge_unless_an_object_is_beyond_that():
    rows = [edges_of(box(0, top, *SIZE)).lines[0][0][:, 1].mean() for top in (100, 200)]
    assert rows == pytest.approx([100, 162], abs=2)


@pytest.mark.parametrize("height", [100, 200])
def test_furniture_is_as_high_as_it_looks(height):
    corners = block_for(Silhouette(box(400, 240 - height, 640, 240)), CAMERA)
    assert corners[:, 2].max() == pytest.approx(height / 720, rel=0.1)


def test_a_surface_with_a_soft_outline_is_not_sure():
    foot = box(300, 190, 380, 260)
    top = np.asarray(Image.fromarray(box(0, 200, 600, 480) & ~foot).resize((CELLS, CELLS)))
    soft_rim = ndimage.binary_dilation(top, iterations=25) & ~top
    for rim_logit, is_sure in ((-5, True), (-0.5, False)):
        answer = Candidate(np.where(top, 5, np.where(soft_rim, rim_logit, -5)).astype(np.float32), 0.9)
        view = SimpleNamespace(candidates=lambda *_, answer=answer, **__: [answer])
        assert find_surface(Silhouette(foot), view, []).sure == is_sure
