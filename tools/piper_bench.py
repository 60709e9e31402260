"""Measures Voxhall beside piper-tts, on the same voice and texts, in one run."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import piper_peer
from common import BINARY, DEFAULT_VOICE, ROOT, Server, serving, voice_path, voxhall

ROUND_SECONDS = 4


def bench(server: Server, streams: int, seconds: int, *flags: str) -> dict[str, float]:
    command = [str(BINARY), "bench", "--json", "--url", server.url, *flags]
    command += ["--streams", str(streams), "--seconds", str(seconds)]
    figures: dict[str, float] = json.loads(subprocess.check_output(command))
    if figures["failures"]:
        print(f"Some requests failed: {figures}", file=sys.stderr)
    return figures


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
            ours = bench(server, streams, ROUND_SECONDS, "--only", "throughput")["x_realtime"]
            parallel = piper_peer.throughput(model, cores, ROUND_SECONDS)
            rows.append((ours, serial, parallel, ours / max(serial, parallel)))
            print("| {} | {:.1f} | {:.1f} | {:.1f} | {:.2f} |".format(number, *rows[-1]), flush=True)
    print("| Median | {:.1f} | {:.1f} | {:.1f} | {:.2f} |\n".format(*map(median, zip(*rows, strict=True))))


def compare_listeners(model: Path, streams: int, seconds: int) -> None:
    peer = [sys.executable, str(ROOT / "tools/piper_peer.py"), str(model)]
    print(f"{streams} listeners for {seconds} s\n")
    print("| Server | Throughput | First audio, p50 | p95 | Requests with a gap | Peak memory |")
    print("|---|---|---|---|---|---|")
    for name, command, audio_format in [
        ("Voxhall, PCM", voxhall(str(model)), "pcm"),
        ("Voxhall, MP3", voxhall(str(model)), "mp3"),
        ("piper-tts, a thread for each caller, PCM", peer, "pcm"),
    ]:
        with serving(command) as server:
            run = bench(server, streams, seconds, "--format", audio_format)
            print(
                f"| {name} | {run['x_realtime']:.1f} | {run['first_audio_ms_p50']:.0f} ms "
                f"| {run['first_audio_ms_p95']:.0f} ms "
                f"| {run['gap_rate'] * run['requests']:.0f} of {run['requests']} "
                f"| {server.peak_memory_mb():.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voice", default=DEFAULT_VOICE)
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=int, default=30, help="for each run with listeners")
    arguments = parser.parse_args()
    path = voice_path(arguments.voice)
    compare_throughput(path, arguments.streams, arguments.rounds)
    compare_listeners(path, arguments.streams, arguments.seconds)
