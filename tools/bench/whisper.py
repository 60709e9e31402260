"""Measures transcription beside transformers and CTranslate2, and what it does to listeners, in one run."""

from __future__ import annotations

import argparse
import csv
import json
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from itertools import cycle, product
from pathlib import Path
from statistics import median

import ctranslate2
import jiwer
import numpy as np
import torch
from openai import OpenAI

from tools.goldens.whisper import decode
from tools.shared.harness import BINARY, DEFAULT_VOICE, Samples, sentences, serving, to_wav, voxhall
from tools.shared.intelligibility import WHISPER, WHISPER_RATE, Recogniser, stream, words

Clip = tuple[Samples, str]
Transcribe = Callable[[list[Samples]], list[str]]

SERVER = [*voxhall(DEFAULT_VOICE), "--asr-model", WHISPER]
COMMANDS = [
    "Turn on the kitchen light.",
    "What time is it?",
    "Stop the music, please.",
    "Is the front door locked?",
    "Call my sister.",
    "Make it a little warmer in here.",
    "Will it rain tomorrow?",
    "Add milk to the shopping list.",
    "Close the bedroom window.",
    "Yes, that is right.",
    "I would like to speak to a person.",
    "When does the next train leave?",
    "Read me the latest news.",
    "No, cancel that order.",
    "How long is left on the timer?",
    "Good night, and thank you.",
]
WINDOW = 30 * WHISPER_RATE
FULL_SCALE = 32768
PEER_BATCH = 8
# The samples between two frames of the spectrum.
HOP = 160
DRAWS = 5
# Below the speech.
NOISE_DECIBELS = (20, 15, 10, 5)
TELEPHONE_HERTZ = (300, 3400)


@cache
def client_of(url: str) -> OpenAI:
    return OpenAI(base_url=f"{url}/v1", api_key="unused")


def in_16_bits(samples: Samples) -> Samples:
    """As a WAV file holds them, so that every side hears the same."""
    return np.asarray(
        (samples * FULL_SCALE).round().clip(-FULL_SCALE, FULL_SCALE - 1) / FULL_SCALE, np.float32
    )


def over_http(url: str, clips: list[Samples]) -> list[str]:
    """As one recording."""
    file = to_wav((in_16_bits(np.concatenate(clips)) * FULL_SCALE).astype("<i2").tobytes(), WHISPER_RATE)
    heard = client_of(url).audio.transcriptions.create(model="whisper-1", language="en", file=("a.wav", file))
    return [heard.text]


def converted(whisper: Recogniser) -> Transcribe:
    """The same model in CTranslate2, in int8, and greedy like the others."""
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(WHISPER).convert(folder, quantization="int8", force=True)
        model = ctranslate2.models.Whisper(folder, compute_type="int8", intra_threads=torch.get_num_threads())
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]

    def transcribe(clips: list[Samples]) -> list[str]:
        texts = []
        for at in range(0, len(clips), PEER_BATCH):
            batch = whisper.processor(clips[at : at + PEER_BATCH], sampling_rate=WHISPER_RATE).input_features
            features = ctranslate2.StorageView.from_array(np.array(batch))
            results = model.generate(features, [prompt] * len(batch), beam_size=1)
            texts += [whisper.processor.decode(result.sequences_ids[0]) for result in results]
        return texts

    return transcribe


def measure(transcribe: Transcribe, recordings: list[list[Clip]]) -> tuple[float, float]:
    """The mean seconds for a recording, and the word error rate in percent."""
    start = time.perf_counter()
    heard = [" ".join(transcribe([samples for samples, _ in clips])) for clips in recordings]
    seconds = (time.perf_counter() - start) / len(recordings)
    texts = [" ".join(text for _, text in clips) for clips in recordings]
    return seconds, 100 * jiwer.wer(list(map(words, texts)), list(map(words, heard)))


def compare(title: str, sides: dict[str, Transcribe], recordings: list[list[Clip]], rounds: int) -> None:
    results = [{name: measure(side, recordings) for name, side in sides.items()} for _ in range(rounds)]
    for name in sides:
        seconds, errors = zip(*(result[name] for result in results), strict=True)
        ratios = [result[name][0] / result["Voxhall"][0] for result in results]
        spread = [f"{median(each):.3g} ({min(each):.3g} to {max(each):.3g})" for each in (seconds, ratios)]
        print(f"| {title} | {name} | {spread[0]} | {median(errors):.1f}% | {spread[1]} |", flush=True)


def in_windows(clips: list[Clip], minutes: int) -> list[Clip]:
    """So much speech, in whole sentences that fill each window. A peer is given these cuts for nothing."""
    windows: list[list[Clip]] = [[]]
    left = minutes * 60 * WHISPER_RATE
    for samples, text in cycle(clips):
        left -= len(samples)
        if left < 0:
            break
        if sum(len(part) for part, _ in windows[-1]) + len(samples) > WINDOW:
            windows.append([])
        windows[-1].append((samples, text))
    return [(np.concatenate([a for a, _ in parts]), " ".join(text for _, text in parts)) for parts in windows]


def readings(folder: Path, draw: int) -> dict[str, list[Clip]]:
    """LJ Speech's clips: as they are, in white noise, and in a telephone's band.

    Each draw has its own noise, and starts a little later within a frame. That is enough to tip a near tie.
    """
    texts = defaultdict(list)
    for row in csv.DictReader((folder / "words.tsv").read_text().splitlines(), delimiter="\t"):
        texts[row["file"]].append(row["word"])

    def noisy(decibels: int, rng: np.random.Generator, samples: Samples) -> Samples:
        noise = rng.standard_normal(len(samples), np.float32) * samples.std() * 10 ** (-decibels / 20)
        return np.asarray(samples + noise, np.float32)

    def narrow(samples: Samples) -> Samples:
        hertz = np.fft.rfftfreq(len(samples), 1 / WHISPER_RATE)
        kept = np.fft.rfft(samples) * (hertz == hertz.clip(*TELEPHONE_HERTZ))
        return np.fft.irfft(kept, len(samples)).astype(np.float32)

    delay = (draw * HOP // DRAWS, 0)
    clips = [(np.pad(decode(folder / name), delay), " ".join(text)) for name, text in texts.items()]
    changes: dict[str, Callable[[Samples], Samples]] = {"clean": np.copy, "telephone": narrow}
    for decibels in NOISE_DECIBELS:
        changes[f"noise {decibels} dB down"] = partial(noisy, decibels, np.random.default_rng(1 + draw))
    return {
        name: [(in_16_bits(change(samples)), text) for samples, text in clips]
        for name, change in changes.items()
    }


def compare_errors(url: str, peer: Recogniser, folder: Path) -> None:
    sides: dict[str, Transcribe] = {
        "Voxhall": lambda clips: [over_http(url, [clip])[0] for clip in clips],
        "transformers": peer.transcribe,
    }
    errors: dict[tuple[str, str], list[int]] = defaultdict(list)
    for draw in range(DRAWS):
        for (condition, clips), (name, side) in product(readings(folder, draw).items(), sides.items()):
            heard = side([samples for samples, _ in clips])
            found = jiwer.process_words([words(text) for _, text in clips], list(map(words, heard)))
            errors[condition, name].append(found.substitutions + found.deletions + found.insertions)
    print("\n| LJ Speech | Side | Words wrong in each draw | In all |\n|---|---|---|---|")
    for (condition, name), counts in errors.items():
        print(f"| {condition} | {name} | {counts} | {sum(counts)} |", flush=True)


def growth(clips: list[Clip]) -> None:
    for minutes in (6, 60):
        with serving(SERVER) as server:
            seconds, errors = measure(partial(over_http, server.url), [in_windows(clips, minutes)])
            peak = server.peak_memory_mb()
        print(f"{minutes} minutes: {seconds:.1f} s, {errors:.1f}% wrong, {peak:.0f} MB at most")


def beside_listeners(url: str, recording: list[Clip]) -> None:
    """The recording is transcribed again and again for as long as eight listeners are there."""
    flags = ["--json", "--url", url, "--only", "listeners", "--streams", "8", "--seconds", "40"]
    times = []
    with subprocess.Popen([str(BINARY), "bench", *flags], stdout=subprocess.PIPE) as listeners:
        while listeners.poll() is None:
            times.append(f"{measure(partial(over_http, url), [recording])[0]:.0f} s")
        report = json.loads(listeners.communicate()[0])
    print(f"\nTen minutes took {', '.join(times)} beside these listeners: {report}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with serving(SERVER) as server:
        speak = partial(stream, server.url, sample_rate=WHISPER_RATE, seed=1)
        commands, spoken = ([(speak(text), text) for text in texts] for texts in (COMMANDS, sentences()))
        commands = [clip for clip in commands if 1 <= len(clip[0]) / WHISPER_RATE <= 3]
        peer, long = Recogniser(), in_windows(spoken, 10)
        sides: dict[str, Transcribe] = {
            "Voxhall": partial(over_http, server.url),
            "transformers": peer.transcribe,
            "CTranslate2": converted(peer),
        }
        for side in sides.values():
            side([commands[0][0]])
        print("| Audio | Side | Seconds for each | Word error rate | Times as long as Voxhall |")
        print("|---|---|---|---|---|")
        compare(f"{len(commands)} clips of 1 to 3 s", sides, [[clip] for clip in commands], rounds)
        compare("Ten minutes", {name: sides[name] for name in ("Voxhall", "CTranslate2")}, [long], rounds)
        if data := os.environ.get("VOXHALL_TEST_DATA"):
            compare_errors(server.url, peer, Path(data) / "speech/ljspeech")
        beside_listeners(server.url, long)
    growth(spoken)
