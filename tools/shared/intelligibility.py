"""Gets speech through the official OpenAI client, and has Whisper count the words that are wrong."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import jiwer
import numpy as np
from openai import OpenAI
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from tools.shared.harness import Samples, from_pcm, sentences

WHISPER = "openai/whisper-base"
WHISPER_RATE = 16_000
TEXTS = sentences()[:20]


class Recogniser:
    def __init__(self) -> None:
        self.processor = WhisperProcessor.from_pretrained(WHISPER)
        self.model = WhisperForConditionalGeneration.from_pretrained(WHISPER)

    def transcribe(self, clips: list[Samples]) -> list[str]:
        features = self.processor(clips, sampling_rate=WHISPER_RATE, return_tensors="pt")
        spectra = features.input_features.to(self.model.device, self.model.dtype)
        tokens = self.model.generate(spectra, language="en")
        return list(self.processor.batch_decode(tokens, skip_special_tokens=True))

    def error_rate(self, speak: Callable[[str], Samples], rate: int, takes: int) -> float:
        """In percent, over several takes, since each take of a sentence differs."""
        heard = []
        for _ in range(takes):
            heard += self.transcribe([resample(speak(text), rate) for text in TEXTS])
        return 100 * float(jiwer.wer([words(text) for text in TEXTS * takes], [words(h) for h in heard]))


def words(text: str) -> str:
    return " ".join(re.findall(r"[a-z0-9']+", text.lower()))


def resample(audio: Samples, rate: int) -> Samples:
    length = len(audio) * WHISPER_RATE // rate
    return (np.fft.irfft(np.fft.rfft(audio), length) * length / len(audio)).astype(np.float32)


def stream(url: str, text: str, **extra: Any) -> Samples:
    speech = OpenAI(base_url=f"{url}/v1", api_key="unused").audio.speech.with_streaming_response
    with speech.create(
        model="tts-1", voice="alloy", input=text, response_format="pcm", extra_body=extra
    ) as response:
        return from_pcm(b"".join(response.iter_bytes()))
