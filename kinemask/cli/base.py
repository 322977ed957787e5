"""What the commands share, and the one that describes the machine."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from .. import __version__

if TYPE_CHECKING:
    from ..runtime import Runtime

PATH = click.Path(path_type=Path)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__)
def commands() -> None:
    """Push an object in a picture, and get a video of what follows."""


@commands.command()
@click.option("--models", type=PATH, multiple=True, metavar="DIR", help="ComfyUI's models folder, to list that too.")
def doctor(models: tuple[Path, ...]) -> None:
    """Print the device, memory, versions and models, for a bug report. It shows no key."""
    from .doctor import report

    for name, value in report(models):
        click.echo(f"{name:36} {value}")


def terminal() -> "Runtime":
    from .terminal import Terminal

    runtime = Terminal()
    click.get_current_context().call_on_close(runtime.close)
    return runtime
