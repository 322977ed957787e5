"""Crude animations of a dataset's true motion, and how well nano follows them."""

import numpy as np

from kinemask.guidance.time_to_move import Guide
from kinemask.research.evaluation import metrics
from kinemask.research.evaluation.segmenters import ByColour
from kinemask.sampling import generate, settings_for


def cut_and_drag(picture, labels):
    """Each body that moves is cut out of the picture and pasted, to the nearest pixel, where it truly is."""
    frames, masks = np.repeat(picture[None], len(labels), axis=0), np.zeros(labels.shape, bool)
    paths = {body: metrics.travel(labels, body) for body in range(labels.max())}
    moving = [body for body, path in paths.items() if metrics.onset(path)]
    frames[1:, np.isin(labels[0] - 1, moving)] = np.median(picture[labels[0] == 0], axis=0)
    for body in moving:
        cut = np.argwhere(labels[0] == body + 1)
        for frame, travelled in enumerate(paths[body]):
            pasted = cut + np.rint(travelled[::-1] * labels.shape[2]).astype(int)
            seen = ((pasted >= 0) & (pasted < labels.shape[1:])).all(axis=1)
            frames[frame][*pasted[seen].T], masks[frame][*pasted[seen].T] = picture[*cut[seen].T], True
    return Guide(frames, masks)


def mean_scores(clips, backbone, controlnet=None, guided=False, runtime=None, **options):
    scores = []
    for clip in clips:
        true, truth = clip.video().as_bytes(), clip.truth()
        settings = settings_for(backbone, controlnet, seed=clip.seed, **options)
        guide = cut_and_drag(true[0], truth.labels) if guided else None
        video = generate(truth.push(true[0]), "", backbone, controlnet, settings, runtime, guide=guide).as_bytes()
        scores.append(metrics.score(video, ByColour()(video, truth), true, truth))
    return {name: metrics.mean(score[name] for score in scores) for name in scores[0]}
