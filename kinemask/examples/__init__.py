"""The example pictures, which the scripts in tools/ draw, and a push on each."""

from pathlib import Path

from ..arrows import Arrow

PICTURE = Path(__file__).with_name("kinemask_table.png")
ARROW = Arrow(tail=(0.2, 0.52), head=(0.42, 0.52))
NANO_PICTURE = Path(__file__).with_name("kinemask_nano.png")
NANO_ARROW = Arrow(tail=(0.18, 0.62), head=(0.41, 0.56))
