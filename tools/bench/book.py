"""Measures `voxhall say` on a long document: speed beside the engine's peak, memory and resumption."""

from __future__ import annotations

import argparse
import filecmp
import json
import os
import random
import signal
import subprocess
import tempfile
import time
import wave
from pathlib import Path
from statistics import mean

import numpy as np

from tools.shared.harness import BINARY, DEFAULT_VOICE, Server, sentences, serving, voxhall

SLICE_SECONDS = 30
PEAK_SECONDS = 4
KILL_SECONDS, MOST_KILLS = 8, 20
PEAK_STREAMS = (16, 32)
LAST_SENTENCE = "The last word is marmalade."


def write_book(path: Path, words: int) -> None:
    """The sentences that `voxhall bench` sends, in paragraphs."""
    choices, lines, paragraphs = random.Random(1), sentences(), []
    while words > 0:
        paragraphs.append(" ".join(choices.sample(lines, choices.randint(1, 8))))
        words -= len(paragraphs[-1].split())
    path.write_text("\n\n".join([*paragraphs, LAST_SENTENCE]))


def say(book: Path, output: Path) -> subprocess.Popen[bytes]:
    command = [str(BINARY), "say", "--file", str(book), "-o", str(output), "--sample-rate", "24000"]
    return subprocess.Popen(command, env={**os.environ, "VOXHALL_LOG": "warn"})


def peak(server: Server, streams: int) -> float:
    command = [str(BINARY), "bench", "--json", "--url", server.url, "--only", "throughput"]
    command += ["--streams", str(streams), "--seconds", str(PEAK_SECONDS)]
    return float(json.loads(subprocess.check_output(command))["x_realtime"])


def speech_seconds(path: Path) -> float:
    """Without the silence that fills pauses, which costs nothing to make."""
    with wave.open(str(path)) as audio:
        block, sounding = audio.getframerate() // 100, 0
        while frames := audio.readframes(1000 * block):
            samples = np.frombuffer(frames, "<i2")
            sounding += int(samples[: len(samples) // block * block].reshape(-1, block).any(axis=1).sum())
    return sounding / 100


def measure(book: Path, output: Path, server: Server) -> None:
    """The book is stopped while the peak is measured, in turns, so that a noisy machine slows both alike."""
    process, seconds, peaks = say(book, output), 0.0, []
    while True:
        start, ended = time.monotonic(), 0
        while not ended and time.monotonic() < start + SLICE_SECONDS:
            time.sleep(0.05)
            ended, status, usage = os.wait4(process.pid, os.WNOHANG)
        seconds += time.monotonic() - start
        if not ended:
            process.send_signal(signal.SIGSTOP)
        peaks.append([peak(server, streams) for streams in PEAK_STREAMS])
        if ended:
            break
        process.send_signal(signal.SIGCONT)
    if status:
        raise RuntimeError("say failed")
    speed, best = speech_seconds(output) / seconds, max(map(mean, zip(*peaks, strict=True)))
    words, memory = len(book.read_text().split()), usage.ru_maxrss * 1024 / 1e6
    print(
        f"| {words:,} | {seconds:.0f} s | {speed:.1f} | {best:.1f} | {speed / best:.0%} | {memory:.0f} MB |"
    )


def last_words(path: Path) -> str:
    with wave.open(str(path)) as audio, wave.open(str(end := path.with_suffix(".end.wav")), "wb") as writer:
        writer.setparams(audio.getparams())
        audio.setpos(audio.getnframes() - 2 * audio.getframerate())
        writer.writeframes(audio.readframes(audio.getnframes()))
    return subprocess.check_output([BINARY, "transcribe", end], text=True).strip()


def survives_kills(book: Path, whole: Path) -> bool:
    output = whole.with_suffix(".again.wav")
    for kills in range(MOST_KILLS):
        with say(book, output) as process:
            try:
                process.wait(KILL_SECONDS)
                print(f"The short one was killed {kills} times.")
                return filecmp.cmp(output, whole, shallow=False)
            except subprocess.TimeoutExpired:
                process.kill()
    raise RuntimeError("it gets nowhere between kills")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--words", type=int, default=50_000)
    long = parser.parse_args().words
    with tempfile.TemporaryDirectory(dir=BINARY.parent) as name, serving(voxhall(DEFAULT_VOICE)) as running:
        folder = Path(name)
        print("| Words | Time | Throughput | The engine's peak | Share | Peak memory |")
        print("|---|---|---|---|---|---|")
        for size, count in [("short", long // 10), ("long", long)]:
            write_book(folder / f"{size}.txt", count)
            measure(folder / f"{size}.txt", folder / f"{size}.wav", running)
        print(f"\nThe long one ends with: {last_words(folder / 'long.wav')}")
        print(
            "Its audio is the same."
            if survives_kills(folder / "short.txt", folder / "short.wav")
            else "It DIFFERS."
        )
