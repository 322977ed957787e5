"""Runs Blender or fvmd in another Python, since their dependencies conflict with ours."""

import subprocess
from pathlib import Path

from ..errors import KineMaskError


def run_python(python: Path, set_up: str, *arguments: Path | str) -> None:
    """`set_up` is the command that makes such an environment."""
    try:
        # Isolated, so that neither our packages nor a script's neighbours are on its path.
        subprocess.run([python.absolute(), "-I", *arguments], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        reason = (getattr(error, "stderr", "").strip() or str(error)).splitlines()[-1]
        raise KineMaskError(f"{python} failed ({reason}). Set it up with: {set_up}") from None
