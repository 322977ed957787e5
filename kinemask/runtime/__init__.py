"""Where models run: devices, offloading, kernels, and reading weights."""

from .devices import Runtime, Weights

__all__ = ["Runtime", "Weights"]
