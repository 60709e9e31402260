"""Has Whisper transcribe the audio that clients.py saved, and fails if any of it is unintelligible."""

from __future__ import annotations

import sys
from pathlib import Path

import jiwer

from tools.shared.harness import from_pcm
from tools.shared.intelligibility import Recogniser, words

MAX_ERROR_RATE = 0.15

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    text, files = words((folder / "text.txt").read_text()), sorted(folder.glob("*.pcm"))
    transcripts = Recogniser().transcribe([from_pcm(file.read_bytes()) for file in files])
    rates = [jiwer.wer(text, words(transcript)) for transcript in transcripts]
    for file, rate, transcript in zip(files, rates, transcripts, strict=True):
        print(f"{file.stem}: {rate:.0%} of words wrong:{transcript}")
    sys.exit(max(rates) > MAX_ERROR_RATE)
