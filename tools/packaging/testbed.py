"""What the tests of the packages and the fleet share: checks, and servers that end with the test."""

from __future__ import annotations

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

# Debian leaves these off the PATH of ordinary users.
SYSTEM_PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
PATIENCE_SECONDS = 90


def expect(holds: object, what: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {what}")
    print(f"ok: {what}".rstrip(), flush=True)


def run(*command: str | Path, given: str = "", environment: Mapping[str, str] | None = None) -> str:
    """Returns the standard output of a command that must succeed."""
    environment = environment or os.environ | {"PATH": SYSTEM_PATH}
    done = subprocess.run(command, input=given, capture_output=True, text=True, env=environment, timeout=300)
    if done.returncode:
        sys.exit(f"FAILED: {shlex.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


def is_listening(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), 5):
        return True
    return False


@dataclass
class Testbed:
    """Its programs get a home of their own and none of the user's variables, so they find no credentials."""

    folder: Path
    programs: Path
    servers: dict[str, subprocess.Popen[bytes]] = field(default_factory=dict)
    ports: set[int] = field(default_factory=set)
    leftovers: list[Path] = field(default_factory=list)

    @property
    def environment(self) -> dict[str, str]:
        return {
            "PATH": f"{self.programs}:{SYSTEM_PATH}",
            "HOME": str(self.folder),
            "TMPDIR": str(self.folder),
        }

    def port(self) -> int:
        """A free one, from below the range that the kernel gives to outgoing connections."""
        for port in sorted(set(range(20_000 + os.getpid() % 100 * 100, 32_000)) - self.ports):
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                self.ports.add(port)
                return port
        sys.exit("FAILED: no port is free")

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def run(self, *command: str | Path, given: str = "") -> str:
        return run(*command, given=given, environment=self.environment)

    def complaint(self, *command: str | Path, given: str = "") -> str:
        """What a command says as it fails, or nothing if it succeeds."""
        done = subprocess.run(
            command, input=given, capture_output=True, text=True, env=self.environment, timeout=60
        )
        return done.stderr if done.returncode else ""

    def start(self, name: str, *command: str | Path, variables: Mapping[str, str] | None = None) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            self.servers[name] = subprocess.Popen(
                command,
                cwd=self.folder,
                env={**self.environment, **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop(self, *names: str) -> None:
        for server in map(self.servers.pop, names):
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
                server.wait()

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def wait_until(self, what: str, holds: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            with suppress(OSError):
                if holds():
                    return
            failed = [name for name, server in self.servers.items() if server.poll()]
            if failed or time.monotonic() > deadline:
                sys.exit(f"FAILED: it never happened that {what}; servers that failed: {failed}")
            time.sleep(0.05)

    def expect_only_loopback(self) -> None:
        groups = {server.pid for server in self.servers.values()}
        listeners = set()
        for line in self.run("ss", "-Hlntp").splitlines():
            with suppress(ProcessLookupError):
                if any(os.getpgid(int(pid)) in groups for pid in re.findall(r"pid=(\d+)", line)):
                    listeners.add(line.split()[3])
        others = [address for address in listeners if not address.startswith("127.")]
        expect(
            listeners and not others, f"all {len(listeners)} listening ports are on loopback {others or ''}"
        )


@contextmanager
def testbed(programs: Path) -> Iterator[Testbed]:
    with tempfile.TemporaryDirectory(prefix="voxhall-") as folder:
        bed = Testbed(Path(folder), programs)
        try:
            yield bed
        except BaseException:
            for name in bed.servers:
                print(f"The log of {name} ends:", *bed.log(name).splitlines()[-10:], sep="\n  ")
            raise
        finally:
            bed.stop(*bed.servers)
            for path in bed.leftovers:
                path.unlink(missing_ok=True)
