"""Kokoro on ONNX Runtime. It is given Voxhall's phonemes ready made, so only the model's own time counts."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tools.shared.harness import BINARY, TARGET, Samples, voice_path

RATE = 24_000
DEFAULT_VOICE = "af_heart"
VOICES = Path(os.environ.setdefault("VOXHALL_KOKORO_VOICES", str(TARGET / "kokoro-voices")))


class Peer:
    def __init__(self, model: bytes | None = None, threads: int = 0) -> None:
        """`model` stands in for the published file. With no number of threads, it has all the cores."""
        path, options = voice_path("kokoro"), onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(model or path, options)
        self.vocabulary = json.loads((path.parents[1] / "tokenizer.json").read_text())["model"]["vocab"]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        phonemes = subprocess.check_output(
            BINARY.parent / "examples/misaki", input="\n".join(texts), text=True
        )
        return [[0, *(self.vocabulary[symbol] for symbol in line), 0] for line in phonemes.splitlines()]

    def run(self, ids: list[int], voice: str = DEFAULT_VOICE) -> Any:
        style = np.fromfile(VOICES / f"{voice}.bin", np.float32).reshape(-1, 1, 256)[len(ids) - 3]
        return self.session.run(None, {"input_ids": [ids], "style": style, "speed": np.ones(1, np.float32)})

    def speak(self, ids: list[int]) -> Samples:
        return np.asarray(self.run(ids)[0][0])
