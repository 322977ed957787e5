"""From a picture to a Scene: its objects, the surface that they stand on, and the camera."""

from .reader import read_scene
from .records import Scene, SceneObject

__all__ = ["Scene", "SceneObject", "read_scene"]
