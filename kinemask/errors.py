"""The error that a user can mend."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager


class KineMaskError(Exception):
    """Bad input or a missing piece, told in one line that names the cause."""


def first_line(error: BaseException) -> str:
    """A library's complaint, cut down to fit inside one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]


def require_train_extra() -> None:
    if missing := [
        name for name in ("joblib", "pydantic", "tensorboard", "torchvision") if not importlib.util.find_spec(name)
    ]:
        raise KineMaskError(
            f'This needs the train extra ({missing[0]} is missing). In the project, run: pip install ".[train]"'
        )


@contextmanager
def required(package: str) -> Iterator[None]:
    """Wraps the import of a package that only some nodes need, to say how to mend it."""
    try:
        yield
    except Exception as error:  # a broken install raises anything, not just ImportError
        raise KineMaskError(
            f"{package} is missing or broken ({first_line(error)}). With the Python that runs KineMask, "
            f"run: python -m pip install --upgrade {package}"
        ) from error
