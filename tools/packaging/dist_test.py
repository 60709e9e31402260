"""Installs the wheel, the tarball and the .deb into temporary folders, and has each speak."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import numpy as np

from tools.packaging.testbed import expect, run
from tools.shared.harness import DEFAULT_VOICE, from_pcm, serving

TEXT = "The river ran past the old mill. Nobody on the bridge had seen the water so high before."
RATE = 24_000
# systemd rates a unit from 0, which is safest, to 100.
MOST_EXPOSURE = 20
CREDITED = ("LAME", "Fraunhofer", "Mozilla Public License", "opus-rs", "SmartBear", "misaki", "mimalloc")


def is_speech(pcm: bytes) -> bool:
    """It has the right length, and is loud in some tenths of a second and quiet in others."""
    samples, tenth = from_pcm(pcm), RATE // 10
    levels = np.std(samples[: len(samples) // tenth * tenth].reshape(-1, tenth), axis=1)
    return bool(4 < len(samples) / RATE < 7.5 and np.median(levels) > 0.02 > 4 * levels.min())


def check_speaks(name: str, binary: Path) -> None:
    say = [str(binary), "say", TEXT, "--seed", "1", "--format", "pcm", "--sample-rate", str(RATE)]
    expect(is_speech(subprocess.check_output(say)), f"{name}: `voxhall say` speaks")


def check_wheel(wheel: Path, environment: Path) -> None:
    run(sys.executable, "-m", "venv", environment)
    pip, binary = environment / "bin/pip", environment / "bin/voxhall"
    run(pip, "install", "--no-index", wheel)
    check_speaks("wheel", binary)
    run(pip, "uninstall", "--yes", "voxhall")
    expect(not binary.exists(), "wheel: uninstalling removes the command")


def check_installed(name: str, root: Path, prefix: Path) -> None:
    binary, unit = prefix / "bin/voxhall", prefix / "lib/systemd/system/voxhall.service"
    check_speaks(name, binary)

    (start,) = re.findall(r"^ExecStart=(.*)", unit.read_text(), re.MULTILINE)
    command = [f"{root}{word}" if word.startswith("/") else word for word in start.split()]
    with serving(command, {"XDG_DATA_HOME": str(root / "var/lib")}) as server:
        body = {"input": TEXT, "model": DEFAULT_VOICE, "response_format": "pcm", "seed": 1}
        with urllib.request.urlopen(f"{server.url}/v1/audio/speech", json.dumps(body).encode(), 60) as reply:
            expect(is_speech(reply.read()), f"{name}: the unit's command speaks, with the packaged settings")

    # The copy names the installed files, so that systemd can check that they exist.
    moved = root / unit.name
    moved.write_text(unit.read_text().replace(start, " ".join(command)))
    warnings = subprocess.check_output(["systemd-analyze", "verify", moved], stderr=subprocess.STDOUT)
    expect(unit.name not in warnings.decode(), f"{name}: systemd accepts the unit {warnings.decode()}")
    rating = run("systemd-analyze", "security", "--offline=true", f"--threshold={MOST_EXPOSURE}", moved)
    print(f"ok: {name}: exposure {rating.rpartition('voxhall.service: ')[2].split()[0]} of 10")

    (bash,) = prefix.glob("share/bash-completion/*/voxhall")
    completed = run("bash", "-c", '. "$0" && complete -p voxhall', bash)
    others = [*prefix.glob("share/zsh/*/_voxhall"), *prefix.glob("share/fish/*/voxhall.fish")]
    have_flags = len(others) == 2 and all("max-streams" in path.read_text() for path in others)
    expect(completed and have_flags, f"{name}: it has completions for three shells")
    notices = (prefix / "share/doc/voxhall/THIRD-PARTY-LICENSES").read_text()
    expect(all(word in notices for word in CREDITED), f"{name}: the bundled code is credited")


def check_tarball(tarball: Path, root: Path) -> None:
    prefix = root / "usr/local"
    prefix.mkdir(parents=True)
    run("tar", "-xf", tarball, "-C", prefix, "--strip-components=1")
    run("install", "-Dm644", prefix / "share/doc/voxhall/voxhall.yaml", root / "etc/voxhall/voxhall.yaml")
    check_installed("tarball", root, prefix)


def check_debian(package: Path, root: Path) -> None:
    print(run("lintian", "--fail-on", "error", package), end="")
    print("ok: deb: lintian finds no error")
    run("apt-get", "install", "--simulate", package)
    print(f"ok: deb: apt can satisfy {run('dpkg-deb', '--field', package, 'Depends').strip()}")

    (root / "var/lib/dpkg").mkdir(parents=True)
    dpkg = ["fakeroot", "dpkg", f"--root={root}", f"--log={root}/dpkg.log"]
    dpkg += ["--force-depends", "--force-script-chrootless"]
    run(*dpkg, "--install", package)
    link = root / "etc/systemd/system/multi-user.target.wants/voxhall.service"
    expect("voxhall:" in (root / "etc/passwd").read_text(), "deb: installing adds the user")
    expect(link.is_symlink(), "deb: installing enables the unit")
    check_installed("deb", root, root / "usr")

    settings = root / "etc/voxhall/voxhall.yaml"
    settings.write_text("port: 9000\n")
    run(*dpkg, "--install", package)
    expect(settings.read_text() == "port: 9000\n", "deb: an upgrade keeps changed settings")

    voices, models = root / "var/lib/voxhall/voices", root / "var/cache/voxhall/hub"
    for folder in (voices, models):
        folder.mkdir(parents=True, exist_ok=True)
    run(*dpkg, "--purge", "voxhall")
    is_gone = not any(map(os.path.lexists, (settings, models, link, root / "usr/bin/voxhall")))
    expect(is_gone and voices.exists(), "deb: purging removes all but the voices")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where dist.py put the packages")
    parser.add_argument("--only-wheel", action="store_true")
    arguments = parser.parse_args()
    packages = arguments.folder.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        check_wheel(next(packages.glob("voxhall-*.whl")), Path(scratch, "wheel"))
        if not arguments.only_wheel:
            check_tarball(next(packages.glob("voxhall-*.tar.gz")), Path(scratch, "tarball"))
            check_debian(next(packages.glob("voxhall_*.deb")), Path(scratch, "deb"))
