"""Measures Voxhall's Kokoro beside ONNX Runtime's, on the same voice and texts, in one run."""

from __future__ import annotations

import argparse
import json
import os
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from statistics import median

import numpy as np

from tools.shared.harness import Samples, Server, bench_server, from_pcm, sentences, serving, voxhall
from tools.shared.kokoro_peer import RATE, Peer

ROUND_SECONDS = 8
AUDIBLE = 0.01
LONG_SENTENCES = [
    "The old keeper climbed the narrow stairs every evening and lit the great lamp "
    "before the fishing boats came home.",
    "Nobody in the village could remember a winter when the river had frozen so early "
    "or stayed frozen so long.",
    "If you follow the path beyond the orchard, you will find a small wooden gate "
    "that opens onto the meadow.",
]


def silence(audio: Samples) -> float:
    """The seconds before the first audible sample."""
    return float(np.argmax(np.abs(audio) >= AUDIBLE) / RATE)


def peer_throughput(peer: Peer, workers: int) -> float:
    """Its silence at each end counts as audio, though Voxhall's is trimmed."""
    texts, start = cycle(peer.encode(sentences())), time.monotonic()

    def work(_: int) -> float:
        samples = 0
        while time.monotonic() - start < ROUND_SECONDS:
            samples += len(peer.speak(next(texts)))
        return samples / RATE / (time.monotonic() - start)

    with ThreadPoolExecutor(workers) as pool:
        return sum(pool.map(work, range(workers)))


def peer_first_audio(peer: Peer, ids: list[int]) -> float:
    """As if a server trimmed its leading silence for nothing."""
    start = time.monotonic()
    peer.speak(ids)
    return time.monotonic() - start


def first_audio(server: Server, text: str) -> float:
    body, start = json.dumps({"input": text, "response_format": "pcm"}).encode(), time.monotonic()
    with urllib.request.urlopen(f"{server.url}/v1/audio/speech", body) as reply:
        first = reply.read(2)
        wait = time.monotonic() - start
        return wait + silence(from_pcm(first + reply.read()))


def whole_time(server: Server, text: str) -> float:
    body, start = (
        json.dumps({"input": text, "response_format": "pcm", "stream": False}).encode(),
        time.monotonic(),
    )
    with urllib.request.urlopen(f"{server.url}/v1/audio/speech", body) as reply:
        reply.read()
    return time.monotonic() - start


def main(rounds: int) -> None:
    cores = os.cpu_count() or 1
    whole, divided, rows = Peer(), Peer(threads=1), []
    long_ids = whole.encode(LONG_SENTENCES)
    assert all(len(text.split()) == 20 for text in LONG_SENTENCES)
    for peer in (whole, divided):
        peer.speak(long_ids[0])
    print(f"| Round | Voxhall | ONNX Runtime, 1 worker | {cores} workers | Ratio to the better ", end="")
    print(
        "| First audio | The whole sentence | Share | ONNX Runtime |\n|---|---|---|---|---|---|---|---|---|"
    )
    row = "| {} | {:.1f} | {:.1f} | {:.1f} | {:.2f} | {:.0f} ms | {:.0f} ms | {:.2f} | {:.0f} ms |"
    with serving(voxhall("kokoro")) as server:
        for number in range(1, rounds + 1):
            serial = peer_throughput(whole, 1)
            ours = bench_server(server, 2, ROUND_SECONDS, "--only", "throughput")["x_realtime"]
            parallel = peer_throughput(divided, cores)
            wait = 1000 * median(first_audio(server, text) for text in LONG_SENTENCES)
            their_wait = 1000 * median(peer_first_audio(whole, ids) for ids in long_ids)
            all_of_it = 1000 * median(whole_time(server, text) for text in LONG_SENTENCES)
            ratio = ours / max(serial, parallel)
            rows.append((ours, serial, parallel, ratio, wait, all_of_it, wait / all_of_it, their_wait))
            print(row.format(number, *rows[-1]), flush=True)
        print(row.format("Median", *map(median, zip(*rows, strict=True))))
        run = bench_server(server, 4, 30, "--only", "listeners")
        print(f"\n4 listeners: {run}\nPeak memory: {server.peak_memory_mb():.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    main(parser.parse_args().rounds)
