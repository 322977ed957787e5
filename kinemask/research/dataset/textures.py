"""Floor textures that tile. No pattern of the test split occurs in training."""

import colorsys
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ...base.types import Array

SIDE = 512  # pixels, which cover one span of floor
Rng = np.random.Generator
_V, _U = np.mgrid[:SIDE, :SIDE] / SIDE


def _noise(rng: Rng, blur: tuple[float, float]) -> Array:
    """Smooth, seamless, and of unit deviation."""
    spectrum = ndimage.fourier_gaussian(np.fft.rfft2(rng.normal(size=(SIDE, SIDE))), blur, n=SIDE)
    noise = np.fft.irfft2(spectrum)
    return np.asarray((noise - noise.mean()) / noise.std())


def _cells(rng: Rng, across: int, down: int, stagger: float) -> Array:
    """Slabs of uneven tone, with dark joints."""
    v = _V * down
    u = _U * across + stagger * np.floor(v)
    tones = rng.normal(0, 0.6, (down, across))[v.astype(int), u.astype(int) % across]
    return np.where((u % 1 < 2.5 * across / SIDE) | (v % 1 < 2.5 * down / SIDE), -3, tones)


def _planks(rng: Rng) -> Array:
    return np.asarray(_cells(rng, 2, 2 * int(rng.integers(4, 8)), 0.5) + 0.6 * _noise(rng, (1, 25)))


def _tiles(rng: Rng) -> Array:
    count = int(rng.integers(4, 10))
    return np.asarray(_cells(rng, count, count, 0) + 0.3 * _noise(rng, (4, 4)))


def _checks(rng: Rng) -> Array:
    count = 2 * int(rng.integers(2, 6))
    return np.asarray(8 * ((_U * count // 1 + _V * count // 1) % 2) - 5 + 0.5 * _noise(rng, (6, 6)))


def _concrete(rng: Rng) -> Array:
    return np.asarray(0.7 * _noise(rng, (30, 30)) + 0.4 * _noise(rng, (5, 5)) + 0.4 * _noise(rng, (0.8, 0.8)))


def _gravel(rng: Rng) -> Array:
    return np.asarray(2 * np.abs(_noise(rng, (2.5, 2.5))) - 1.6 + 0.4 * _noise(rng, (20, 20)))


def _marble(rng: Rng) -> Array:
    veins = np.abs(np.sin(2 * np.pi * (_U + 2 * _V) + _noise(rng, (25, 25)) + 0.25 * _noise(rng, (4, 4))))
    return np.asarray(4 * veins**0.4 - 3)


def _weave(rng: Rng) -> Array:
    turns = 2 * np.pi * int(rng.integers(20, 40))
    return np.asarray(1.5 * np.sin(turns * _U) * np.sin(turns * _V) + 0.5 * _noise(rng, (12, 12)))


PATTERNS: dict[str, dict[str, Callable[[Rng], Array]]] = {
    "train": {"planks": _planks, "tiles": _tiles, "checks": _checks, "concrete": _concrete, "gravel": _gravel},
    "test": {"marble": _marble, "weave": _weave},
}


def texture(pattern: str, seed: int) -> NDArray[np.uint8]:
    """(height, width, 3) sRGB."""
    if pattern == "plain":
        return np.full((1, 1, 3), 128, np.uint8)
    rng = np.random.default_rng(seed)
    tint = colorsys.hsv_to_rgb(rng.normal(0.09, 0.04) % 1, rng.uniform(0.05, 0.5), rng.uniform(0.4, 0.75))
    relief = (PATTERNS["train"] | PATTERNS["test"])[pattern](rng)
    return np.asarray((1 + 0.12 * relief[..., None]) * tint * 255).clip(0, 255).astype(np.uint8)
