"""A job's progress and notes in a terminal."""

import gc
import sys
from typing import Any

from tqdm import tqdm

from ..base.progress import Preview
from ..runtime import Runtime

FULL_COLLECTION_EVERY = 1000  # partial collections


class Terminal(Runtime):
    """One bar for each unfinished task. Bars are erased, and not shown in a pipe, so an error is one line."""

    def __init__(self) -> None:
        super().__init__()
        self._bars: dict[str, Any] = {}
        self._said: set[str] = set()
        # Importing torch makes many long-lived objects, so full garbage collections are slow and free nothing.
        self._thresholds = gc.get_threshold()
        gc.set_threshold(*self._thresholds[:2], FULL_COLLECTION_EVERY)

    def report(self, task: str, done: int, total: int, preview: Preview | None = None) -> None:
        if task not in self._bars:
            self._bars[task] = tqdm(desc=task, total=total, initial=done, leave=False, disable=not sys.stderr.isatty())
        bar = self._bars[task]
        bar.total = total
        bar.update(done - bar.n)
        if done >= total:
            self._bars.pop(task).close()

    def note(self, text: str) -> None:
        if text not in self._said:  # each note is shown once, though an evaluation repeats it for every clip
            self._said.add(text)
            tqdm.write(f"Note: {text}", file=sys.stderr)

    def close(self) -> None:
        gc.set_threshold(*self._thresholds)
        for bar in self._bars.values():
            bar.close()
