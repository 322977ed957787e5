"""A job's progress and notes in a terminal."""

import sys
from typing import Any

from tqdm import tqdm

from .runtime import Preview, Runtime


class Terminal(Runtime):
    """One bar a stage. Bars leave no trace and stay out of pipes, so an error is still one line."""

    _bar: Any = None
    _stage = ""

    def report(self, stage: str, done: int, total: int, preview: Preview | None = None) -> None:
        if stage != self._stage:
            self.close()
            self._stage, self._bar = stage, tqdm(desc=stage, total=total, leave=False, disable=not sys.stderr.isatty())
        self._bar.total = total
        self._bar.update(done - self._bar.n)

    def note(self, text: str) -> None:
        tqdm.write(f"Note: {text}", file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
