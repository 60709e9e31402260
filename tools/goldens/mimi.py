"""Records transformers' codes with Mimi, whose real weights prove the encoder of Qwen3-TTS's codec.

Given a folder of FLAC recordings and one for the results, it records each of those. Otherwise it rewrites the
short phrase that the tests use.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
import torchaudio
from safetensors.torch import save_file
from transformers import MimiModel

from tools.shared.harness import ROOT

MODEL = "kyutai/mimi"
RATE = 24_000
# Qwen3-TTS uses this many of Mimi's 32.
CODEBOOKS = 16
TESTDATA = ROOT / "crates/voxhall-models/testdata"


def record(model: Any, samples: Any, path: Path) -> None:
    """Beside each code goes the next nearest, and how much further it is, so that a tie can be told."""
    runners_up, margins = [], []

    def measure(layer: Any) -> None:
        def encode(residual: Any) -> Any:
            distances = torch.cdist(residual[0].T.double(), layer.codebook.embed.double()).square()
            codes = type(layer).encode(layer, residual)
            own = distances.gather(1, codes.T)[:, 0]
            other = distances.scatter(1, codes.T, torch.inf).min(1)
            runners_up.append(other.indices)
            margins.append((other.values - own) / own)
            return codes

        layer.encode = encode

    quantizer = model.quantizer
    for group in (quantizer.semantic_residual_vector_quantizer, quantizer.acoustic_residual_vector_quantizer):
        for layer in group.layers:
            measure(layer)
    codes = model.encode(samples.float()[None, None], num_quantizers=CODEBOOKS).audio_codes[0]
    tensors = {"samples": samples, "codes": codes.T.contiguous(), "runners_up": torch.stack(runners_up, 1)}
    save_file(tensors | {"margins": torch.stack(margins, 1).float()}, path)


def main(arguments: list[str]) -> None:
    torch.set_grad_enabled(False)
    model = MimiModel.from_pretrained(MODEL)
    if not arguments:
        phrase = np.fromfile(TESTDATA / "kokoro/0.audio", "<i2") / 8192
        record(model, torch.from_numpy(phrase).half(), TESTDATA / "qwen3/mimi.safetensors")
        return
    recordings, folder = map(Path, arguments)
    folder.mkdir(parents=True, exist_ok=True)
    for recording in sorted(recordings.glob("*.flac")):
        samples, rate = soundfile.read(recording, dtype="float32")
        resampled = torchaudio.functional.resample(torch.from_numpy(samples), rate, RATE)
        record(model, resampled.contiguous(), folder / f"{recording.stem}.safetensors")


if __name__ == "__main__":
    main(sys.argv[1:])
