"""Sends mixed requests, with hang-ups and bad input, from four times as many callers as there are slots."""

from __future__ import annotations

import argparse
import base64
import json
import random
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from websockets.sync.client import connect

from tools.shared.cloning import PATIENCE_SECONDS, ask, clip, in_voice, send, small_checkpoint, upload
from tools.shared.harness import DEFAULT_VOICE, sentences, serving, voxhall

SLOTS, CALLERS, ROUNDS = 4, 16, 10
SPEECH = "/v1/audio/speech"
FORMATS = ["pcm", "wav", "mp3", "opus", "flac", "mulaw"]
BAD_BODIES = [
    b"{",
    b"\xff" * 100_000,
    {"input": ""},
    {"input": "a", "voice": "?"},
    {"input": "<break time='9'>"},
]
# From the second fifth of the run to the last, which allows for noise and not for a leak.
MOST_GROWTH = {"memory": 1.1, "threads": 1.25, "files": 1.25}


class RefusedError(Exception):
    """The server was full."""


def checked(reply: tuple[int, bytes], wanted: int = 200) -> bytes:
    if reply[0] == 429:
        raise RefusedError
    if reply[0] != wanted or not reply[1]:
        raise RuntimeError(f"{reply[0]}: {reply[1][:300]!r}")
    return reply[1]


def words(dice: random.Random) -> str:
    return " ".join(dice.choice(sentences()).split()[: dice.randint(1, 5)])


def audio(port: int, dice: random.Random) -> None:
    body = {"input": words(dice), "response_format": dice.choice(FORMATS), "stream": dice.random() < 0.7}
    checked(ask(port, "POST", SPEECH, body))


def events(port: int, dice: random.Random) -> None:
    body = {"input": words(dice), "stream_format": "sse", "timestamps": True}
    if b"speech.audio.done" not in checked(ask(port, "POST", SPEECH, body)):
        raise RuntimeError("the events had no end")


def websocket(port: int, dice: random.Random) -> None:
    with connect(f"ws://127.0.0.1:{port}/v1/audio/stream", proxy=None) as line:
        line.send(json.dumps({"text": words(dice), "continue": True}))
        line.send(json.dumps({"text": "."}))
        while isinstance(message := line.recv(PATIENCE_SECONDS), bytes):
            pass
    checked((429 if "capacity" in message else 200 if '"done"' in message else 500, message.encode()))


def fresh_clip(port: int, dice: random.Random) -> None:
    sound = base64.b64encode(clip(dice.randrange(10_000))).decode()
    checked(ask(port, "POST", SPEECH, in_voice(ref_audio=sound)))


def stored_voice(port: int, dice: random.Random) -> None:
    name = f"voice-{dice.getrandbits(64)}"
    checked(ask(port, "POST", "/v1/audio/voices", upload(name, clip(dice.randrange(10_000)))))
    try:
        checked(ask(port, "POST", SPEECH, in_voice(voice=name)))
    finally:
        checked(ask(port, "DELETE", f"/v1/audio/voices/{name}"))


def hang_up(port: int, dice: random.Random) -> None:
    connection = send(port, "POST", SPEECH, {"input": " ".join(sentences()), "stream": dice.random() < 0.5})
    time.sleep(dice.random() / 5)
    connection.close()


def bad_input(port: int, dice: random.Random) -> None:
    checked(ask(port, "POST", SPEECH, dice.choice(BAD_BODIES)), 400)


def broken_request(port: int, dice: random.Random) -> None:
    with socket.create_connection(("127.0.0.1", port)) as line:
        start = f"POST {SPEECH} HTTP/1.1\r\nContent-Length: 99\r\n\r\n{{".encode()
        line.sendall(dice.choice([dice.randbytes(200), start, start[:20]]))


KINDS: list[Callable[[int, random.Random], None]] = [
    *[audio] * 3,
    events,
    websocket,
    fresh_clip,
    stored_voice,
    hang_up,
    bad_input,
    broken_request,
]


def call(port: int, number: int) -> int:
    """Asks until it is let in, and says how often it was refused."""
    for refusals in range(PATIENCE_SECONDS * 5):
        dice = random.Random(number)
        try:
            dice.choice(KINDS)(port, dice)
            return refusals
        except RefusedError:
            time.sleep(0.2)
    raise RuntimeError("a request was never let in")


def usage(pid: int) -> dict[str, float]:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    memory, files = int(status["VmRSS"].split()[0]) * 1024 / 1e6, len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return {"memory": memory, "threads": int(status["Threads"]), "files": files}


def soak(port: int, pid: int, requests: int) -> None:
    print("| Requests | Refusals | Seconds | Memory, MB | Threads | Open files |\n|---|---|---|---|---|---|")
    rounds, size = [], requests // ROUNDS
    for first in range(0, size * ROUNDS, size):
        start = time.monotonic()
        with ThreadPoolExecutor(CALLERS) as callers:
            refusals = sum(callers.map(lambda number: call(port, number), range(first, first + size)))
        seconds = time.monotonic() - start
        time.sleep(0.5)
        rounds.append(usage(pid))
        figures = " | ".join(f"{value:.0f}" for value in [seconds, *rounds[-1].values()])
        print(f"| {first + size} | {refusals} | {figures} |", flush=True)

    stats = Counter(json.loads(checked(ask(port, "GET", "/v1/stats")))["scheduler"])
    print(
        "\n" + ", ".join(f"{stats[name]} {name}" for name in ["completed", "cancelled", "refused", "failed"])
    )
    if stats["active_sessions"] or stats["queued"]:
        raise RuntimeError("work was left in the engine")
    for name, most in MOST_GROWTH.items():
        early, late = (median(one[name] for one in part) for part in (rounds[2:4], rounds[-2:]))
        if late > most * early:
            raise RuntimeError(f"{name} grew from {early:.0f} to {late:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=5000)
    count = parser.parse_args().requests
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--max-streams", str(SLOTS), "--max-queue", str(SLOTS), "--asr-model", "none"]
        command = [
            *voxhall(f"{DEFAULT_VOICE},{small_checkpoint(Path(folder))}"),
            "--data-dir",
            folder,
            *flags,
        ]
        # Its log would be full of the length limits that random weights run into.
        with serving(command, {"VOXHALL_LOG": "error"}) as server:
            soak(int(server.url.rsplit(":", 1)[1]), server.pid, count)
