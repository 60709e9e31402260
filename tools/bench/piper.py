"""Measures Voxhall beside piper-tts, on the same voice and texts, in one run."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from statistics import median

from tools.bench import piper_peer
from tools.shared.harness import DEFAULT_VOICE, bench_server, serving, voice_path, voxhall

ROUND_SECONDS = 4


def compare_throughput(model: Path, streams: int, rounds: int) -> None:
    """The two take turns, so that a noisy machine slows both alike."""
    cores = os.cpu_count() or 1
    print("Throughput, in multiples of real time\n")
    print(f"| Round | Voxhall | piper-tts, 1 worker | piper-tts, {cores} workers | Ratio to the better |")
    print("|---|---|---|---|---|")
    rows = []
    with serving(voxhall(str(model))) as server:
        for number in range(1, rounds + 1):
            serial = piper_peer.throughput(model, 1, ROUND_SECONDS)
            ours = bench_server(server, streams, ROUND_SECONDS, "--only", "throughput")["x_realtime"]
            parallel = piper_peer.throughput(model, cores, ROUND_SECONDS)
            rows.append((ours, serial, parallel, ours / max(serial, parallel)))
            print("| {} | {:.1f} | {:.1f} | {:.1f} | {:.2f} |".format(number, *rows[-1]), flush=True)
    print("| Median | {:.1f} | {:.1f} | {:.1f} | {:.2f} |\n".format(*map(median, zip(*rows, strict=True))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voice", default=DEFAULT_VOICE)
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    path = voice_path(arguments.voice)
    compare_throughput(path, arguments.streams, arguments.rounds)
