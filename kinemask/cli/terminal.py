"""A job's progress and notes in a terminal."""

import sys
from typing import Any

from tqdm import tqdm

from ..runtime import Preview, Runtime


class Terminal(Runtime):
    """One bar for each unfinished stage. Bars leave no trace and stay out of pipes, so an error is still one line."""

    def __init__(self) -> None:
        super().__init__()
        self._bars: dict[str, Any] = {}
        self._said: set[str] = set()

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
        for bar in self._bars.values():
            bar.close()
