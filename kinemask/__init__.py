"""A picture and an arrow in, a video of what follows out.

Nothing is imported here, so that ComfyUI and `kinemask --help` start at once.
"""

__version__ = "0.4.0"
