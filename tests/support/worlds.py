"""Small datasets for tests."""

from kinemask.research.config import World, load_config
from kinemask.research.dataset.clips import Manifest, open_dataset
from kinemask.research.dataset.writing import write_dataset

from . import tiny

NANO = load_config("nano").world
PAPER = load_config("cogvideox").world
SMALL = World(size=(180, 120), frames=25)  # the paper's world, drawn small
TINY = World(size=tiny.SIZE, frames=tiny.FRAMES)  # for the tiny CogVideoX


def dataset(folder, world=NANO, kind="interactions", split="train", seeds=range(4), workers=1):
    write_dataset(folder, Manifest(kind=kind, split=split, renderer="fast", world=world), seeds, workers=workers)
    return open_dataset(folder)
