"""Records what ONNX Runtime gives for Kokoro. Given a folder, it writes there, and keeps every waveform."""

from __future__ import annotations

import json
import sys
from itertools import cycle
from pathlib import Path

import numpy as np
import onnx

from tools.shared.harness import ROOT, Samples, sentences, voice_path
from tools.shared.kokoro_peer import DEFAULT_VOICE, Peer

DURATIONS = "/encoder/Clip_output_0"
EXCITATION = "/decoder/decoder/generator/Concat_3_output_0"
VOICES = [DEFAULT_VOICE, "am_michael", "bf_emma", "af_bella", "bm_george"]


def record(values: Samples, path: Path) -> None:
    """As 16-bit values from -4 to 4."""
    path.write_bytes(np.round(values * 8192).astype("<i2").tobytes())


def main(folder: Path, keeps_all: bool) -> None:
    model = onnx.load(voice_path("kokoro"))
    for name in (DURATIONS, EXCITATION):
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
    peer, lines = Peer(model.SerializeToString()), []
    folder.mkdir(parents=True, exist_ok=True)
    for index, (ids, voice) in enumerate(
        zip(peer.encode(["Fresh bread!", *sentences()[:20]]), cycle(VOICES))
    ):
        audio, durations, excitation = peer.run(ids, voice)
        lines.append(json.dumps({"voice": voice, "ids": ids, "durations": durations[0].astype(int).tolist()}))
        if index == 0:
            record(excitation[0].T, folder / "0.excitation")
        if index == 0 or keeps_all:
            record(audio, folder / f"{index}.audio")
    (folder / "onnxruntime.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    given = sys.argv[1:]
    main(Path(given[0]) if given else ROOT / "crates/voxhall-models/testdata/kokoro", bool(given))
