"""Measures transcription beside transformers and CTranslate2, and what it does to listeners, in one run."""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import ctranslate2
import jiwer
import numpy as np
import torch
from openai import OpenAI

from tools.shared.harness import BINARY, DEFAULT_VOICE, Samples, sentences, serving, to_wav, voxhall
from tools.shared.intelligibility import WHISPER, WHISPER_RATE, Recogniser, stream, words

Transcribe = Callable[[list[Samples]], list[str]]

TEXTS = sentences()[:16]
LONG_MINUTES = 10


def over_http(url: str, clips: list[Samples]) -> list[str]:
    transcriptions = OpenAI(base_url=f"{url}/v1", api_key="unused").audio.transcriptions

    def ask(clip: Samples) -> str:
        file = to_wav((clip * 32767).astype("<i2").tobytes(), WHISPER_RATE)
        return str(transcriptions.create(model="whisper-1", language="en", file=("clip.wav", file)).text)

    with ThreadPoolExecutor(len(clips)) as callers:
        return list(callers.map(ask, clips))


def converted(whisper: Recogniser) -> Transcribe:
    """The same model in CTranslate2, in int8, and greedy like the others."""
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(WHISPER).convert(folder, quantization="int8", force=True)
        model = ctranslate2.models.Whisper(folder, compute_type="int8", intra_threads=torch.get_num_threads())
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]

    def transcribe(clips: list[Samples]) -> list[str]:
        features = whisper.processor(clips, sampling_rate=WHISPER_RATE, return_tensors="np").input_features
        results = model.generate(
            ctranslate2.StorageView.from_array(features), [prompt] * len(clips), beam_size=1
        )
        return [whisper.processor.decode(result.sequences_ids[0]) for result in results]

    return transcribe


def measure(transcribe: Transcribe, clips: list[Samples], batch: int) -> tuple[float, float]:
    """Multiples of real time, and the word error rate in percent."""
    start = time.perf_counter()
    heard = [text for at in range(0, len(clips), batch) for text in transcribe(clips[at : at + batch])]
    speed = sum(map(len, clips)) / WHISPER_RATE / (time.perf_counter() - start)
    return speed, 100 * jiwer.wer(list(map(words, TEXTS)), list(map(words, heard)))


def compare(sides: dict[str, Transcribe], clips: list[Samples], rounds: int) -> None:
    print("| Clips at once | Side | Multiples of real time | Word error rate | Voxhall's ratio, by round |")
    print("|---|---|---|---|---|")
    for transcribe in sides.values():
        transcribe(clips[:1])
    for batch in (1, 8):
        results = [{name: measure(side, clips, batch) for name, side in sides.items()} for _ in range(rounds)]
        for name in sides:
            speed, errors = map(median, zip(*(result[name] for result in results), strict=True))
            ratios = ", ".join(f"{result['Voxhall'][0] / result[name][0]:.2f}" for result in results)
            print(f"| {batch} | {name} | {speed:.1f} | {errors:.1f}% | {ratios} |", flush=True)


def beside_listeners(url: str, clips: list[Samples]) -> None:
    """The recording is transcribed again and again for as long as eight listeners are there."""
    recording = np.resize(np.concatenate(clips), LONG_MINUTES * 60 * WHISPER_RATE)
    command = [
        str(BINARY),
        "bench",
        "--json",
        "--url",
        url,
        "--only",
        "listeners",
        "--streams",
        "8",
        "--seconds",
        "40",
    ]
    times = []
    with subprocess.Popen(command, stdout=subprocess.PIPE) as listeners:
        while listeners.poll() is None:
            start = time.perf_counter()
            over_http(url, [recording])
            times.append(f"{time.perf_counter() - start:.0f} s")
        report = json.loads(listeners.communicate()[0])
    print(f"\n{LONG_MINUTES} minutes took {', '.join(times)} beside these listeners: {report}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    with serving([*voxhall(DEFAULT_VOICE), "--asr-model", WHISPER]) as server:
        spoken, peer = (
            [stream(server.url, text, sample_rate=WHISPER_RATE, seed=1) for text in TEXTS],
            Recogniser(),
        )
        peers = {"transformers": peer.transcribe, "CTranslate2": converted(peer)}
        compare({"Voxhall": partial(over_http, server.url), **peers}, spoken, parser.parse_args().rounds)
        beside_listeners(server.url, spoken)
