"""Reads text as people save it, and writes a file whole or not at all."""

import io
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from ..errors import KineMaskError, first_line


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
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def clear_scratch(folder: Path) -> None:
    """Removes what a killed run was writing. Only for a folder that no other process writes to."""
    for scratch in folder.glob(".kinemask-*.part"):
        scratch.unlink(missing_ok=True)


def _scratch(folder: Path) -> Path:
    return folder / f".kinemask-{uuid.uuid4().hex}.part"


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, SafetensorError) as error:  # torch and safetensors have their own for a full disk
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise KineMaskError(f"Cannot write {path}: {getattr(cause, 'strerror', None) or first_line(cause)}.") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def read_text(path: Path, most_bytes: int = 2**20) -> str:
    """Text as people's editors save it: UTF-8 or UTF-16, with any byte-order mark and line ending."""
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
        if len(content) > most_bytes:
            raise KineMaskError(f"{path} is larger than the limit of {most_bytes} bytes.")
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except OSError as error:
        raise KineMaskError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise KineMaskError(f"Cannot read {path}: save it as UTF-8.") from None


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise KineMaskError(f"Cannot read {path}: {error}.") from None
    if not isinstance(content, dict):
        raise KineMaskError(f"Cannot read {path}: it is not a JSON object.")
    return content
