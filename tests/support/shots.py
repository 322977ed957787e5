"""Seeded shots of each kind that people ask for, from the dataset's simulator and ray caster, with their truth."""

import colorsys
import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from scipy import ndimage

from kinemask import draft
from kinemask.arrows import FULL_SCALE, Arrow
from kinemask.draft.scene.geometry import polygon_mask
from kinemask.physics.impulses import USUAL_FRICTION, launch_velocity
from kinemask.physics.simulator import Body, Finger, Ground, Launch, rollout
from kinemask.push import Push
from kinemask.research.config import World
from kinemask.research.dataset import raycast
from kinemask.research.dataset.episodes import Episode, camera_of
from kinemask.research.dataset.textures import PATTERNS

from .pictures import iou

SIZE = 720, 480


@dataclass(frozen=True, eq=False)
class Layout:
    """The first body is pushed to the right. `should` gives, by a body's number, what must become of it."""

    bodies: list
    should: dict
    pitch: float
    speed: float  # 1 is full speed
    height: float = 0.0  # of the push above the body's centre, in half heights
    table: Body | None = None


@dataclass(frozen=True, eq=False)
class Shot:
    picture: Image.Image
    arrow: Arrow
    masks: np.ndarray  # (N, H, W)
    surface: np.ndarray
    supports: list
    layout: Layout
    points: np.ndarray  # (H, W, 3), in the camera's axes


def solid(shape, half_size, x, y=0.0, elevation=0.0):
    return Body(shape, tuple(half_size), (x, y), upright=False, elevation=elevation, lively=shape == "ball")


def either(rng):
    return str(rng.choice(["box", "cylinder"]))


def chain(rng):
    count, tall = rng.integers(4, 8), rng.uniform(0.05, 0.075)
    xs = (np.arange(count) - count / 2) * 2 * tall * rng.uniform(0.45, 0.7)
    bodies = [solid("box", (tall / 6, tall / 2, tall), x) for x in xs]
    return Layout(bodies, dict.fromkeys(range(count), "topples"), rng.uniform(20, 35), rng.uniform(0.4, 0.9), 0.7)


def rack(rng):
    radius, rows = rng.uniform(0.02, 0.03), rng.integers(3, 5)
    places = [(row * 1.75, 2.02 * (place - row / 2)) for row in range(rows) for place in range(row + 1)]
    balls = [solid("ball", [radius] * 3, x * radius, y * radius) for x, y in places]
    bodies = [solid("ball", [radius] * 3, -0.3), *balls, solid("ball", [radius] * 3, -0.38, 0.2)]
    should = {0: "moves", len(balls) - rows + 1: "moves", len(balls): "moves", len(balls) + 1: "stays"}
    return Layout(bodies, should, rng.uniform(40, 90), rng.uniform(1.5, 2.5))


def stack(rng):
    count, wide, tall = rng.integers(3, 5), rng.uniform(0.05, 0.08), rng.uniform(0.022, 0.032)
    shape, pushed = either(rng), rng.integers(2, count)
    levels = [pushed, *(level for level in range(count) if level != pushed)]
    bodies = [solid(shape, (wide, wide, tall), rng.uniform(-0.1, 0.1) * wide, 0, 2 * tall * level) for level in levels]
    should = {number: "drops" if level >= pushed else "stays" for number, level in enumerate(levels) if level != 1}
    return Layout(bodies, should, rng.uniform(20, 30), rng.uniform(0.6, 1))


def fall(rng):
    wide, high, size = rng.uniform(0.12, 0.2), rng.uniform(0.16, 0.22), rng.uniform(0.025, 0.04)
    body = solid(str(rng.choice(["box", "cylinder", "ball"])), [size] * 3, -0.15, -0.1, high)
    table = solid("box", (wide, 0.1, high / 2), -0.15, -0.1)
    return Layout([body], {0: "drops"}, rng.uniform(20, 30), rng.uniform(0.7, 1), table=table)


def topple(rng):
    radius = rng.uniform(0.025, 0.04)
    body = solid(either(rng), (radius, radius, radius * rng.uniform(2.5, 3.5)), -0.2)
    return Layout([body], {0: "topples"}, rng.uniform(20, 35), rng.uniform(0.4, 0.9), 0.7)


def slide(rng):
    return replace(topple(rng), should={0: "slides"}, height=-0.2)


def hit(rng):
    places = (-0.3, 0), (rng.uniform(-0.1, 0), rng.uniform(-0.02, 0.02)), (rng.uniform(-0.3, 0.3), 0.35)
    bodies = [solid(either(rng), [rng.uniform(0.04, 0.05)] * 3, *place) for place in places]
    return Layout(bodies, {0: "moves", 1: "moves", 2: "stays"}, rng.uniform(20, 50), rng.uniform(0.8, 1))


KINDS = {"chain": chain, "break": rack, "stack": stack, "fall": fall, "topple": topple, "slide": slide, "hit": hit}


def shot(kind, seed):
    """Layouts are drawn until the true bodies, simulated in full 3D, do what they should."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    while True:
        layout = KINDS[kind](rng)
        world = World(size=SIZE, frames=2, pitch=layout.pitch, field_of_view=rng.uniform(20, 45))
        motion = true_motion(layout, camera_of(world))
        if not missed(layout, motion.positions, motion.rotations, [body.half_size for body in layout.bodies]):
            return rendered(layout, world, rng)


def true_motion(layout, camera):
    first, table = layout.bodies[0], layout.table
    step = np.array([layout.speed * FULL_SCALE * SIZE[0], 0])
    velocity = np.array(launch_velocity(centre_of(first), step, 0, first.shape == "ball", camera))
    if layout.height > 0:
        finger = Finger(layout.height * first.half_size[2], velocity, 1, 1)
        first = replace(first, launches=(Launch(0, (0.02, 0, 0), finger=finger),))
    else:
        first = replace(first, velocity=tuple(velocity))
    walls = (corners_of(table),) if table else ()
    ground = Ground(0.9 if layout.height > 0 else USUAL_FRICTION, walls=walls, ball_damping=0.03)
    return rollout([first, *layout.bodies[1:]], 2, 1.5, 0.001, ground, logs_contacts=False)


def centre_of(body):
    return np.array([*body.position, body.elevation + body.half_size[2]])


def corners_of(body):
    return centre_of(body) + raycast.CORNERS * body.half_size


def rendered(layout, world, rng):
    bodies, camera = [*layout.bodies, *filter(None, [layout.table])], camera_of(world)
    hue, spread = rng.random(), rng.choice([0.02, 0.38])  # like things, or each of its own colour
    colours = [colorsys.hsv_to_rgb(hue + spread * n, 0.7, rng.uniform(0.6, 0.95)) for n in range(len(bodies))]
    light, pattern = np.array([*rng.uniform(-0.6, 0.6, 2), 1]), str(rng.choice(list(PATTERNS["test"])))
    at_rest = rollout(bodies, 2, 1e-6)
    episode = Episode(bodies, np.array(colours), pattern, int(rng.integers(99999)), light / math.hypot(*light), at_rest)
    frame, labels = (each[0] for each in raycast.render(world, episode))
    masks, surface = labels == np.arange(1, len(layout.bodies) + 1)[:, None, None], np.ones_like(labels, bool)
    if layout.table:
        surface = polygon_mask(camera.project(corners_of(layout.table)[[1, 3, 7, 5]]), labels.shape)
    tail = camera.project(centre_of(bodies[0]) + np.array([0, 0, layout.height * bodies[0].half_size[2]])) / SIZE
    if masks[0].any() and not masks[0][int(tail[1] * SIZE[1]), int(tail[0] * SIZE[0])]:  # its load hides its centre
        tail[1] = np.median(np.flatnonzero(masks[0][:, int(tail[0] * SIZE[0])])) / SIZE[1]
    arrow = Arrow(tuple(tail.tolist()), (float(tail[0]) + layout.speed * FULL_SCALE, float(tail[1])))
    supports = [() for _ in layout.bodies]
    for (upper, a), (lower, b) in itertools.permutations(enumerate(layout.bodies), 2):
        supports[upper] += (lower,) * math.isclose(a.elevation, b.elevation + 2 * b.half_size[2])
    return Shot(Image.fromarray(frame), arrow, masks, surface, supports, layout, points_of(world, episode))


def points_of(world, episode):
    view = raycast._view(world)
    depth = view.camera.position[2] / np.maximum(-view.rays[..., 2], 1e-3)
    for index, (body, position) in enumerate(zip(episode.bodies, episode.motion.positions[0], strict=True)):
        patch = view.patch(episode, index, position, np.eye(3), corners_of(body))
        depth[patch.window] = np.minimum(depth[patch.window], patch.depth)
    return (view.rays @ view.camera.axes.T * depth[..., None])[:: view.samples, :: view.samples]


def noisy(points, seed=0):
    """As a network's depth is: of unknown scale, warped, grainy, and smeared across outlines."""
    rng, depth = np.random.default_rng(seed), points[..., 2]
    warp = ndimage.zoom(rng.normal(1, 0.004, (4, 6)), np.divide(depth.shape, (4, 6)))
    estimate = ndimage.gaussian_filter(depth, 1.5) * warp * rng.normal(1, 0.002, depth.shape)
    return points * (estimate / depth)[..., None] * rng.uniform(0.5, 5)


def missed(layout, positions, rotations, half_sizes):
    """The entries of `should` that a motion fails. Its bodies are in the layout's order."""
    failed = {}
    for number, outcome in layout.should.items():
        (wide, _, tall), shift = half_sizes[number], positions[-1, number] - positions[0, number]
        travel, upright = np.linalg.norm(shift), rotations[-1, number, 2, 2]
        outcomes = {
            "stays": travel < 0.2 * wide,
            "moves": travel > 0.5 * wide,
            "slides": travel > wide and upright > 0.95,
            "topples": upright < 0.7,
            "drops": shift[2] < -tall,
        }
        failed |= {} if outcomes[outcome] else {number: outcome}
    return failed


def drafted(shot, segmenter=None, points=None):
    """From the arrow alone, or without a segmenter, from the true masks."""
    if segmenter:
        push = Push.of(shot.picture, [shot.arrow], segmenter.select(shot.picture, [shot.arrow]))
        return draft.simulate(push, segmenter, draft.Tuning(points=points))
    push = Push.of(shot.picture, [shot.arrow], shot.masks[:1])
    return draft.simulate(push, None, draft.Tuning(objects=shot.masks[1:], surface=shot.surface, points=points))


def matched(shot, scene):
    """For each true object, the number of the Scene's object that shows it, or None."""
    overlaps = np.array([[iou(mask, item.silhouette.mask) for item in scene.objects] for mask in shot.masks])
    return [int(row.argmax()) if row.max() > 0.6 else None for row in overlaps]


def faults(shot, simulation):
    """As `missed`. An object that was not found can only stay."""
    numbers = matched(shot, simulation.scene)
    order, motion = [number or 0 for number in numbers], simulation.motion
    sizes = [simulation.scene.objects[number].body.half_size for number in order]
    failed = missed(shot.layout, motion.positions[:, order], motion.rotations[:, order], sizes)
    unfound = {n: "is found" for n, outcome in shot.layout.should.items() if numbers[n] is None and outcome != "stays"}
    return {n: outcome for n, outcome in failed.items() if numbers[n] is not None} | unfound
