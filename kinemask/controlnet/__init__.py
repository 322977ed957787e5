"""The ControlNet: its network, how it enters a backbone, and its files."""

from .checkpoint import Checkpoint, open_controlnet, save_controlnet
from .injection import Control, predict
from .network import ControlNet, Layout

__all__ = ["Checkpoint", "Control", "ControlNet", "Layout", "open_controlnet", "predict", "save_controlnet"]
