"""Runs two replicas, SeaweedFS and HAProxy on loopback, with the settings that the Helm chart gives them."""

from __future__ import annotations

import argparse
import hashlib
import http.client
import json
import re
import secrets
import signal
import socketserver
import struct
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from tools.packaging import chart_test
from tools.packaging.chart_test import NAMESPACE, Objects
from tools.packaging.testbed import PATIENCE_SECONDS, Testbed, expect, is_listening, testbed
from tools.shared.harness import BINARY, DEFAULT_VOICE, sentences, voice_path

ROUTER, FIRST, SECOND = "127.0.0.1", "127.0.0.2", "127.0.0.3"
KEY, OTHER_KEY = secrets.token_hex(), secrets.token_hex()
SECRETS = {
    "keys": {"keys": f"{KEY} name=test\n{OTHER_KEY} name=other\n"},
    "s3": {"AWS_ACCESS_KEY_ID": secrets.token_hex(8), "AWS_SECRET_ACCESS_KEY": secrets.token_hex()},
}
DRAIN_DELAY = 1
SHORT_TEXT, LONG_TEXT = sentences()[0], " ".join(sentences())
SHORT_CALLERS, LONG_CALLERS, MOST_REQUESTS_EACH = 4, 4, 500
TEST_SECONDS = 900


@dataclass
class Reply:
    status: int
    request_id: str
    body: bytes
    ended: float


class Lookup(socketserver.BaseRequestHandler):
    """Answers DNS queries as a cluster does for a headless Service."""

    name = f"voxhall-replicas.{NAMESPACE}.svc.cluster.local"
    addresses = [FIRST, SECOND]

    def handle(self) -> None:
        query, sender = self.request
        question = query[12 : query.index(0, 12) + 5]
        labels = b"".join(bytes([len(label)]) + label for label in self.name.encode().split(b"."))
        found = list(self.addresses) if question == labels + b"\0" + struct.pack("!HH", 1, 1) else []
        answer = query[:2] + struct.pack("!5H", 0x8580, 1, len(found), 0, 0) + question
        for address in found:
            answer += struct.pack("!3HIH", 0xC00C, 1, 1, 5, 4) + IPv4Address(address).packed
        sender.sendto(answer, self.client_address)


@contextmanager
def sending(
    host: str, port: int, method: str, path: str, body: bytes = b"", headers: dict[str, str] | None = None
) -> Iterator[http.client.HTTPResponse]:
    with closing(http.client.HTTPConnection(host, port, PATIENCE_SECONDS)) as connection:
        connection.request(method, path, body or None, headers or {})
        with connection.getresponse() as response:
            yield response


def finish(response: http.client.HTTPResponse) -> Reply:
    """Raises an error if the body is cut short."""
    return Reply(response.status, response.getheader("X-Request-Id", ""), response.read(), time.monotonic())


def get(host: str, port: int, path: str) -> Reply:
    with sending(host, port, "GET", path) as response:
        return finish(response)


def speech(text: str, **fields: object) -> bytes:
    return json.dumps({"input": text, "response_format": "pcm", "seed": 1, **fields}).encode()


def bearer(key: str = KEY) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"}


@dataclass
class Fleet:
    bed: Testbed
    objects: Objects
    port: int
    metrics_port: int

    def start_pod(self, name: str, deployment: str, program: str | Path, changes: dict[str, str]) -> None:
        """Runs a Deployment's container as a process, with its volumes in a folder."""
        pod = self.objects[f"Deployment/{deployment}"]["spec"]["template"]["spec"]
        (container,), volumes = pod["containers"], {volume["name"]: volume for volume in pod["volumes"]}
        for mount in container["volumeMounts"]:
            (self.bed.folder / f"{name}{mount['mountPath']}").mkdir(parents=True, exist_ok=True)
            volume = volumes[mount["name"]]
            files = SECRETS[volume["secret"]["secretName"]] if "secret" in volume else {}
            if "configMap" in volume:
                files = self.objects[f"ConfigMap/{volume['configMap']['name']}"]["data"]
            for file, text in files.items():
                self.bed.write(f"{name}{mount['mountPath']}/{file}", text)

        def moved(value: str) -> str:
            is_mounted = value.startswith(("/etc/voxhall", "/var/cache/voxhall", "/var/lib/voxhall"))
            return f"{self.bed.folder}/{name}{value}" if is_mounted else value

        def value(variable: Any) -> str:
            secret = variable.get("valueFrom", {}).get("secretKeyRef")
            return SECRETS[secret["name"]][secret["key"]] if secret else moved(variable["value"])

        variables = {variable["name"]: value(variable) for variable in container["env"]}
        self.bed.start(name, program, *map(moved, container["args"]), variables=variables | changes)

    def start_replica(self, host: str, models: list[Path]) -> None:
        changes = {"VOXHALL_HOST": host, "VOXHALL_MODEL": ",".join(map(str, models)), "HF_HUB_OFFLINE": "1"}
        changes |= {"VOXHALL_PORT": str(self.port), "VOXHALL_METRICS_PORT": str(self.metrics_port)}
        # One core each keeps the long streams going until well into a drain.
        self.start_pod(host, "voxhall", BINARY.resolve(), changes | {"RAYON_NUM_THREADS": "1"})
        self.bed.wait_until(f"{host} was ready", lambda: self.probe(host, "startup") == 200)

    def start_router(self, nameserver: int) -> None:
        (container,) = self.objects["Deployment/voxhall-router"]["spec"]["template"]["spec"]["containers"]
        (replicas,) = (variable["value"] for variable in container["env"] if variable["name"] == "REPLICAS")
        changes = {"BIND": f"{ROUTER}:{self.port}", "STATUS_BIND": f"{ROUTER}:{self.metrics_port}"}
        changes |= {"REPLICAS": replicas.replace(":8000", f":{self.port}")}
        changes |= {"NAMESERVER": f"127.0.0.1:{nameserver}"}
        self.start_pod("router", "voxhall-router", "haproxy", changes)
        self.wait_for_routes(2)

    def wait_for_routes(self, count: int) -> None:
        line = f'haproxy_backend_active_servers{{proxy="replicas"}} {count}\n'
        self.bed.wait_until(f"the router had {count} replicas", lambda: line in self.metrics(ROUTER))

    def probe(self, host: str, kind: str) -> int:
        (container,) = self.objects["Deployment/voxhall"]["spec"]["template"]["spec"]["containers"]
        return get(host, self.metrics_port, container[f"{kind}Probe"]["httpGet"]["path"]).status

    def metrics(self, host: str) -> str:
        return get(host, self.metrics_port, "/metrics").body.decode()

    def ask(self, host: str, method: str, path: str, body: bytes, headers: dict[str, str]) -> Reply:
        with sending(host, self.port, method, path, body, headers) as response:
            return finish(response)

    def speak(self, host: str, body: bytes, key: str = KEY) -> Reply:
        return self.ask(host, "POST", "/v1/audio/speech", body, bearer(key))

    def server_of(self, request_id: str) -> str:
        """The replica to which the router sent a request that has ended."""
        line = re.compile(rf"replica=(\S+) .* request_id={re.escape(request_id)}$", re.MULTILINE)
        self.bed.wait_until("the router logged a request", lambda: line.search(self.bed.log("router")))
        return str(line.findall(self.bed.log("router"))[0])


def start_storage(bed: Testbed, s3_port: int) -> None:
    keys = {
        "accessKey": SECRETS["s3"]["AWS_ACCESS_KEY_ID"],
        "secretKey": SECRETS["s3"]["AWS_SECRET_ACCESS_KEY"],
    }
    identity = {"name": "test", "credentials": [keys], "actions": ["Read", "Write", "List"]}
    config = bed.write("s3.json", json.dumps({"identities": [identity]}))
    ports = {part: bed.port() for part in ("master", "volume", "filer")} | {"s3": s3_port}
    flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"]
    flags += ["-s3", "-s3.port.iceberg=0", f"-s3.config={config}"]
    flags += ["-master.volumeSizeLimitMB=64", "-volume.max=32"]
    for part, port in ports.items():
        grpc_port = bed.port()
        flags += [f"-{part}.port={port}", f"-{part}.port.grpc={grpc_port}"]
        # No flag moves this one.
        bed.leftovers.append(Path(f"/tmp/seaweedfs-{part}-grpc-{grpc_port}.sock"))
    for part in ("filer", "s3"):
        flags.append(f"-{part}.localSocket={bed.folder}/{part}.sock")
    (bed.folder / "storage").mkdir()
    bed.start("seaweedfs", "weed", "server", "-dir=storage", *flags)
    bed.wait_until(
        "S3 refused a caller with no key", lambda: get("127.0.0.1", s3_port, "/voices").status == 403
    )
    # A bucket is a folder of the filer.
    with sending("127.0.0.1", ports["filer"], "POST", "/buckets/voices/") as response:
        expect(response.status == 201, "SeaweedFS has a bucket")


def check_voices(fleet: Fleet) -> None:
    clip = fleet.speak(ROUTER, speech(SHORT_TEXT, response_format="wav", stream=False)).body
    boundary = secrets.token_hex()
    form = b""
    for name, value in {'"name"': b"pat", '"audio_sample"; filename="pat.wav"': clip}.items():
        form += (
            f"--{boundary}\r\nContent-Disposition: form-data; name={name}\r\n\r\n".encode() + value + b"\r\n"
        )
    form += f"--{boundary}--\r\n".encode()
    headers = bearer() | {"Content-Type": f"multipart/form-data; boundary={boundary}"}

    # Random weights stop at random, and one long word may be said in any length of time.
    def word(seed: int) -> bytes:
        return speech("abcdefghij" * 25, voice="pat", seed=seed, temperature=2, top_k=0, stream=False)

    expect(fleet.speak(SECOND, word(0)).status == 400, "a replica refuses a voice that is not yet added")
    added = fleet.ask(FIRST, "POST", "/v1/audio/voices", form, headers)
    expect(added.status == 200, f"the other replica stores the voice (status {added.status})")
    seed = next((seed for seed in range(20) if fleet.speak(FIRST, word(seed)).status == 200), 0)
    own, shared = fleet.speak(FIRST, word(seed)), fleet.speak(SECOND, word(seed))
    is_same = own.status == shared.status == 200 and own.body and own.body == shared.body
    expect(is_same, f"both then speak it, with the same {len(shared.body)} bytes")
    expect(fleet.speak(SECOND, word(seed), OTHER_KEY).status == 400, "another API key cannot use it")
    removed = fleet.ask(SECOND, "DELETE", "/v1/audio/voices/pat", b"", bearer())
    is_gone = removed.status == 200 and fleet.speak(FIRST, word(seed)).status == 400
    expect(is_gone, "removed through one replica, it is gone from the other")


def check_routing(fleet: Fleet) -> None:
    expect(fleet.speak(ROUTER, speech(SHORT_TEXT), "wrong").status == 401, "a wrong key is refused")
    # It is never read, and is too long for the sockets to hold.
    with sending(ROUTER, fleet.port, "POST", "/v1/audio/speech", speech(LONG_TEXT * 20), bearer()) as held:
        held_id = held.getheader("X-Request-Id", "")
        chosen = {fleet.server_of(fleet.speak(ROUTER, speech("Hello.")).request_id) for _ in range(6)}
    busy = fleet.server_of(held_id)
    expect(chosen == {FIRST, SECOND} - {busy}, "while one replica has a stream, six requests go to the other")
    fleet.bed.wait_until(
        "a hang-up freed its slot", lambda: "\nvoxhall_slots_used 0\n" in fleet.metrics(busy)
    )
    print("ok: a hang-up reaches the replica through the router")


def check_drain(fleet: Fleet) -> None:
    bed, drained = fleet.bed, threading.Event()
    replica, usual = bed.servers[FIRST], fleet.speak(ROUTER, speech(SHORT_TEXT))

    def keep_asking() -> list[Reply]:
        replies: list[Reply] = []
        while len(replies) < MOST_REQUESTS_EACH and not drained.wait(0.1):
            replies.append(fleet.speak(ROUTER, speech(SHORT_TEXT)))
        return replies

    def open_stream(started: threading.Event) -> Reply:
        with sending(ROUTER, fleet.port, "POST", "/v1/audio/speech", speech(LONG_TEXT), bearer()) as response:
            started.set()
            return finish(response)

    with ThreadPoolExecutor(SHORT_CALLERS + LONG_CALLERS) as pool:
        try:
            streams = []
            for started in (threading.Event() for _ in range(LONG_CALLERS)):
                streams.append(pool.submit(open_stream, started))
                bed.wait_until("a stream started", started.is_set)
            callers = [pool.submit(keep_asking) for _ in range(SHORT_CALLERS)]
            time.sleep(0.5)
            replica.terminate()
            bed.wait_until("the replica was unready", lambda: fleet.probe(FIRST, "readiness") == 503)
            expect(fleet.probe(FIRST, "liveness") == 200, "after SIGTERM a replica is unready, but alive")
            bed.wait_until("its port closed", lambda: not is_listening(FIRST, fleet.port))
            closed = time.monotonic()
            # As with a cluster's cache, DNS is the last to know.
            fleet.wait_for_routes(1)
            Lookup.addresses.remove(FIRST)
            expect(replica.wait(PATIENCE_SECONDS) == 0, "it exits with status 0")
            time.sleep(1)
        finally:
            drained.set()
    long = [stream.result() for stream in streams]
    short = [reply for caller in callers for reply in caller.result()]

    is_whole = all(reply.status == 200 and reply.body == usual.body for reply in short)
    expect(short and is_whole, f"{len(short)} short streams during the drain have the usual bytes")
    late = [reply.ended - closed for reply in long if fleet.server_of(reply.request_id) == FIRST]
    is_late = 0 < len(late) < len(long) and min(late) > 0
    expect(
        is_late, f"{len(late)} long streams went on for {min(late, default=0):.0f} s after its port closed"
    )
    takes = {(reply.status, hashlib.sha256(reply.body).digest()) for reply in long}
    expect(len(takes) == 1 and long[0].status == 200, "they have the same bytes as the other replica's")


def check_return(fleet: Fleet, models: list[Path]) -> None:
    fleet.start_replica(FIRST, models)
    Lookup.addresses.append(FIRST)
    fleet.wait_for_routes(2)
    chosen = {fleet.server_of(fleet.speak(ROUTER, speech("Hello.")).request_id) for _ in range(4)}
    expect(chosen == {FIRST, SECOND}, "a new replica gets requests once it is in DNS")

    router = fleet.bed.servers["router"]
    with sending(ROUTER, fleet.port, "POST", "/v1/audio/speech", speech(LONG_TEXT), bearer()) as response:
        router.send_signal(signal.SIGUSR1)
        is_served = fleet.speak(ROUTER, speech("Hello.")).status == 200
        fleet.bed.wait_until("the router's port closed", lambda: not is_listening(ROUTER, fleet.port))
        is_whole = finish(response).status == 200
    expect(is_served and is_whole and router.wait(PATIENCE_SECONDS) == 0, "a router drains too")


def check_metrics(fleet: Fleet) -> None:
    metrics = fleet.metrics(SECOND)
    fleet.bed.run("promtool", "check", "metrics", given=metrics)
    expect(
        "\nvoxhall_slot_use_ratio " in metrics, "promtool accepts /metrics, which has the autoscaler's gauge"
    )
    logs = "".join(map(fleet.bed.log, ("router", FIRST, SECOND)))
    private = (KEY, OTHER_KEY, SECRETS["s3"]["AWS_SECRET_ACCESS_KEY"], SHORT_TEXT)
    expect(not any(text in logs for text in private), "the logs hold neither keys nor text")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with weed, etcd, helm and the others")
    parser.add_argument("checkpoint", type=Path, help="a small Qwen3-TTS Base, which clones")
    arguments = parser.parse_args()
    models = [voice_path(DEFAULT_VOICE), arguments.checkpoint.resolve()]
    for number in (signal.SIGALRM, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda number, _: sys.exit(f"FAILED: {signal.strsignal(number)}"))
    signal.alarm(TEST_SECONDS)

    with testbed(arguments.programs.resolve()) as bed:
        chart_test.check_chart(bed)
        s3_port = bed.port()
        values = {
            "asrModel": "none",
            "apiKeys": {"existingSecret": "keys"},
            "voiceStore": {"url": "s3://voices/fleet", "endpoint": f"http://127.0.0.1:{s3_port}"},
            "drain": {"delay": DRAIN_DELAY, "timeout": PATIENCE_SECONDS},
            "settings": {"max_text_length": 2_000_000},
        }
        file = bed.write("values.json", json.dumps(values))
        objects = chart_test.install(bed, "voxhall", "--values", file, "--set=voiceStore.existingSecret=s3")
        bed.stop("kube-apiserver", "etcd")

        start_storage(bed, s3_port)
        fleet = Fleet(bed, objects, bed.port(), bed.port())
        for host in (FIRST, SECOND):
            fleet.start_replica(host, models)
        with socketserver.UDPServer(("127.0.0.1", 0), Lookup) as nameserver:
            threading.Thread(target=nameserver.serve_forever, daemon=True).start()
            fleet.start_router(nameserver.server_address[1])
            bed.expect_only_loopback()
            check_voices(fleet)
            check_routing(fleet)
            check_drain(fleet)
            check_return(fleet, models)
            check_metrics(fleet)
            nameserver.shutdown()


if __name__ == "__main__":
    main()
