"""Fetches models from the Hugging Face Hub, with progress and cancelling."""

import io
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import constants, snapshot_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from tqdm.asyncio import tqdm_asyncio as tqdm

from ..errors import KineMaskError, first_line
from . import defaults
from .progress import Progress

LONGEST_WAIT = 86_400  # seconds. The Hub's client overflows as it connects if its timeout is set to weeks.


def snapshot(name: str, patterns: list[str], check: Callable[[Path], object], progress: Progress) -> Path:
    """The folder that holds these files of a Hub model. `check` raises if any is missing or damaged.

    A whole copy in the cache is used without asking the network.
    """
    with suppress(OSError, ValueError, KineMaskError):
        folder = Path(
            snapshot_download(
                name, revision=defaults.REVISIONS.get(name), allow_patterns=patterns, local_files_only=True
            )
        )
        check(folder)
        return folder
    folder = _download(name, patterns, progress)
    check(folder)
    return folder


def _download(name: str, patterns: list[str], progress: Progress) -> Path:
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT)
    task = f"Downloading {name} (MB)"
    bars: list[Any] = []
    abandoned = threading.Event()

    class Bar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            options.update(file=io.StringIO(), disable=False, mininterval=3600)
            super().__init__(*args, **options)
            bars.append(self)

        def update(self, n: float | None = 1) -> None:
            if abandoned.is_set():
                raise InterruptedError
            super().update(n or 0)

    def fetch() -> Path:
        try:
            return Path(
                snapshot_download(name, revision=defaults.REVISIONS.get(name), allow_patterns=patterns, tqdm_class=Bar)
            )
        except GatedRepoError:
            raise KineMaskError(f"{name} is gated. Accept its terms on huggingface.co, then set HF_TOKEN.") from None
        except RepositoryNotFoundError:
            raise KineMaskError(f"{name} is neither a folder nor a model on the Hugging Face Hub.") from None
        except Exception as error:
            raise KineMaskError(
                f"Cannot download {name} ({first_line(error)}). Run again to resume, or choose a local copy."
            ) from None

    def report() -> None:
        progress.check()
        done, total = max(((bar.n, bar.total) for bar in bars if bar.unit == "B" and bar.total), default=(0, 0))
        if total >= 10**6:
            progress.report(task, int(done / 10**6), int(total / 10**6))

    try:
        folder = progress.wait_for(fetch, meanwhile=report)
    finally:
        abandoned.set()
    progress.report(task, 1, 1)
    return folder
