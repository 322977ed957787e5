"""A full disk loses nothing that was finished, leaves no half file, and a rerun completes.

benchmarks/faults.py does the same with real kills at random moments.
"""

from contextlib import contextmanager

import numpy as np
import pytest
import torch

from kinemask.base.files import replacing
from kinemask.base.video import Video
from kinemask.controlnet import open_controlnet, save_controlnet
from kinemask.errors import KineMaskError
from kinemask.research.dataset.captions import write_captions
from kinemask.research.dataset.clips import open_dataset

from ..support.worlds import dataset

resource = pytest.importorskip("resource", reason="this system cannot limit a file's size")


@contextmanager
def refused_on_a_disk_with(spare_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(KineMaskError, match=r"^Cannot write .*too large"):  # noqa: PT012
        resource.setrlimit(resource.RLIMIT_FSIZE, (spare_bytes, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


def save_state(path):
    with replacing(path) as scratch, scratch.open("wb") as file:
        torch.save({"weights": torch.zeros(50_000)}, file)


@pytest.mark.parametrize("name", ["video.mp4", "controlnet.safetensors", "state.pt"])
def test_the_old_file_stays_whole(name, controlnet_file, runtime, tmp_path):
    network = open_controlnet(controlnet_file).weights(torch.float32).module(runtime)
    save = {
        "video.mp4": Video(np.random.default_rng(0).integers(0, 256, (9, 64, 64, 3), np.uint8), 8).save,
        "controlnet.safetensors": lambda path: save_controlnet(network, path, "tiny", 1),
        "state.pt": save_state,
    }[name]
    (tmp_path / name).write_text("finished")
    with refused_on_a_disk_with(10_000):
        save(tmp_path / name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "finished")]


def test_a_dataset_and_its_captions_complete_on_a_rerun(runtime, tmp_path):
    kept = dataset(tmp_path, seeds=range(2)).clips[0].file(".mp4").read_bytes()
    with refused_on_a_disk_with(3_000):
        dataset(tmp_path)
    with pytest.raises(KineMaskError, match="half written: 2 of 4"):
        open_dataset(tmp_path)
    clips = dataset(tmp_path).clips
    write_captions(clips[:1], "contacts", "", False, 1, runtime)
    with refused_on_a_disk_with(10):
        write_captions(clips, "contacts", "", False, 1, runtime)
    assert write_captions(clips, "contacts", "", False, 1, runtime) == 3
    assert clips[0].file(".mp4").read_bytes() == kept
    assert not list(tmp_path.rglob("*.part"))
