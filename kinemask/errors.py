"""The one error that users see, and the checks for missing packages."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata

OLDEST_TORCH = 2, 7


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


def how_to_install(package: str) -> str:
    """Without --no-binary torch, pip may replace a torch for the GPU with one for the CPU."""
    return f"With the Python that runs KineMask, run: python -m pip install --upgrade {package} --no-binary torch"


@contextmanager
def required(package: str) -> Iterator[None]:
    """Wraps the import of a package that only some nodes need, to say how to mend it."""
    try:
        yield
    except Exception as error:  # a broken install raises anything, not just ImportError
        torch = metadata.version("torch")
        advice = how_to_install(package)
        if tuple(map(int, torch.split(".")[:2])) < OLDEST_TORCH:
            advice = f"It may need a later torch than {torch}: update that first, as pytorch.org says for your GPU."
        raise KineMaskError(f"{package} is missing or broken ({first_line(error)}). {advice}") from error
