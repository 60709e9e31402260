"""Checks the release binary's speech through the official OpenAI client.

Whisper's word error rate is compared with the peer's, and the waveform with ONNX Runtime's.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import unicodedata

import numpy as np
from piper import PiperVoice, SynthesisConfig

from tools.shared import kokoro_peer
from tools.shared.harness import (
    DEFAULT_VOICE,
    HIGH_VOICE,
    Samples,
    serving,
    voice_path,
    voxhall,
)
from tools.shared.intelligibility import TEXTS, Recogniser, stream

OPENAI_RATE = 24_000
MAX_EXTRA_ERROR_POINTS = 1.0
MIN_DECIBELS = 50.0
# Voxhall fades each end of a sentence, and squeezes peaks above this level.
FADE_SAMPLES = 100
LIMITER_KNEE = 0.9


def agreement(ours: Samples, theirs: Samples) -> float:
    """In decibels, allowing for trimmed silence and one fixed gain."""
    if not 0 <= len(theirs) - len(ours) < len(ours):
        return 0.0
    ours, theirs = ours[FADE_SAMPLES:-FADE_SAMPLES], theirs[-len(ours) + FADE_SAMPLES : -FADE_SAMPLES]
    kept = np.abs(ours) < LIMITER_KNEE
    found, wanted = ours[kept].astype(float), theirs[kept].astype(float)
    wanted *= (found @ wanted) / (wanted @ wanted)
    return float(10 * np.log10((wanted @ wanted) / np.sum((found - wanted) ** 2)))


def reference(peer: PiperVoice, text: str) -> Samples:
    """ONNX Runtime's waveform without noise, for a text of one clause.

    The phonemes come from the system's eSpeak NG, since the one in piper-tts is another version.
    """
    command = ["espeak-ng", "-q", "--ipa", "-v", peer.config.espeak_voice, text]
    phonemes = unicodedata.normalize("NFD", subprocess.check_output(command, text=True).strip() + text[-1])
    no_noise = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    return np.asarray(peer.phoneme_ids_to_audio(peer.phonemes_to_ids(list(phonemes)), no_noise))


def check(name: str, recogniser: Recogniser, takes: int) -> bool:
    peer = PiperVoice.load(voice_path(name))
    rate = peer.config.sample_rate

    def piper(text: str) -> Samples:
        return np.concatenate([chunk.audio_float_array for chunk in peer.synthesize(text)])

    theirs = recogniser.error_rate(piper, rate, takes)
    with serving(voxhall(name)) as server:
        ours = recogniser.error_rate(lambda text: stream(server.url, text), OPENAI_RATE, takes)
    with serving([*voxhall(name), "--precision", "f32"]) as server:
        decibels = min(
            agreement(stream(server.url, text, temperature=0, sample_rate=rate), reference(peer, text))
            for text in TEXTS
            if "," not in text
        )
    with serving(voxhall(name), {"VOXHALL_ESPEAK": "absent", "VOXHALL_LOG": "error"}) as server:
        lexicon = recogniser.error_rate(lambda text: stream(server.url, text), OPENAI_RATE, takes)

    print(f"| {name} | {ours:.1f}% | {theirs:.1f}% | {lexicon:.1f}% | {decibels:.0f} dB |", flush=True)
    return ours <= theirs + MAX_EXTRA_ERROR_POINTS and decibels >= MIN_DECIBELS


def check_kokoro(recogniser: Recogniser) -> bool:
    """It has no noise, so one take is enough."""
    peer = kokoro_peer.Peer()
    ids = dict(zip(TEXTS, peer.encode(TEXTS), strict=True))
    theirs = recogniser.error_rate(lambda text: peer.speak(ids[text]), kokoro_peer.RATE, 1)
    with serving(voxhall("kokoro")) as server:
        ours = recogniser.error_rate(lambda text: stream(server.url, text), OPENAI_RATE, 1)
    print(f"| kokoro | {ours:.1f}% | {theirs:.1f}% | | |", flush=True)
    return ours <= theirs + MAX_EXTRA_ERROR_POINTS


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voices", nargs="*", default=[DEFAULT_VOICE, HIGH_VOICE, "kokoro"])
    parser.add_argument("--takes", type=int, default=5)
    arguments = parser.parse_args()
    whisper = Recogniser()
    print("| Voice | Voxhall | The peer | Voxhall without eSpeak NG | Worst waveform |")
    print("|---|---|---|---|---|")
    passed = [
        check_kokoro(whisper) if voice == "kokoro" else check(voice, whisper, arguments.takes)
        for voice in arguments.voices
    ]
    sys.exit(0 if all(passed) else 1)
