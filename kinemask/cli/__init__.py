"""The `kinemask` command. Each command checks its input first, and imports the heavy libraries only then."""

import os
import sys

import click

from ..errors import KineMaskError, first_line
from . import generation, research, videos  # noqa: F401 - importing them adds their commands
from .base import commands


def main() -> None:
    # We show our own progress bars and errors, so these libraries are silenced.
    for library in ("TRANSFORMERS", "DIFFUSERS", "HF_HUB"):
        os.environ.setdefault(f"{library}_VERBOSITY", "error")
    os.environ.setdefault("TQDM_DISABLE", "1")
    try:
        commands(prog_name="kinemask", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except (click.ClickException, KineMaskError) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        sys.exit(f"Error: {' '.join(message.splitlines())}")
    except click.Abort:
        sys.exit(130)
    except (RuntimeError, MemoryError) as error:
        from ..runtime.memory import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        sys.exit(f"Error: Memory ran out ({first_line(error)}). Close other programs, and run again.")
