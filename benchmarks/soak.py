"""Queues 200 mixed jobs in a real ComfyUI, with bad input and cancels: `python -m benchmarks.soak [JOBS]`."""

import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from kinemask import examples
from kinemask.arrows import Arrow, dump_arrows
from tests.nodes.host.test_host import frames, with_frames
from tests.support import host, tiny
from tests.support.host import event, workflow

from .timing import picture, show

KINDS = ("draft", "tiny", "nano", "guided", "picture", "bad arrow", "bad frames", "cancel draft", "cancel", "sweep")
SMALL = {"width": 360, "height": 240, "frames": 17}


def graph_for(kind: str, rng: random.Random) -> dict[str, Any]:
    def arrow(tail: tuple[float, float]) -> dict[str, str]:
        return {
            "arrows": dump_arrows([Arrow(tail, (tail[0] + rng.uniform(0.1, 0.24), tail[1] + rng.uniform(-0.1, 0.1)))])
        }

    table, sampler = arrow(examples.ARROW.tail), {"steps": 3, "seed": rng.randrange(2**32)}
    models = {"LoadBackbone": {"model": "tiny"}, "LoadControlNet": {"model": "tiny.safetensors"}}
    nano = {"LoadImage": {"image": examples.NANO_PICTURE.name}, "Arrows": arrow(examples.NANO_ARROW.tail)}
    return {
        "draft": workflow("draft_tuning", Arrows=table, Draft=SMALL),
        "sweep": workflow("sweep", Arrows=table, Draft=SMALL),
        "picture": workflow("draft", LoadImage={"image": f"{rng.randrange(8)}.jpg"}, Arrows=table, Draft=SMALL),
        "tiny": workflow("kinemask", Arrows=table, Sampler=sampler, **models),
        "nano": workflow("nano", Sampler=sampler, **nano),
        "guided": workflow("guided", LoadBackbone={"model": "nano"}, Sampler=sampler | {"steps": 10}, **nano),
        "bad arrow": workflow("draft", Arrows={"arrows": f'{{"version": {rng.random()}}}'}),
        "bad frames": workflow("kinemask", Sampler=sampler | {"frames": 48}, **models),
        "cancel": workflow("kinemask", Arrows=table, Sampler=sampler | {"steps": 1000}, **models),
        "cancel draft": workflow("draft", Arrows=table),
    }[kind]


def last_results(client: host.Client) -> list[np.ndarray]:
    graphs = {"Draft": "draft", "Sampler": "tiny"}
    return [
        frames(client, client.run(with_frames(graph_for(kind, random.Random(-1)), node)))
        for node, kind in graphs.items()
    ]


def soak(client: host.Client, count: int) -> None:
    rng, process, memory, outcomes = random.Random(0), psutil.Process(client.pid), [], Counter()
    for _ in range(count // len(KINDS)):
        for kind in rng.sample(KINDS, len(KINDS)):
            job = client.queue(graph_for(kind, rng))
            if "cancel" in kind:
                time.sleep(rng.uniform(0.1, 0.8))
                client.request("/interrupt", {})
            result = client.wait(job)
            error = event(result, "execution_error")
            assert bool(error) == ("bad" in kind), (kind, error)
            assert not error or error["exception_type"].endswith("KineMaskError"), error
            outcomes["refused" if error else "cancelled" if event(result, "execution_interrupted") else "done"] += 1
            memory.append(process.memory_info().rss / 1e6)
    print(dict(outcomes))
    for first in (0, 10, *range(count // 4, count, count // 4), count - 10):
        show(
            f"Memory over jobs {first + 1} to {first + 10}, median", float(np.median(memory[first : first + 10])), "MB"
        )


def main(count: int = 200) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        base = Path(scratch)
        backbone = tiny.save_backbone(base / "models/diffusers/tiny")
        for folder in ("models/controlnet", "input"):
            (base / folder).mkdir()
        tiny.save_tiny_controlnet(base / "models/controlnet/tiny.safetensors", backbone)
        for variant in range(8):
            picture((1440, 960), variant).save(base / f"input/{variant}.jpg")
        with host.real_host(base) as client:
            soak(client, count)
            tired = last_results(client)
        with host.real_host(base) as client:
            print("The last results equal a fresh host's:", all(map(np.array_equal, tired, last_results(client))))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
