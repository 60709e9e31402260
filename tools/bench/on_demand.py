"""Has Kokoro and Whisper loaded, used and unloaded again and again beside Piper's listeners."""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from threading import Event
from typing import Any

from tools.shared.harness import BINARY, DEFAULT_VOICE, Server, sentences, serving, spread, voxhall

BYTES_PER_SECOND = 2 * 24_000
LONGEST_DRY_SECONDS = 0.02
SETTLING_SECONDS = 15
TEXT = "Turn on the kitchen light."


def post(url: str, body: bytes, media_type: str = "application/json") -> Any:
    return urllib.request.urlopen(urllib.request.Request(url, body, {"Content-Type": media_type}))


def listen(url: str, seed: int, stop: Event) -> list[tuple[float, float]]:
    """Each reply's first audio, and the longest that its player ran dry."""
    rng, texts, replies = random.Random(seed), sentences(), []
    time.sleep(rng.uniform(0, 5))
    while not stop.is_set():
        asked, first, dry, ends = time.monotonic(), 0.0, 0.0, 0.0
        body = json.dumps({"input": rng.choice(texts), "response_format": "pcm"}).encode()
        with post(f"{url}/v1/audio/speech", body) as reply:
            while chunk := reply.read1(1 << 20):
                now = time.monotonic()
                first, dry = (first, max(dry, now - ends)) if ends else (now - asked, 0.0)
                ends = max(ends, now) + len(chunk) / BYTES_PER_SECOND
        replies.append((first, dry))
        stop.wait(ends - time.monotonic())
    return replies


def extra_models(url: str) -> list[str]:
    with urllib.request.urlopen(f"{url}/health") as reply:
        return [entry["model"] for entry in json.load(reply)["devices"] if entry["model"] != DEFAULT_VOICE]


def megabytes(server: Server) -> tuple[float, float]:
    """What it has allocated, and that with the pages of the binary that it has read. Only Linux says."""
    status = Path(f"/proc/{server.pid}/status").read_text()
    allocated, resident = (
        int(status.split(f"{name}:")[1].split()[0]) * 1024 / 1e6 for name in ("RssAnon", "VmRSS")
    )
    return allocated, resident


def cycle(server: Server) -> tuple[float, ...]:
    """The seconds for Kokoro's answer and for Whisper's, and the megabytes once both have gone."""
    start = time.monotonic()
    body = json.dumps({"input": TEXT, "model": "kokoro", "response_format": "wav", "stream": False})
    with post(f"{server.url}/v1/audio/speech", body.encode()) as reply:
        wav, spoken = reply.read(), time.monotonic()
    form = (
        b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n%b\r\n--edge--\r\n'
    )
    with post(
        f"{server.url}/v1/audio/transcriptions", form % wav, "multipart/form-data; boundary=edge"
    ) as reply:
        text, heard = json.load(reply)["text"], time.monotonic()
    if "kitchen" not in text:
        raise RuntimeError(f"Whisper heard {text!r}")
    while extra_models(server.url):
        time.sleep(0.2)
    time.sleep(1)
    return spoken - start, heard - spoken, *megabytes(server)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=20)
    parser.add_argument("--listeners", type=int, default=16)
    arguments = parser.parse_args()
    kokoro, stop = ["--kokoro-voices", os.environ["KOKORO_VOICES"]], Event()
    subprocess.run([BINARY, "pull", "kokoro", "whisper-base", *kokoro], check=True, stdout=subprocess.DEVNULL)
    with (
        serving([*voxhall(DEFAULT_VOICE), "--unload-after", "1", *kokoro]) as server,
        ThreadPoolExecutor(arguments.listeners) as pool,
    ):
        listeners = [pool.submit(listen, server.url, seed, stop) for seed in range(arguments.listeners)]
        try:
            samples = []
            for _ in range(SETTLING_SECONDS):
                time.sleep(1)
                samples.append(megabytes(server))
            before = [median(kind) for kind in zip(*samples[SETTLING_SECONDS // 2 :], strict=True)]
            cycles = [cycle(server) for _ in range(arguments.cycles)]
        finally:
            stop.set()
        peak = server.peak_memory_mb()
        replies = [reply for listener in listeners for reply in listener.result()]

    speaking, hearing, *after = map(list, zip(*cycles, strict=True))
    firsts = sorted(1000 * first for first, _ in replies)
    print(f"Seconds to an answer, with the load: Kokoro {spread(speaking, 1)}, Whisper {spread(hearing, 1)}")
    for name, first, later in zip(("Allocated", "Resident"), before, after, strict=True):
        ratios = spread([each / first for each in later], 2)
        print(f"{name}: {first:.0f} MB before, and {ratios} times that after")
    print(f"At most: {peak:.0f} MB")
    print(f"Gaps: {sum(dry > LONGEST_DRY_SECONDS for _, dry in replies)} in {len(replies)} replies")
    print(f"First audio: {median(firsts):.0f} ms, and {firsts[len(firsts) * 95 // 100]:.0f} at p95")


if __name__ == "__main__":
    main()
