"""A job's progress and notes in a terminal."""

import atexit
import gc
import sys
from typing import Any

from tqdm import tqdm

from ..runtime import Preview, Runtime

FULL_COLLECTION_EVERY = 1000  # partial ones


class Terminal(Runtime):
    """One bar for each unfinished stage. Bars leave no trace and stay out of pipes, so an error is still one line."""

    def __init__(self) -> None:
        super().__init__()
        self._bars: dict[str, Any] = {}
        self._said: set[str] = set()
        # The libraries make a host of lasting objects, which Python would search again and again, and at exit.
        self._thresholds = gc.get_threshold()
        gc.set_threshold(*self._thresholds[:2], FULL_COLLECTION_EVERY)
        atexit.register(gc.freeze)

    def report(self, stage: str, done: int, total: int, preview: Preview | None = None) -> None:
        if stage not in self._bars:
            self._bars[stage] = tqdm(
                desc=stage, total=total, initial=done, leave=False, disable=not sys.stderr.isatty()
            )
        bar = self._bars[stage]
        bar.total = total
        bar.update(done - bar.n)
        if done >= total:
            self._bars.pop(stage).close()

    def note(self, text: str) -> None:
        if text not in self._said:  # an evaluation makes a hundred videos
            self._said.add(text)
            tqdm.write(f"Note: {text}", file=sys.stderr)

    def close(self) -> None:
        gc.set_threshold(*self._thresholds)
        for bar in self._bars.values():
            bar.close()
