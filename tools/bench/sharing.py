"""Measures a live caller beside greedy and silent ones, and the memory that costly inputs take, on Linux."""

from __future__ import annotations

import argparse
import json
import socket
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import numpy as np
from websockets.sync.client import ClientConnection, connect

from tools.shared.cloning import PATIENCE_SECONDS, ask, send, small_checkpoint, upload
from tools.shared.harness import (
    DEFAULT_VOICE,
    Server,
    free_port,
    from_pcm,
    sentences,
    serving,
    spread,
    voxhall,
)

SPEECH = "/v1/audio/speech"
AUDIBLE = 0.01
LARGEST_BODY = 32 << 20
CHAPTER_CHARS = 4500
CALLS = 20
AT_ONCE = 64
SETTLE_SECONDS = 5


def port_of(server: Server) -> int:
    return int(server.url.rsplit(":", 1)[1])


def open_socket(port: int) -> ClientConnection:
    return connect(f"ws://127.0.0.1:{port}/v1/audio/stream", proxy=None, open_timeout=PATIENCE_SECONDS)


def first_audio_ms(port: int) -> float:
    start = time.monotonic()
    connection = send(port, "POST", SPEECH, {"input": "Hello there.", "response_format": "pcm"})
    reply = connection.getresponse()
    if reply.status != 200:
        raise RuntimeError(f"the live caller got {reply.status}")
    opening = reply.read(2)
    waited = time.monotonic() - start
    silence = np.argmax(np.abs(from_pcm(opening + reply.read())) >= AUDIBLE) / 24_000
    connection.close()
    return float(waited + silence) * 1000


@contextmanager
def crowd(port: int, files: int, sockets: int, uploads: int) -> Iterator[None]:
    """Whole files, sockets that wait for text, and bodies that lack their last byte."""
    chapter = (" ".join(sentences()) * 2)[:CHAPTER_CHARS]
    with ExitStack() as held:
        for _ in range(uploads):
            line = held.enter_context(socket.create_connection(("127.0.0.1", port)))
            head = f"POST {SPEECH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {LARGEST_BODY}\r\n\r\n"
            line.sendall(head.encode() + b" " * (LARGEST_BODY - 1))
        for _ in range(sockets):
            held.enter_context(open_socket(port)).send(json.dumps({"text": "Hi", "continue": True}))
        for _ in range(files):
            held.callback(send(port, "POST", SPEECH, {"input": chapter, "stream": False}).close)
        time.sleep(2)
        yield
        stats = json.loads(ask(port, "GET", "/v1/stats")[1])
        if stats["active_sessions"] + stats["queued"] != files or stats["parked"] != sockets:
            raise RuntimeError(f"the crowd did not last: {stats}")


def wait_beside(port: int, *sizes: int) -> float:
    with crowd(port, *sizes):
        waits = []
        for _ in range(CALLS):
            waits.append(first_audio_ms(port))
            time.sleep(0.25)
    return median(waits)


def measure_waits(rounds: int) -> None:
    with serving(voxhall(DEFAULT_VOICE)) as server:
        crowds = [(0, 0, 0), (8, 0, 0), (80, 64, 34)]
        runs = [[wait_beside(port_of(server), *sizes) for sizes in crowds] for _ in range(rounds)]
    print("| Whole files, silent sockets, stalled uploads | First audio, ms |\n|---|---|")
    for index, sizes in enumerate(crowds):
        print(f"| {sizes} | {spread([run[index] for run in runs], 0)} |")
    print(
        f"\nThe last over the second, by round: {spread([run[2] / run[1] for run in runs], 2)}\n", flush=True
    )


def silent_flac(folder: Path, seconds: int) -> bytes:
    path = folder / f"{seconds}.flac"
    source = ["-f", "lavfi", "-i", "anullsrc=r=192000:cl=7.1", "-t", str(seconds), "-frame_size", "65535"]
    subprocess.run(["ffmpeg", "-v", "error", *source, path], check=True)
    return path.read_bytes()


def costly_inputs(port: int, wyoming: int, folder: Path) -> dict[str, Callable[[ExitStack], object]]:
    """Each gives its outcome, and leaves its connection open on the stack."""
    flacs = {seconds: silent_flac(folder, seconds) for seconds in (119, 125)}
    texts = {size: json.dumps({"text": "a" * (size << 20)}) for size in (31, 60)}
    header = b'{"type": "ping", "data": {"x": [' + b'{"":0},' * 590_000 + b"0]}}\n"

    def voice(seconds: int) -> int:
        return ask(port, "POST", "/v1/audio/voices", upload("pat", flacs[seconds]))[0]

    def message(held: ExitStack, size: int) -> str:
        line = held.enter_context(open_socket(port))
        line.send(texts[size])
        return str(json.loads(line.recv(PATIENCE_SECONDS))["error"])[:40]

    def event(held: ExitStack) -> str:
        line = held.enter_context(socket.create_connection(("127.0.0.1", wyoming), PATIENCE_SECONDS))
        try:
            line.sendall(header)
            return str(json.loads(line.makefile().readline())["type"])
        except ConnectionError:
            return "closed"

    return {
        "A FLAC of 8 channels at 192 kHz, 125 s": lambda _: voice(125),
        "The same, 119 s": lambda _: voice(119),
        "A 31 MiB message": lambda held: message(held, 31),
        "A 60 MiB message": lambda held: message(held, 60),
        "A 4 MB Wyoming header": event,
    }


def measure_input(server: Server, name: str, submit: Callable[[ExitStack], object]) -> None:
    # This resets the peak.
    Path(f"/proc/{server.pid}/clear_refs").write_text("5")
    before, start = server.memory_mb(), time.monotonic()
    with ExitStack() as held, ThreadPoolExecutor(AT_ONCE) as callers:
        outcomes = Counter(callers.map(submit, [held] * AT_ONCE))
        seconds = time.monotonic() - start
        time.sleep(SETTLE_SECONDS)
        memory = f"{before:.0f} | {server.peak_memory_mb():.0f} | {server.memory_mb():.0f}"
    first_audio_ms(port_of(server))
    print(f"| {name} | {dict(outcomes)} | {seconds:.1f} s | {memory} |", flush=True)


def measure_memory(cap: int) -> None:
    print(
        f"| {AT_ONCE} at once | Outcomes | All answered in | MB before | Peak | After |\n" + "|---" * 6 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        wyoming = free_port()
        models = f"{DEFAULT_VOICE},{small_checkpoint(Path(folder))}"
        flags = ["--wyoming-port", str(wyoming), "--data-dir", folder, "--kv-memory", "32"]
        with serving(["prlimit", f"--as={cap}", *voxhall(models), *flags]) as server:
            for name, submit in costly_inputs(port_of(server), wyoming, Path(folder)).items():
                measure_input(server, name, submit)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="0 measures only memory")
    parser.add_argument("--cap", type=int, default=2_000_000_000, help="bytes of address space")
    arguments = parser.parse_args()
    if arguments.rounds:
        measure_waits(arguments.rounds)
    measure_memory(arguments.cap)
