"""Measures Voxhall beside qwen-tts at the size of Qwen3-TTS 0.6B, on the same random weights, in one run."""

from __future__ import annotations

import argparse
import json
import resource
import subprocess
import time
from pathlib import Path
from statistics import median
from typing import Any

import torch

from tools.shared.harness import BINARY, bench, in_new_process, sentences, speed_limit
from tools.shared.weights import qwen3_checkpoint

FRAMES = 125
MOST_LISTENERS = 4
FRAMES_PER_SECOND = 12.5
# For each frame: the talker once, and the predictor and a head fifteen times. In int8, a weight is a byte.
LANGUAGE_WEIGHTS = 1.65e9
# 2.48e9 as written, less what Winograd's method saves.
CODEC_MULTIPLY_ADDS = 1.32e9


def peer(folder: Path, streams: int, precision: str) -> tuple[float, float]:
    """The same for one batch of qwen-tts, with its default sampling."""
    model = qwen3_checkpoint.load(folder, getattr(torch, precision))
    talker = model.model.talker

    def never_stop(_head: Any, _input: Any, logits: torch.Tensor) -> None:
        logits[..., talker.config.codec_eos_token_id] = -torch.inf

    talker.codec_head.register_forward_hook(never_stop)
    texts = sentences()[:streams]
    model.generate_custom_voice(texts[0], "Ryan", max_new_tokens=4)
    start = time.perf_counter()
    # Its last step gives no frame.
    waveforms, rate = model.generate_custom_voice(texts, "Ryan", max_new_tokens=FRAMES + 1)
    speed = sum(map(len, waveforms)) / rate / (time.perf_counter() - start)
    return speed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def limit(streams: int) -> float:
    return speed_limit(streams, LANGUAGE_WEIGHTS, CODEC_MULTIPLY_ADDS, FRAMES_PER_SECOND)


def compare(folder: Path, streams: int, rounds: int, precision: str) -> None:
    """The two take turns, so that a noisy machine slows both alike."""
    rows = []
    line = "| {} | {} | {:.2f} | {:.2f} | {:.2f} | {:.2f} | {:.0%} | {:.1f} GB | {:.1f} GB |"
    for number in range(1, rounds + 1):
        most, (ours, our_memory) = limit(streams), bench(folder, streams, FRAMES)
        theirs, their_memory = in_new_process(peer, folder, streams, precision)
        rows.append((ours, theirs, ours / theirs, most, ours / most, our_memory, their_memory))
        print(line.format(streams, number, *rows[-1]), flush=True)
    print(line.format(streams, "Median", *map(median, zip(*rows, strict=True))), flush=True)


def compare_int4(folder: Path, rounds: int) -> None:
    print("\n| Round | int8, 1 stream | int4 | Ratio | Memory in int4 |\n|---|---|---|---|---|")
    for number in range(1, rounds + 1):
        (wide, _), (narrow, memory) = (
            bench(folder, 1, FRAMES, ["--precision", kind]) for kind in ("int8", "int4")
        )
        print(f"| {number} | {wide:.2f} | {narrow:.2f} | {narrow / wide:.2f} | {memory:.1f} GB |", flush=True)


def listen(folder: Path) -> None:
    print("\n| Listeners | First audio, p50 | p95 | Requests | With a gap |\n|---|---|---|---|---|")
    command = [str(BINARY), "bench", "--json", "--model", str(folder), "--frames", str(FRAMES // 2)]
    for count in range(1, MOST_LISTENERS + 1):
        run = json.loads(subprocess.check_output([*command, "--streams", str(count), "--only", "listeners"]))
        line = (
            "| {} | {first_audio_ms_p50:.0f} ms | {first_audio_ms_p95:.0f} ms | {requests} | {gap_rate:.0%} |"
        )
        print(line.format(count, **run), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the checkpoint is kept between runs")
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--peer-precision", choices=["float32", "bfloat16"], default="float32")
    arguments = parser.parse_args()
    in_new_process(qwen3_checkpoint.save, arguments.folder, "custom_voice", is_small=False)
    print(f"Qwen3-TTS 0.6B, {FRAMES} frames a stream, in multiples of real time\n")
    print("| Streams | Round | Voxhall | qwen-tts | Ratio | Limit | Share of it | Memory | Peer's memory |")
    print("|---|---|---|---|---|---|---|---|---|")
    for count in arguments.streams:
        compare(arguments.folder, count, arguments.rounds, arguments.peer_precision)
    compare_int4(arguments.folder, arguments.rounds)
    listen(arguments.folder)
