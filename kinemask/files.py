"""Writes a file whole or not at all."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import KineMaskError


def check_output(path: Path, suffix: str, inputs: Iterable[Path] = ()) -> None:
    """Refuses, before the work, an output that could not be written after it."""
    with _writing(path):
        if path.is_dir():
            raise KineMaskError(f"The output {path} is a folder. Name a {suffix} file.")
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise KineMaskError(f"The output {path} is also an input. Choose another name.")
        if path.suffix.lower() != suffix:
            raise KineMaskError(f"The output {path} must end in {suffix}.")
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        probe = _scratch(nearest)
        probe.touch()
        probe.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch file that takes the place of `path` once it is complete."""
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = _scratch(path.parent)
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def _scratch(folder: Path) -> Path:
    return folder / f".kinemask-{uuid.uuid4().hex}.part"


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise KineMaskError(f"Cannot write {path}: {error.strerror or error}.") from None
