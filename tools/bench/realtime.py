"""The time from the end of a person's speech to the first audio of its reply, beside a pipecat pipeline."""

from __future__ import annotations

import argparse
import asyncio
import base64
import json
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path

import numpy as np
from websockets.asyncio.client import connect

from tools.bench import realtime_peer
from tools.shared.caller import Caller, record
from tools.shared.chat_server import chat_server
from tools.shared.harness import DEFAULT_VOICE, SMOLLM, serving, socket_url, voxhall

SILENCE_MS = 500
MANY = 8
ROUNDS = 3
TURNS = [
    "Turn on the kitchen light.",
    "Set a timer for ten minutes.",
    "Can you book a table for two at the usual place?",
    "Remind me to call my sister tomorrow morning.",
    "Thank you very much.",
]
# It runs until it is cancelled.
Agent = Callable[[Caller], Coroutine[None, None, None]]


async def realtime(url: str, caller: Caller) -> None:
    detection = {"type": "server_vad", "silence_duration_ms": SILENCE_MS}
    session = {
        "instructions": "Answer in one short sentence.",
        "max_output_tokens": 24,
        "audio": {"input": {"turn_detection": detection, "transcription": {"language": "en"}}},
    }
    async with (
        connect(f"{socket_url(url)}/v1/realtime", max_size=None) as socket,
        asyncio.TaskGroup() as tasks,
    ):
        await socket.send(json.dumps({"type": "session.update", "session": session}))

        async def send() -> None:
            async for chunk in caller.microphone():
                await socket.send(
                    json.dumps(
                        {"type": "input_audio_buffer.append", "audio": base64.b64encode(chunk).decode()}
                    )
                )

        tasks.create_task(send())
        async for message in socket:
            event = json.loads(message)
            assert event["type"] != "error", event
            if event["type"] == "response.output_audio.delta":
                caller.hear(base64.b64decode(event["delta"]))


async def converse(agent: Agent, turns: list[bytes], delay: float) -> list[tuple[float, bool]]:
    """For each turn, the milliseconds beyond the silence, and whether its reply had a gap."""
    caller = Caller()
    async with asyncio.TaskGroup() as tasks:
        call = tasks.create_task(agent(caller))
        await asyncio.sleep(delay)
        results = [(1000 * await caller.ask(turn) - SILENCE_MS, await caller.listen()) for turn in turns]
        call.cancel()
    return results


async def measure(agent: Agent, turns: list[bytes], callers: int, seed: int) -> list[tuple[float, bool]]:
    """Each starts at a random time within the length of one exchange, and with a turn of their own."""
    delays = 1 + np.random.default_rng(seed).uniform(0, 6 if callers > 1 else 0, callers)
    calls = (
        converse(agent, turns[at % len(turns) :] + turns[: at % len(turns)], delay)
        for at, delay in enumerate(delays)
    )
    return [result for results in await asyncio.gather(*calls) for result in results]


def compare(sides: list[tuple[str, Agent, int]], turns: list[bytes], rounds: int) -> None:
    results: list[list[tuple[float, bool]]] = [[] for _ in sides]
    for seed in range(rounds):
        for (_, agent, callers), kept in zip(sides, results, strict=True):
            kept += asyncio.run(measure(agent, turns, callers, seed))
    for (name, _, callers), kept in zip(sides, results, strict=True):
        least, median, p95, most = np.percentile([time for time, _ in kept], [0, 50, 95, 100])
        gaps = f"{sum(has_gap for _, has_gap in kept)} of {len(kept)}"
        print(
            f"| {name} | {callers} | {median:.0f} ({least:.0f} to {most:.0f}) | {p95:.0f} | {gaps} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("whisper", type=Path, help="whisper-base, converted for CTranslate2")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    arguments = parser.parse_args()
    command = [*voxhall(DEFAULT_VOICE), "--asr-model", "openai/whisper-base"]
    print(
        "| Side | Callers | Milliseconds beyond the silence | p95 | Replies with a gap |\n" + "|---" * 5 + "|"
    )
    with chat_server() as model, serving(command + model.flags) as server:
        turns, ours = [record(server.url, text) for text in TURNS], partial(realtime, server.url)
        peer = partial(realtime_peer.agent, arguments.whisper, model.url, SILENCE_MS / 1000)
        compare(
            [("Voxhall", ours, 1), ("pipecat", peer, 1), ("Voxhall", ours, MANY)], turns, arguments.rounds
        )
    with serving([*command, "--chat-model", SMOLLM]) as server:
        sides: list[tuple[str, Agent, int]] = [
            ("Voxhall with SmolLM2", partial(realtime, server.url), count) for count in (1, MANY)
        ]
        compare(sides, turns, arguments.rounds)
