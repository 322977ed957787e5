"""Drafts of painted scenes, whose truth is known."""

import numpy as np

from kinemask import draft
from kinemask.arrows import Arrow
from kinemask.draft import Stage, Tuning
from kinemask.push import Push

from .pictures import centre, painted

SIZE = 720, 480

RED, BLUE, GREEN = (220, 20, 20), (20, 20, 220), (20, 160, 20)


def box(left, top, right, bottom):
    mask = np.zeros(SIZE[::-1], bool)
    mask[top:bottom, left:right] = True
    return mask


EVERYWHERE, CUBE = box(0, 0, *SIZE), box(100, 300, 180, 380)


def staged(mover, step, *others, picture=None, tail=None, lift=0.0, size=SIZE, frames=49, **tuning):
    picture = picture or painted(SIZE, (mover, RED), *((other, BLUE) for other in others))
    tail = centre(mover) if tail is None else np.array(tail)
    arrow = Arrow(tuple(tail / SIZE), tuple((tail + step) / SIZE), lift)
    objects = np.array(others, bool).reshape(-1, *SIZE[::-1])
    tuning = Tuning(**{"objects": objects, "surface": EVERYWHERE, "camera_angle": 25} | tuning)
    return Stage(draft.simulate(Push.of(picture, [arrow], mover[None]), None, tuning), size, frames, 16)


def paths(stage):
    """(T, N, 2): how far each object's centre has gone on screen."""
    seen = stage.scene.camera.project(stage.motion.positions)
    return seen - seen[0]


def tilts(stage):
    return np.degrees(np.arccos(stage.motion.rotations[-1, :, 2, 2].clip(-1, 1)))
