"""From a push to a motion. It is worked out on the whole picture at one size, so every size of video shows the same."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from .. import physics
from ..arrows import FULL_SCALE
from ..camera import Camera
from ..errors import KineMaskError
from ..physics import Array
from ..picture import Fit, Mask, bounds, is_panorama
from ..push import Push
from ..runtime import Runtime
from ..selection import Segmenter
from ..tuning import Tuning
from .bodies import Solid, block_for, intersect, launched, set_apart, solid_for
from .poses import Poses, moved, poses_of
from .search import Search, is_furniture
from .surface import Edges, Surface, covers, find_edges, find_surface
from .things import Thing, grown, hull, polygon_mask
from .viewpoint import SIDE, camera_for, guess_pitch

STEP = 1 / 96  # seconds between the poses that are kept
SLOW_MOTION = 4  # a real slide is over in a blink
LONGEST = 8  # seconds
TIMESTEP = 0.0008
ROUNDS = 24  # of simulating, then searching where things went


@dataclass(frozen=True, eq=False)
class Simulation:
    push: Push  # as it was given. All the rest is at the size that was studied.
    picture: Image.Image
    camera: Camera
    solids: list[Solid]  # the pushed ones first
    furniture: list[Thing]
    surface: Surface | None
    edges: Edges
    poses: Poses

    def moments(self, frames: int, fps: float) -> Array:
        """When each frame of a video is, in steps of `poses`."""
        return np.arange(frames) / fps / SLOW_MOTION / STEP


def simulate(
    push: Push, segmenter: Segmenter, tuning: Tuning | None = None, runtime: Runtime | None = None
) -> Simulation:
    tuning, runtime = tuning or Tuning(), runtime or Runtime()
    tuning.check(push.picture.size)
    fit = _study_fit(push)
    objects, surface = _given(tuning, push, fit)
    small, view = push.fitted(fit), segmenter.view(push.picture, runtime)
    pushed, colours = [Thing(mask) for mask in small.masks], np.asarray(small.picture, float)
    surface = surface or find_surface(pushed[0], view)
    arrows = push.velocities[:, 1:] * FULL_SCALE * fit.target[0]
    search = Search(view, colours, pushed, surface) if objects is None else None

    def run() -> Simulation:
        others = search.found if search else objects or []
        furniture = [thing for thing in others if search and is_furniture(thing, pushed)]
        loose = [*(search.pushed if search else pushed), *(thing for thing in others if thing not in furniture)]
        return _run(push, loose, furniture, surface, arrows, small.picture, tuning)

    simulation = run()
    for _ in range(ROUNDS):
        if not (search and search.explore(_swept(simulation), runtime)):
            break
        simulation = run()
    if len(tuning.masses) > (count := len(simulation.solids)):  # no error, since a softer push reaches fewer objects
        runtime.note(f"There are {len(tuning.masses)} masses but {count} object(s) in reach, so the rest are unused.")
    return simulation


def _study_fit(push: Push) -> Fit:
    source = push.picture.size
    scale = SIDE / max(source)
    if is_panorama(source):  # studied as a row of ordinary pictures, or its objects would be specks
        scale = min(SIDE / 1.5 / min(source), 8 * scale)
    width, height = (max(8, round(side * scale)) for side in source)
    return Fit.keeping((0, 0, *source), source, (width, height))


def _given(tuning: Tuning, push: Push, fit: Fit) -> tuple[list[Thing] | None, Surface | None]:
    """The user's own objects and surface. An object that an arrow pushes may be among them."""
    objects = surface = None
    if tuning.objects is not None:
        objects, taken = [], fit.mask(np.asarray(push.masks.any(axis=0)))
        for mask in map(fit.mask, tuning.objects):
            if np.count_nonzero(mask & ~taken) > 0.5 * np.count_nonzero(mask):
                objects.append(Thing(mask & ~taken))
                taken = taken | mask
    if tuning.surface is not None and (top := fit.mask(tuning.surface)).any():
        _check_stands_on(top, fit.mask(push.masks[0]))
        surface = Surface(Thing(top), sure=True, given=True)
    return objects, surface


def _check_stands_on(surface: Mask, pushed: Mask) -> None:
    """A surface that fills the top of the picture and ends above the pushed object's base is the wall."""
    if pushed.any() and surface[0].mean() > 0.9 and not surface[bounds(pushed)[3] - 1 :].any():
        raise KineMaskError("The surface's mask looks inverted: the pushed object does not stand on it. Invert it.")


def _run(
    push: Push,
    things: Sequence[Thing],
    furniture: list[Thing],
    surface: Surface | None,
    arrows: Array,
    picture: Image.Image,
    tuning: Tuning,
) -> Simulation:
    pitch = tuning.camera_angle or guess_pitch(things, surface.thing if surface else None)
    camera, colours = camera_for(picture.size, pitch, things), np.asarray(picture, float)
    solids = set_apart([solid_for(thing, camera, colours) for thing in things])
    for index, (arrow, lift) in enumerate(zip(arrows, push.velocities[:, 0], strict=True)):
        solids[index] = launched(solids[index], arrow, lift, camera)
    bodies = [solid.body for solid in solids]
    for index, (body, factor) in enumerate(zip(bodies, tuning.masses, strict=False)):
        bodies[index] = replace(body, mass=(body.mass or 0) * factor)
    # Furniture is not the end of the floor that it hides.
    edges = find_edges(
        surface, [*(solid.footprint(camera) for solid in solids), *(each.hull for each in furniture)], camera, colours
    )
    walls = tuple(
        wall
        for wall in (*edges.walls, *(block_for(thing, camera) for thing in furniture))
        if not any(intersect(wall, solid.points + solid.centre) for solid in solids)
    )
    ground = physics.Ground(tuning.friction, physics.damping_for(tuning.bounce), edges.table, edges.drop, walls)
    motion = physics.simulate(bodies, round(LONGEST / STEP), STEP, TIMESTEP, ground, _settled)
    return Simulation(push, picture, camera, solids, furniture, surface, edges, poses_of(motion, solids, camera))


def _settled(positions: Array, rotations: Array) -> bool:
    """Nothing has moved by a quarter of a pixel for a tenth of a second."""
    recent = slice(-10, None)
    still = np.ptp(positions[recent], axis=0).max() < 3e-4 and np.ptp(rotations[recent], axis=0).max() < 3e-3
    return len(positions) >= 10 and bool(still)


def _swept(simulation: Simulation) -> Mask:
    """Every pixel that a cut-out passes over, and a margin, while it is on the surface."""
    poses, table, shape = simulation.poses, simulation.edges.table, simulation.solids[0].thing.mask.shape
    region = np.zeros(shape, bool)
    for index, solid in enumerate(simulation.solids):
        moving = poses.started[:, index]
        if table is not None:
            moving = moving & covers(table, poses.positions[:, index, :2])
        if moving.any():
            outlines = moved(poses.maps[moving, index], solid.thing.hull)
            for stretch in np.array_split(outlines, min(4, len(outlines))):
                region |= polygon_mask(hull(stretch[:: 1 + len(stretch) // 6].reshape(-1, 2)), shape)
    return grown(region, 20)  # what stands just beside a hole must not run into it
