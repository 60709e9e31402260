"""Measures Voxhall beside Fish Speech's own code at the size of 1.5, on the same random weights."""

from __future__ import annotations

import argparse
import resource
import time
from pathlib import Path
from statistics import median
from typing import Any

import torch

from tools.shared.harness import bench, in_new_process, sentences, speed_limit
from tools.shared.weights import fish_checkpoint, fish_gguf
from tools.shared.weights.fish_makers import Makers

FRAMES = 108
FRAMES_PER_SECOND = 44_100 / 2048
# For each frame: the slow transformer once, and the fast one seven times. In int8, a weight is a byte.
LANGUAGE_WEIGHTS = 0.79e9
# 1.32e9 as written, less what Winograd's method saves.
CODEC_MULTIPLY_ADDS = 0.62e9


def save(checkout: Path, generation: str, folder: Path) -> None:
    fish_checkpoint.save(Makers(checkout, generation), folder, is_small=False)


def peer(checkout: Path, folder: Path, precision: str) -> tuple[float, float]:
    """Multiples of real time and peak memory. It takes callers in turn, so one stands for any number."""
    torch.set_grad_enabled(False)
    makers = Makers(checkout, "1.5")
    model, codec = makers.model(folder, getattr(torch, precision)), makers.codec({})
    codec.load_state_dict(torch.load(folder / fish_checkpoint.FIREFLY))
    codec.remove_parametrizations()

    def never_stop(_head: Any, _input: Any, logits: Any) -> None:
        logits[..., model.tokenizer.get_token_id("<|im_end|>")] = -torch.inf

    def speak(frames: int) -> float:
        settings = {"decode_one_token": makers.inference.decode_one_token_ar, "repetition_penalty": 1.2}
        # It drops its first frame.
        replies = makers.inference.generate_long(
            model=model, device="cpu", text=sentences()[0], max_new_tokens=frames + 1, **settings
        )
        # Random weights draw codes that the codec lacks.
        codes = next(replies).codes % 1000
        return float(codec.decode(codes[None], torch.tensor([frames]))[0].numel() / 44_100)

    model.output.register_forward_hook(never_stop)
    model.fast_embeddings.register_forward_pre_hook(lambda _table, inputs: inputs[0] % 1024)
    speak(4)
    start = time.perf_counter()
    speed = speak(FRAMES) / (time.perf_counter() - start)
    return speed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def limit(streams: int) -> float:
    return speed_limit(streams, LANGUAGE_WEIGHTS, CODEC_MULTIPLY_ADDS, FRAMES_PER_SECOND)


def compare(checkout: Path, folder: Path, rounds: int) -> None:
    """The two take turns, so that a noisy machine slows both alike. The peer gets its faster precision."""
    print(f"Fish Speech 1.5, {FRAMES} frames a stream, in multiples of real time\n")
    print("| Streams | Round | Voxhall | Peer, f32 | Peer, bf16 | Ratio | Limit | Memory | Peer's memory |")
    print("|---|---|---|---|---|---|---|---|---|")
    line = "| {} | {} | {:.2f} | {:.2f} | {:.2f} | {:.1f} | {:.2f} | {:.1f} GB | {:.1f} GB |"
    rows: dict[int, list[tuple[float, ...]]] = {1: [], 8: []}
    for number in range(1, rounds + 1):
        wide, narrow = (in_new_process(peer, checkout, folder, kind) for kind in ("float32", "bfloat16"))
        theirs, their_memory = max(wide, narrow)
        for streams, found in rows.items():
            most, (ours, memory) = limit(streams), bench(folder, streams, FRAMES)
            found.append((ours, wide[0], narrow[0], ours / theirs, most, memory, their_memory))
            print(line.format(streams, number, *found[-1]), flush=True)
    for streams, found in rows.items():
        print(line.format(streams, "Median", *map(median, zip(*found, strict=True))), flush=True)


def measure_s2(fish: Path, s2cpp: Path, folder: Path) -> None:
    path = folder / "s2-pro-full-q6_k.gguf"
    if not path.exists():
        in_new_process(save, fish, "s2", folder)
        fish_gguf.deepen(fish_gguf.to_q6_k(fish_gguf.export(s2cpp, folder)), path, layers=36, fast_layers=4)
    print(f"\nS2-pro from {path.stat().st_size / 1e9:.1f} GB of Q6_K\n")
    print("| Streams | Flags | Voxhall | Memory |\n|---|---|---|---|")
    for streams, flags in [(1, ""), (8, ""), (1, "--kv-memory 512")]:
        speed, memory = bench(path, streams, FRAMES // 2, flags.split())
        print(f"| {streams} | {flags} | {speed:.2f} | {memory:.1f} GB |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fish", type=Path, help="a Git checkout of fishaudio/fish-speech, with its tags")
    parser.add_argument("s2cpp", type=Path, help="a Git checkout of rodrigomatta/s2.cpp")
    parser.add_argument("folder", type=Path, help="where the checkpoints are kept between runs")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    in_new_process(save, arguments.fish, "1.5", arguments.folder / "1.5-wide")
    compare(arguments.fish, arguments.folder / "1.5-wide", arguments.rounds)
    measure_s2(arguments.fish, arguments.s2cpp, arguments.folder / "s2-wide")
