"""A scene that is read with depth, on rendered shots whose depth is made noisy."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from kinemask import draft
from kinemask.draft.scene.arrangement import arrange
from kinemask.draft.scene.cues import Looks
from kinemask.draft.scene.objects import Proposal
from kinemask.draft.scene.relief import Relief
from kinemask.draft.scene.silhouettes import Silhouette
from kinemask.draft.scene.supports import find_supports
from kinemask.errors import KineMaskError
from kinemask.push import Push

from ...support import shots
from ...support.pack import module
from ...support.pictures import iou
from ...support.stages import CUBE, EVERYWHERE, SIZE, box, staged

RAYS = np.dstack([*((np.indices(SIZE[::-1])[::-1] - 300) / 1000), np.ones(SIZE[::-1])])


def read(shot, points, runtime=None, **tuning):
    push, tuning = Push.of(shot.picture, [shot.arrow], shot.masks[:1]), {"objects": [], "points": points} | tuning
    return draft.simulate(push, None, draft.Tuning(**tuning), runtime)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["hit", "break", "fall"])
def test_the_camera_is_the_true_one(kind, seed):
    shot = shots.shot(kind, seed)
    camera, (x, _, z) = read(shot, shots.noisy(shot.points, seed)[::2, ::2]).scene.camera, shot.points[240, -1]
    assert camera.pitch == pytest.approx(shot.layout.pitch, abs=2)
    assert camera.focal == pytest.approx(360 * z / x, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_a_tables_top_and_its_height_are_the_true_ones(seed):
    shot = shots.shot("fall", seed)
    simulation = read(shot, shots.noisy(shot.points, seed))
    scene, (wide, _, half_height) = simulation.scene, shot.layout.table.half_size
    assert iou(scene.surface.ground, shot.surface) > 0.7
    assert scene.edges.drop / np.ptp(scene.edges.table[:, 0]) == pytest.approx(half_height / wide, rel=0.15)
    assert shots.faults(shot, simulation) == {}


def test_a_wall_stands_where_depth_shows_one():
    shot = shots.shot("hit", 0)
    points, sin, cos = shot.points, *(f(np.radians(shot.layout.pitch)) for f in (np.sin, np.cos))
    away = points[..., 2] * cos - points[..., 1] * sin
    [(ends, is_wall)] = read(shot, points * np.minimum(1, away[60, 0] / away)[..., None]).scene.edges.lines
    assert is_wall
    assert ends[:, 1] == pytest.approx(60, abs=25)


def test_paint_with_an_objects_looks_is_no_object():
    shot = shots.shot("hit", 0)
    paint, pixels = np.roll(shot.masks[1], 170, axis=1), np.array(shot.picture)
    pixels[paint] = pixels[shot.masks[1]]
    relief, pushed = Relief(shots.noisy(shot.points), SIZE), Silhouette(shot.masks[0])
    proposals, surface = (
        [Proposal(Silhouette(each), 0.8) for each in (shot.masks[1], paint)],
        relief.surface_under(pushed),
    )
    looks = Looks(Image.fromarray(pixels))
    found = [
        arrange([pushed], [], proposals, looks, lambda _, s=s: s).objects
        for s in (surface, replace(surface, plane=None))
    ]
    assert [len(each) for each in found] == [2, 3]


def test_depth_tells_a_thing_behind_from_a_thing_on_top():
    lower, upper = Silhouette(CUBE), Silhouette(box(100, 220, 180, 300))
    for distance, supports in ((1.0, {upper: [lower]}), (1.2, {})):
        relief = Relief(RAYS * np.where(upper.mask, distance, 1.0)[..., None], SIZE)
        assert find_supports([lower, upper], relief=relief) == supports


def test_the_wall_behind_a_shelf_is_not_taken_for_a_floor_that_is_seen_from_above():
    depth = np.where(CUBE, 0.95, np.where(box(0, 380, 720, 400), 0.9, 1.0))
    assert Relief(RAYS * depth[..., None], SIZE).surface_under(Silhouette(CUBE)) is None
    assert Relief(RAYS * np.where(CUBE, 0.95, 1)[..., None], SIZE).surface_under(
        Silhouette(CUBE)
    ).plane.pitch == pytest.approx(90)


def test_depth_without_a_floor_is_said_to_be_unused(runtime):
    shot = shots.shot("hit", 0)
    scattered = shot.points * np.random.default_rng(0).uniform(1, 3, (*SIZE[::-1], 1))
    assert read(shot, scattered, runtime, surface=EVERYWHERE).scene.surface.plane is None
    assert "no level surface" in runtime.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda points: points[..., 2], r"shape \(height, width, 3\), not \(480, 720\)"),
        (lambda points: points[:, :480], "depth is 480x480, which is not the shape of the picture, 720x480"),
        (lambda points: -points, "z must point forward"),
        (lambda points: points * np.inf, "hardly a point"),
        (lambda points: points * (1, -1, 1), "its y down"),
        (lambda points: np.dstack([*np.indices((480, 720))[::-1], points[..., 2]]), "in z's unit"),
        (lambda points: np.abs(points * 1000).astype(np.uint16), "signed numbers"),
    ],
)
def test_unusable_depth_is_refused(change, message):
    with pytest.raises(KineMaskError, match=message):
        staged(CUBE, (90, 0), points=change(shots.shot("hit", 0).points))


def test_the_node_takes_moges_geometry_without_its_sky():
    points_of, points = module("nodes.drafting")._points, torch.rand(1, 4, 6, 3)
    geometry = {
        "points": points,
        "intrinsics": torch.eye(3)[None],
        "mask": torch.arange(4)[None, :, None].expand(1, 4, 6) > 0,
    }
    assert np.isinf(points_of(geometry)[0]).all()
    np.testing.assert_array_equal(points_of(geometry)[1:], points[0, 1:])
    with pytest.raises(module("kinemask.errors").KineMaskError, match="one picture"):
        points_of({"points": points})  # a panorama's has no intrinsics


def test_holes_in_the_depth_change_nothing():
    shot = shots.shot("hit", 0)
    holed = np.where(box(0, 0, 720, 60)[..., None] | box(60, 260, 140, 330)[..., None], np.inf, shot.points)
    assert read(shot, holed).scene.camera.pitch == pytest.approx(shot.layout.pitch, abs=0.5)
