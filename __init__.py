"""KineMask for ComfyUI."""

import sys

# ComfyUI also runs on older Pythons, which could not even parse the nodes. It prints this error as it starts.
if sys.version_info < (3, 12):  # noqa: UP036
    raise ImportError(f"KineMask needs Python 3.12 or later, and this is {sys.version.split()[0]}. Update ComfyUI's.")

from .nodes import NODE_CLASS_MAPPINGS, NODE_DISPLAY_NAME_MAPPINGS, install

WEB_DIRECTORY = "nodes/web"

__all__ = ["NODE_CLASS_MAPPINGS", "NODE_DISPLAY_NAME_MAPPINGS", "WEB_DIRECTORY"]

install()
