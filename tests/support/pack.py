"""The pack, imported as ComfyUI imports it, under a name of its own."""

import importlib
import importlib.util
import sys

from . import ROOT

_spec = importlib.util.spec_from_file_location("pack", ROOT / "__init__.py")
pack = sys.modules["pack"] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(pack)


def module(name):
    return importlib.import_module(f"pack.{name}")
