"""Kills each long command at random moments until a rerun ends, and compares with a run that was left alone.

`python -m benchmarks.faults [SMALL_DISK]`. SMALL_DISK is an empty folder on a disk of about 100 MB, such as a tmpfs,
which this fills. Each command then also meets a full disk.
"""

import hashlib
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from kinemask import examples

RESULTS = ("*.mp4", "*.npz", "*.txt", "stage?.safetensors")
RNG = random.Random(0)


def jobs(folder: Path) -> dict[str, list[str]]:
    data = str(folder / "data")
    config = folder.parent / "often.toml"
    text = (examples.PICTURE.parents[1] / "configs/nano.toml").read_text()
    config.write_text(text.replace("[controlnet]", "[controlnet]\nsave_every = 2"))
    return {
        "dataset": ["dataset", "--config", "nano", "--count", "150", "--workers", "1", "-o", data],
        "caption": ["caption", data],
        "train": ["train", "--config", str(config), "--data", data, "--steps", "12", "-o", str(folder / "run")],
        "draft": ["draft", str(examples.PICTURE), "--arrow", "145,250,300,250", "-o", str(folder / "draft.mp4")],
    }


def results(folder: Path) -> dict[Path, str]:
    paths = (path for pattern in RESULTS for path in folder.rglob(pattern))
    return {path.relative_to(folder): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


def start(arguments: list[str]) -> psutil.Popen:
    command = [sys.executable, "-m", "kinemask", *arguments]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def kill_while_writing(process: psutil.Popen, folder: Path, writes: int) -> None:
    """The worst moment is inside a write, so it waits to see a random number of them begin."""
    seen: set[Path] = set()
    while process.poll() is None and len(seen) < writes:
        with suppress(OSError):
            paths = (Path(each.path) for each in process.open_files())
            seen |= {path for path in paths if path.suffix == ".part" and path.is_relative_to(folder)}
        time.sleep(0.0005)
    with suppress(psutil.Error):
        for each in (*process.children(recursive=True), process):
            each.kill()
    process.wait()


def check(folder: Path, truth: dict[Path, str], before: dict[Path, str]) -> dict[Path, str]:
    found = results(folder)
    assert before.items() <= found.items(), "finished work was lost"
    assert found.items() <= truth.items(), f"not whole: {dict(found.items() - truth.items())}"
    return found


def finish(arguments: list[str]) -> None:
    process = start(arguments)
    assert not process.wait(), process.stderr.read()


def main(small_disk: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        calm, killed = Path(scratch, "calm"), Path(scratch, "killed")
        for arguments in jobs(calm).values():
            finish(arguments)
        truth, found = results(calm), {}
        for name, arguments in jobs(killed).items():
            kills = 0
            for attempt in range({"draft": 2, "train": 8}.get(name, 5)):
                watched = killed / "run" if name == "train" and attempt > 1 else killed  # first, the cache
                with suppress(psutil.NoSuchProcess):
                    process = start(arguments)
                    kill_while_writing(process, watched, RNG.randint(1, {"draft": 1, "train": 3}.get(name, 20)))
                kills += process.wait() != 0
                found = check(killed, truth, found)
            finish(arguments)
            print(f"{name}: killed {kills} times, lost nothing, and completed", flush=True)
        assert results(killed) == truth
        print(f"All {len(truth)} results equal those of a run that was left alone.")
    if small_disk:
        fill(small_disk, truth)


def fill(disk: Path, truth: dict[Path, str]) -> None:
    folder, found = disk / "full", {}
    for name, arguments in jobs(folder).items():
        for spare in (0, 30_000) if name != "train" else (0, 300_000, 12_000_000):
            (disk / "ballast").write_bytes(bytes(max(0, shutil.disk_usage(disk).free - spare)))
            process = start(arguments)
            status, lines = process.wait(300), process.stderr.read().splitlines()
            (disk / "ballast").unlink()
            print(f"{name}, {spare} bytes spare: exit {status}, {len(lines)} line(s): {lines[-1:]}", flush=True)
            found = check(folder, truth, found)
        finish(arguments)
    assert results(folder) == truth
    print("After the full disk, too, all results are equal.")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
