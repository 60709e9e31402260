"""Measures Voxhall beside llama.cpp on one Orpheus 3B file of random weights, and beside snac."""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import gguf
import llama_cpp
import numpy as np
import torch
from numpy.typing import NDArray
from snac import SNAC

from tools.shared.harness import (
    INTEGER_SPEEDUP,
    bench,
    in_new_process,
    machine_limits,
    sentences,
    serving,
    voxhall,
)
from tools.shared.weights import orpheus_checkpoint as checkpoint

FRAMES = 24
CODEC_FRAMES = 117
FRAMES_PER_SECOND = 24_000 / 2048
TOKENS_PER_SECOND = 7 * FRAMES_PER_SECOND
# All layers and one slot's head.
WEIGHTS = 2.83e9
BYTES_PER_WEIGHT = {"q8_0": 1.0625, "q4_k_m": 0.63}
Kind = gguf.GGMLQuantizationType
# Where each block has its factors, and the spread of the integers that they multiply.
FACTORS = {Kind.Q8_0: ([0], 74), Kind.Q4_K: ([0, 2], 300), Kind.Q6_K: ([208], 1370)}
CODEC_MULTIPLY_ADDS_PER_TOKEN = 4.8e9 / TOKENS_PER_SECOND
# Next to no work, so that what is measured is the codec.
TINY = checkpoint.SMALL | {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}


def block_kind(file: str, name: str) -> gguf.GGMLQuantizationType:
    """Q4_K_M has six bits for the embedding, and for v_proj and down_proj in half the layers."""
    if file == "q8_0":
        return Kind.Q8_0
    if "layers" not in name:
        return Kind.Q6_K
    layer, count = int(name.split(".")[2]), checkpoint.OFFICIAL["num_hidden_layers"]
    is_spared = not count // 8 <= layer < 7 * count // 8 or (layer - count // 8) % 3 == 2
    return Kind.Q6_K if is_spared and ("v_proj" in name or "down_proj" in name) else Kind.Q4_K


def random_tensors(file: str) -> Iterator[tuple[str, NDArray[Any]]]:
    generator = np.random.default_rng(0)
    for name, tensor in checkpoint.outline(checkpoint.OFFICIAL).named_parameters():
        if tensor.ndim == 1:
            yield name, np.ones(tensor.shape, np.float32)
            continue
        (rows, width), kind = tensor.shape, block_kind(file, name)
        (weights, size), (places, spread) = gguf.GGML_QUANT_SIZES[kind], FACTORS[kind]
        blocks = generator.integers(0, 256, (rows, width // weights, size), np.uint8)
        blocks[blocks == 128] = 0
        # The second factor is that of the minima, which centre the codes.
        for place, share in zip(places, [1, 7.5], strict=False):
            factor = share / (spread * math.sqrt(width))
            blocks[..., place : place + 2] = np.array([factor], np.float16).view(np.uint8)
        yield name, blocks.reshape(rows, -1)


def prepare(model: Path) -> None:
    folder, file = model.parent, model.stem
    if not (model.exists() and (folder / "tiny/tokenizer.json").exists()):
        codes = checkpoint.save_codec(folder / "snac", checkpoint.OFFICIAL_CODEC).codebook_size
        tokenizer = checkpoint.make_tokenizer(checkpoint.OFFICIAL_WORDS, codes)
        kind_of = partial(block_kind, file)
        checkpoint.write_gguf(model, checkpoint.OFFICIAL, tokenizer, random_tensors(file), kind_of)
        checkpoint.save_model(folder / "tiny", TINY, tokenizer)


def llama_cpp_speed(path: Path, streams: int) -> float:
    """Tokens a second for one batch, prompts included. It does not sample, and has no codec to run."""
    llama_cpp.llama_log_set(QUIET, None)
    model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx, settings.n_seq_max = 256 * streams, streams
    settings.n_threads = settings.n_threads_batch = torch.get_num_threads()
    context, batch = llama_cpp.llama_init_from_model(model, settings), llama_cpp.llama_batch_init(2048, 0, 1)

    def step(spans: list[range]) -> None:
        rows = [(stream, at, at == span[-1]) for stream, span in enumerate(spans) for at in span]
        for row, (stream, at, is_last) in enumerate(rows):
            batch.token[row], batch.pos[row], batch.logits[row] = 130_000 + row + at, at, is_last
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, stream
        batch.n_tokens = len(rows)
        if llama_cpp.llama_decode(context, batch):
            raise RuntimeError("llama.cpp failed")
        llama_cpp.llama_synchronize(context)

    step([range(1)])
    llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), True)
    lengths = [len(text.split()) + 11 for text in sentences()[:streams]]
    start = time.perf_counter()
    step([range(length) for length in lengths])
    for done in range(7 * FRAMES - 1):
        step([range(length + done, length + done + 1) for length in lengths])
    return streams * 7 * FRAMES / (time.perf_counter() - start)


QUIET = llama_cpp.llama_log_callback(lambda *_: None)


def snac_speed(folder: Path) -> float:
    """Multiples of real time, at the best of several lengths of whole clip."""
    torch.set_grad_enabled(False)
    codec, speeds = SNAC.from_pretrained(str(folder)), []
    for frames in (CODEC_FRAMES // 8, CODEC_FRAMES // 3, CODEC_FRAMES):
        codes = [torch.randint(4096, (1, frames * rate)) for rate in (1, 2, 4)]
        for _ in range(3):
            codec.decode(codes)
        start, clips = time.perf_counter(), 0
        while time.perf_counter() - start < 3:
            clips += len(codec.decode(codes))
        speeds.append(clips * frames / FRAMES_PER_SECOND / (time.perf_counter() - start))
    return max(speeds)


def limit(streams: int, file: str) -> float:
    """Tokens a second, if reading weights and multiplying were all that there was to do."""
    rates = machine_limits()
    multiplying = streams * WEIGHTS / (INTEGER_SPEEDUP * rates["multiply_adds"])
    codec = streams * CODEC_MULTIPLY_ADDS_PER_TOKEN / rates["multiply_adds"]
    return streams / (max(WEIGHTS * BYTES_PER_WEIGHT[file] / rates["bytes"], multiplying) + codec)


def compare(name: str, rounds: int, *measures: Callable[[], float]) -> None:
    """Voxhall, its peer and the limit take turns, so that a noisy machine slows all alike."""
    rows, line = [], "| {} | {} | {:.1f} | {:.1f} | {:.2f} | {:.1f} | {:.0%} |"
    for number in range(1, rounds + 1):
        ours, theirs, most = (measure() for measure in measures)
        rows.append((ours, theirs, ours / theirs, most, ours / most))
        print(line.format(name, number, *rows[-1]), flush=True)
    print(line.format(name, "Median", *map(median, zip(*rows, strict=True))), flush=True)


def compare_tokens(model: Path, streams: int, rounds: int) -> None:
    flags = ["--codec", str(model.parent / "snac")]
    compare(
        f"Tokens a second, {streams} at once",
        rounds,
        lambda: TOKENS_PER_SECOND * bench(model, streams, FRAMES, flags)[0],
        lambda: in_new_process(llama_cpp_speed, model, streams),
        lambda: limit(streams, model.stem),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the checkpoints are kept between runs")
    parser.add_argument("--streams", type=int, nargs="*", default=[1, 16])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--file", choices=BYTES_PER_WEIGHT, default="q4_k_m")
    arguments = parser.parse_args()
    folder, codec_flags = arguments.folder, ["--codec", str(arguments.folder / "snac")]
    model = folder / f"{arguments.file}.gguf"
    in_new_process(prepare, model)
    print("| Figure | Round | Voxhall | Peer | Ratio | Limit | Share of it |\n|---|---|---|---|---|---|---|")
    compare(
        "SNAC, multiples of real time",
        arguments.rounds,
        lambda: bench(folder / "tiny", 1, CODEC_FRAMES, codec_flags, seconds=5)[0],
        lambda: in_new_process(snac_speed, folder / "snac"),
        lambda: machine_limits()["multiply_adds"] / CODEC_MULTIPLY_ADDS_PER_TOKEN / TOKENS_PER_SECOND,
    )
    for count in arguments.streams:
        compare_tokens(model, count, arguments.rounds)
    start = time.perf_counter()
    with serving([*voxhall(str(model)), *codec_flags]) as server:
        seconds, peak, loaded = time.perf_counter() - start, server.peak_memory_mb(), server.memory_mb()
    speaking, size = 1000 * bench(model, 1, FRAMES, codec_flags)[1], model.stat().st_size / 1e6
    print(f"\nThe file has {size:.0f} MB, and is ready in {seconds:.1f} s.")
    print(
        f"Memory: {peak:.0f} MB at the peak of loading, {loaded:.0f} after, {speaking:.0f} with one stream."
    )
