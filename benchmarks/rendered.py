"""Drafts rendered shots whose truth is known: `python -m benchmarks.rendered masks|arrow|depth COUNT [FIRST_SEED]`.

With `masks`, a draft is given the true objects and surface. With `arrow` it finds them, which takes far longer.
With `depth` it finds them with the help of noisy depth.
"""

import sys
from functools import partial

from kinemask.draft.motion import move
from kinemask.draft.motion.records import SLOW_MOTION, STEP
from kinemask.errors import KineMaskError
from kinemask.selection import Segmenter
from tests.support import shots
from tests.support.pictures import disc
from tests.support.stages import SIZE, box, staged

from .timing import seconds, show


def passes(kind: str, seed: int, segmenter: Segmenter | None, with_depth: bool) -> bool:
    shot = shots.shot(kind, seed)
    try:
        return not shots.faults(
            shot, shots.drafted(shot, segmenter, shots.noisy(shot.points, seed) if with_depth else None)
        )
    except KineMaskError:
        return False


def crowds() -> None:
    """Sixty bodies, of which most are set moving."""
    balls = [disc(SIZE, (330 + 26 * x, 150 + 30 * y + 15 * (x % 2)), 14) for x in range(10) for y in range(6)][1:]
    blocks = [box(250 + 40 * x, 370 - 30 * y, 288 + 40 * x, 400 - 30 * y) for x in range(10) for y in range(6)][:59]
    scenes = {"balls": (disc(SIZE, (100, 240), 14), balls, 50), "stacked blocks": (box(60, 310, 150, 400), blocks, 20)}
    for name, (first, others, angle) in scenes.items():
        simulation = staged(first, (450, 0), *others, camera_angle=angle).simulation
        taken, motion = seconds(partial(move, simulation.scene, simulation.push)), simulation.motion
        playing = len(motion.positions) * STEP * SLOW_MOTION
        show(f"60 {name}, {motion.started[-1].sum()} moving: simulating / playing", taken / playing, "", "< 1")


def main(given: str, count: int, first_seed: int = 0) -> None:
    segmenter, seeds = (
        {"masks": None, "arrow": Segmenter(), "depth": Segmenter()}[given],
        range(first_seed, first_seed + count),
    )
    for kind in shots.KINDS:
        failed = [seed for seed in seeds if not passes(kind, seed, segmenter, given == "depth")]
        print(f"{kind:8}{count - len(failed):4} of {count}. Failing seeds: {failed[:10]}", flush=True)
    crowds()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
