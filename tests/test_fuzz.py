"""Damaged files are read, or refused in one line. FUZZ_SECONDS=600 makes each test go on for that long."""

import itertools
import json
import os
import random
import time

import pytest
import torch
from safetensors.torch import save_file

from kinemask.arrows import Arrow, dump_arrows, parse_arrows, read_arrows
from kinemask.controlnet import open_controlnet
from kinemask.errors import KineMaskError
from kinemask.runtime import Runtime
from kinemask.runtime.state_dicts import read_tensors

from .controlnet.test_controlnet import GOLDEN, golden
from .support import ROOT

STORED = ROOT / "tests/stored/controlnet_v1.safetensors"
ODD = [None, True, 0, -1, 1, 3, 2**16, 10**9, 10**30, 0.5, 1e308, float("nan"), "", "a\nb", "\ud800", [], {}, [1], [[]]]
TOKENS = [b'"', b"[", b"]", b"{", b"}", b",", b"\0", b"\xff\xfe", b"1e999", b"-", b"NaN", b"9" * 5000, b"\\u", b"\r\n"]


def cases(quick):
    """Seeded generators: a few, or as many as FUZZ_SECONDS allows."""
    deadline = time.monotonic() + float(os.environ.get("FUZZ_SECONDS", 0))
    for seed in itertools.count():
        if seed >= quick and time.monotonic() > deadline:
            print(f"{seed} cases")
            return
        yield random.Random(seed)


def with_bytes_changed(content, rng, span=None):
    content = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(min(span or len(content), len(content)) + 1)
        added = rng.choice([rng.randbytes(1), rng.randbytes(4), rng.choice(TOKENS), b""])
        content[at : at + rng.choice([len(added), 0, 1, 8])] = added
    return bytes(content)


def with_a_value_changed(document, rng):
    def places(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    document = json.loads(json.dumps(document))
    node, key = rng.choice(list(places(document)))
    if rng.random() < 0.15:
        del node[key]
    else:
        node[key] = rng.choice(ODD)
    return document


def outcome(read):
    try:
        return read()
    except KineMaskError as error:
        message = str(error)
    assert "\n" not in message
    assert len(message) < 1000


def test_the_arrow_reader(tmp_path):
    text = dump_arrows([Arrow((0.1, 0.2), (0.3, 0.4), 0.5, ((0.5, 0.5),), ((0, 1),), 2), Arrow((0, 0), (1, 1))])
    accepted = 0
    for rng in cases(1500):
        changed = json.dumps(with_a_value_changed(json.loads(text), rng)).encode()
        (tmp_path / "a.json").write_bytes(rng.choice([changed, with_bytes_changed(text.encode(), rng)]))
        if arrows := outcome(lambda: read_arrows(tmp_path / "a.json")):
            assert parse_arrows(dump_arrows(arrows)) == arrows
            accepted += 1
    assert accepted > 20


def damaged_checkpoint(rng, folder):
    """The file, and the signal to state for it."""
    path, (tensors, metadata), kind = folder / "a.safetensors", read_tensors(STORED), rng.random()
    if kind < 0.55:
        save_file(tensors, path, {"kinemask": json.dumps(with_a_value_changed(json.loads(metadata["kinemask"]), rng))})
        return path, None
    if kind < 0.7:
        content = STORED.read_bytes()
        path.write_bytes(with_bytes_changed(content, rng, 8 + int.from_bytes(content[:8], "little")))
        return path, None
    name = rng.choice(list(GOLDEN))
    tensors = golden(name)[1]
    if kind < 0.85:
        shape = [rng.choice([0, 1, 2, 16]) for _ in range(rng.randint(0, 4))]
        tensors[rng.choice(list(tensors))] = torch.zeros(
            shape, dtype=rng.choice([torch.float32, torch.int8, torch.bool])
        )
        save_file(tensors, path)
    else:
        torch.save(tensors, path := folder / "a.pt")
        path.write_bytes(with_bytes_changed(path.read_bytes(), rng, 6000))
    return path, GOLDEN[name]


@pytest.mark.filterwarnings("ignore")
def test_the_checkpoint_reader(tmp_path):
    """What opens must also load, so that no fault waits until after the backbone has."""
    accepted = 0
    for rng in cases(80):
        for old in tmp_path.iterdir():
            old.unlink()  # not overwritten, since the last one may still be mapped
        if checkpoint := outcome(lambda rng=rng: open_controlnet(*damaged_checkpoint(rng, tmp_path))):
            network = checkpoint.weights(torch.float32).module(Runtime("cpu"))
            assert sum(buffer.numel() for buffer in network.buffers()) <= 2**27
            assert 0 <= checkpoint.control_weight <= 10
            accepted += 1
    assert accepted > 5
