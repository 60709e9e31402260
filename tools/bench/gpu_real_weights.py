"""Runs Kokoro, Whisper and SmolLM2 on a card, beside Voxhall on the CPU and transformers on the same card."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import jiwer
import numpy as np
import torch
from openai import OpenAI
from transformers import AutoModelForCausalLM, AutoTokenizer

from tools.shared.harness import SMOLLM, Samples, Server, bench_server, serving, to_wav, voxhall
from tools.shared.intelligibility import TEXTS, WHISPER, WHISPER_RATE, Recogniser, resample, stream, words

QUESTION = [{"role": "user", "content": "Tell me a long story about a lighthouse keeper."}]
ANSWER_TOKENS = 100
KOKORO_RATE = 24_000
SECONDS = 3
WHISPER_HOP = 160
# In one unit of its log-mel spectrum.
WHISPER_DECIBELS = 40


def report(title: str, values: Iterable[float]) -> None:
    ordered = sorted(values)
    print(f"| {title} | {median(ordered):.4g} | {ordered[0]:.4g} to {ordered[-1]:.4g} |", flush=True)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def speak_whole(server: Server) -> list[Samples]:
    takes = (stream(server.url, text, voice="af_heart", stream=False) for text in TEXTS)
    return [resample(take, KOKORO_RATE) for take in takes]


def distance(whisper: Recogniser, found: Samples, wanted: Samples) -> float:
    """Rounding in the pitch lets phases drift apart, so waveforms cannot be compared."""
    spectra = whisper.processor(
        [found, wanted], sampling_rate=WHISPER_RATE, return_tensors="np"
    ).input_features
    return WHISPER_DECIBELS * float(np.abs(spectra[0] - spectra[1])[:, : len(wanted) // WHISPER_HOP].mean())


def measure_kokoro(server: Server, side: str, rounds: int) -> None:
    def bench(streams: int, phase: str) -> list[dict[str, float]]:
        flags = ["--voice", "af_heart", "--only", phase]
        return [bench_server(server, streams, SECONDS, *flags) for _ in range(rounds)]

    report(f"Kokoro {side}: first audio, ms", (run["first_audio_ms_p50"] for run in bench(1, "streaming")))
    report(f"Kokoro {side}: times real time", (run["x_realtime"] for run in bench(16, "throughput")))


def measure_whisper(client: OpenAI, peer: Recogniser, clips: list[Samples], rounds: int) -> None:
    def ours(clip: Samples) -> str:
        file = to_wav((clip.clip(-1, 1) * 32767).astype("<i2").tobytes(), WHISPER_RATE)
        heard = client.audio.transcriptions.create(model="whisper-1", language="en", file=("a.wav", file))
        return str(heard.text)

    sides: dict[str, Callable[[int], list[str]]] = {
        "Voxhall": lambda callers: list(ThreadPoolExecutor(callers).map(ours, clips)),
        "transformers": lambda callers: [
            text for at in range(0, len(clips), callers) for text in peer.transcribe(clips[at : at + callers])
        ],
    }
    seconds = sum(map(len, clips)) / WHISPER_RATE
    for name, transcribe in sides.items():
        errors = jiwer.wer(list(map(words, TEXTS)), list(map(words, transcribe(len(clips)))))
        report(f"Whisper in {name}: word error in Kokoro's speech, %", [100 * errors])
        for callers in (1, len(clips)):
            speeds = (seconds / timed(partial(transcribe, callers)) for _ in range(rounds))
            report(f"Whisper in {name}, {callers} at once: times real time", speeds)


def measure_chat(client: OpenAI, rounds: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    peer = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.bfloat16).to("cuda")

    def ours(_: int) -> str:
        answer = client.chat.completions.create(
            model=SMOLLM, messages=QUESTION, temperature=0, max_completion_tokens=ANSWER_TOKENS
        )
        assert answer.usage.completion_tokens == ANSWER_TOKENS
        return str(answer.choices[0].message.content)

    def theirs(callers: int) -> list[str]:
        prompts = tokenizer.apply_chat_template(
            [QUESTION] * callers, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        ).to("cuda")
        tokens = peer.generate(**prompts, do_sample=False, max_new_tokens=ANSWER_TOKENS)
        return list(tokenizer.batch_decode(tokens[:, -ANSWER_TOKENS:]))

    sides: dict[str, Callable[[int], list[str]]] = {
        "Voxhall": lambda callers: list(ThreadPoolExecutor(callers).map(ours, range(callers))),
        "transformers": theirs,
    }
    for name, answer in sides.items():
        print(f"| SmolLM2 in {name} | {answer(1)[0]!r} | |")
        for callers in (1, 32):
            speeds = (callers * ANSWER_TOKENS / timed(partial(answer, callers)) for _ in range(rounds))
            report(f"SmolLM2 in {name}, {callers} at once: tokens a second", speeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    kokoro, peer = voxhall("kokoro"), Recogniser()
    peer.model.to("cuda", torch.float16)
    print("| | Median | Range |\n|---|---|---|")
    with serving([*kokoro, "--device", "cpu", "--precision", "f32"]) as server:
        exact = speak_whole(server)
    with serving([*kokoro, "--device", "cpu"]) as server:
        measure_kokoro(server, "on the CPU", rounds)
    with serving([*kokoro, "--device", "cuda", "--asr-model", WHISPER, "--chat-model", SMOLLM]) as server:
        takes = speak_whole(server)
        distances = map(partial(distance, peer), takes, exact)
        report("Kokoro on the card: mean distance of log-mel from f32 on the CPU, dB", distances)
        measure_kokoro(server, "on the card", rounds)
        client = OpenAI(base_url=f"{server.url}/v1", api_key="unused")
        measure_whisper(client, peer, takes, rounds)
        measure_chat(client, rounds)


if __name__ == "__main__":
    main()
