"""The twin of voxhall-nn's `weights/random.rs`: weights as a function of a tensor's name and an index."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch

from tools.shared.weights import noise

# Small enough to stay in cache.
VALUES_AT_ONCE = 1 << 14
NORM = "parametrizations.weight.original"


def bounds(name: str, shape: Sequence[int]) -> tuple[float, float]:
    unit_gain = math.sqrt(3 / math.prod(shape[1:]))
    if name.endswith("bias"):
        return 0, 0.1
    if name.endswith(("alpha", "beta")):
        return 0, 0.5
    if name.endswith("original0"):
        return 0.75, 0.25
    if len(shape) == 1:
        return 1, 0.5
    if "embed" in name:
        return 0, 1
    if shape[0] == 1:
        return 0, 0.05 * unit_gain
    return 0, (0.4 if "conv2" in name else 1) * unit_gain


def fill(model: torch.nn.Module, prefix: str = "") -> None:
    """Replaces every tensor that the model would save."""
    for name, tensor in model.state_dict(prefix=prefix).items():
        # PyTorch has two spellings of a weight norm.
        name = name.replace("weight_g", f"{NORM}0").replace("weight_v", f"{NORM}1")
        source = noise.new(0)
        for byte in name.encode():
            source = noise.fork(source, byte)
        middle, spread = map(np.float32, bounds(name, tensor.shape))
        flat = tensor.view(-1)
        for start in range(0, len(flat), VALUES_AT_ONCE):
            end = min(start + VALUES_AT_ONCE, len(flat))
            values = middle + spread * (2 * noise.uniform(source, np.arange(start, end)) - 1)
            flat[start:end] = torch.from_numpy(values)
