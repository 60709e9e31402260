"""The twin of `Noise` in the Rust code, on arrays."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

Noise = NDArray[np.uint64]

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def new(seed: int) -> Noise:
    return mix(np.array([seed], np.uint64))


def fork(noise: Noise, index: ArrayLike) -> Noise:
    return mix(noise + np.atleast_1d(np.asarray(index, np.uint64)) * GOLDEN_RATIO)


def uniform(noise: Noise, positions: ArrayLike) -> NDArray[np.float32]:
    return (fork(noise, positions) >> np.uint64(40)).astype(np.float32) / np.float32(2**24)


def normal_pairs(noise: Noise, positions: ArrayLike) -> NDArray[np.float32]:
    """Two values for each position, in a row."""
    bits = fork(noise, positions)
    radius = np.sqrt(-2 * np.log(((bits >> np.uint64(40)) + 1) / 2**24))
    angle = (bits & np.uint64(0xFFFFFF)) / 2**24 * 2 * np.pi
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).astype(np.float32)


def clip(length: int) -> NDArray[np.float32]:
    """A gliding tone in bursts, over noise."""
    at = np.arange(length)
    tone = 0.5 * np.sin(at * 0.05 + 300 * np.sin(at * 0.0002)) * np.sin(at * 0.0007)
    return np.asarray(tone + 0.1 * (uniform(new(1), at) - 0.5), np.float32)


def mix(value: Noise) -> Noise:
    value = value + GOLDEN_RATIO
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))
