"""The example picture, which tools/render_example.py renders, and a push on it."""

from pathlib import Path

from ..arrows import Arrow

PICTURE = Path(__file__).with_name("kinemask_table.png")
ARROW = Arrow(tail=(0.2, 0.52), head=(0.42, 0.52))
