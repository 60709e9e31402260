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


def mix(value: Noise) -> Noise:
    value = value + GOLDEN_RATIO
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))
