"""Measures the default voice with ever more listeners, beside piper-tts, and draws the README's chart."""

from __future__ import annotations

import argparse
import json
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from tools.bench import listener_chart
from tools.shared.harness import DEFAULT_VOICE, ROOT, Server, bench_server, serving, voice_path, voxhall

COUNTS = [1, 4, 16, 32, 64, 128, 256]
# With more, the peer needs more memory than most machines have.
MOST_FOR_PEER = 64
# The share of the throughput that listeners take up in the runs near capacity.
NEAR_CAPACITY = 0.85
START_SECONDS = 6


def listen(server: Server, count: int, seconds: int, *flags: str) -> dict[str, float]:
    return bench_server(server, count, seconds, "--only", "listeners", *flags)


def gaps(run: dict[str, float]) -> str:
    return f"{run['gap_rate'] * run['requests']:.0f} of {run['requests']}"


def report(name: str, count: int, run: dict[str, float], server: Server) -> None:
    waits = " | ".join(f"{run[f'first_audio_ms_{share}']:.0f} ms" for share in ("p50", "p95"))
    print(
        f"| {name} | {count} | {waits} | {gaps(run)} | {server.peak_memory_mb():.0f} MB |",
        flush=True,
    )


def queue_lengths(server: Server, seconds: int) -> list[int]:
    """Several times a second, once all the listeners have started."""
    lengths, end = [], time.monotonic() + seconds
    time.sleep(START_SECONDS)
    while time.monotonic() < end:
        with urllib.request.urlopen(f"{server.url}/v1/stats") as reply:
            lengths.append(json.load(reply)["queued"])
        time.sleep(0.25)
    return lengths


def near_capacity(server: Server, seconds: int, runs: int) -> None:
    """Each run has its own count, since the machine's speed drifts."""
    print("\n| Throughput | Listeners | First audio, p95 | Of one listener | Ratio | Requests with a gap |")
    print("|---|---|---|---|---|---|")
    for _ in range(runs):
        throughput = bench_server(server, 16, 4, "--only", "throughput")["x_realtime"]
        count = round(NEAR_CAPACITY * throughput)
        alone, crowd = listen(server, 1, seconds), listen(server, count, seconds)
        wait, least = crowd["first_audio_ms_p95"], alone["first_audio_ms_p95"]
        waits = f"{wait:.0f} ms | {least:.0f} ms | {wait / least:.1f}"
        print(f"| {throughput:.0f} | {count} | {waits} | {gaps(crowd)} |", flush=True)


def main(seconds: int, runs: int) -> None:
    ours: listener_chart.Runs = {}
    theirs: listener_chart.Runs = {}
    print("| Server | Listeners | First audio, p50 | p95 | Requests with a gap | Peak memory so far |")
    print("|---|---|---|---|---|---|")
    with serving(voxhall(DEFAULT_VOICE)) as server, ThreadPoolExecutor(1) as watcher:
        for count in COUNTS:
            queued = watcher.submit(queue_lengths, server, seconds) if count == COUNTS[-1] else None
            ours[count] = listen(server, count, seconds)
            report("Voxhall", count, ours[count], server)
        report("Voxhall, MP3", 16, listen(server, 16, seconds, "--format", "mp3"), server)
    with serving([sys.executable, "-m", "tools.bench.piper_peer", str(voice_path(DEFAULT_VOICE))]) as server:
        for count in (count for count in COUNTS if count <= MOST_FOR_PEER):
            theirs[count] = listen(server, count, seconds)
            report("piper-tts", count, theirs[count], server)
    if queued:
        print(
            f"\nOf {COUNTS[-1]} listeners, at most {max(queued.result())} were waiting to be let in at once."
        )
    (ROOT / "docs/listeners.svg").write_text(
        listener_chart.draw({"Voxhall": ours, "piper-tts, a thread for each caller": theirs})
    )
    with serving(voxhall(DEFAULT_VOICE)) as server:
        near_capacity(server, seconds, runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--runs", type=int, default=5, help="near capacity")
    arguments = parser.parse_args()
    main(arguments.seconds, arguments.runs)
