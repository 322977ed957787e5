"""The `kinemask` command. Each command checks its input first, and imports the heavy libraries only then."""

import atexit
import os
import sys
from contextlib import suppress

import click

from ..errors import KineMaskError, first_line
from . import generation, research, videos  # noqa: F401 - importing them adds their commands
from .base import commands


def main() -> None:
    status = 1
    # This handler is registered first, so it runs after those of the libraries.
    atexit.register(lambda: _leave(status))
    status = _run()


def _leave(status: int) -> None:
    """Skips the interpreter's teardown, which takes a second once torch is imported."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # its reader has gone
            stream.flush()
    os._exit(status)


def _fail(message: str) -> int:
    click.echo(f"Error: {' '.join(message.splitlines())}", err=True)
    return 1


def _run() -> int:
    # We show our own progress bars and errors, so these libraries are silenced.
    for library in ("TRANSFORMERS", "DIFFUSERS", "HF_HUB"):
        os.environ.setdefault(f"{library}_VERBOSITY", "error")
    os.environ.setdefault("TQDM_DISABLE", "1")
    try:
        commands(prog_name="kinemask", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except (click.ClickException, KineMaskError) as error:
        return _fail(error.format_message() if isinstance(error, click.ClickException) else str(error))
    except click.Abort:
        return 130
    except (RuntimeError, MemoryError) as error:
        from ..runtime.memory import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        return _fail(f"Memory ran out ({first_line(error)}). Close other programs, and run again.")
    return 0
