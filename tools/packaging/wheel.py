"""Packs the binary as a Python wheel, which holds the command and no module."""

from __future__ import annotations

import base64
import hashlib
import platform
import re
import stat
import subprocess
import time
import zipfile
from pathlib import Path

from tools.packaging.licences import ROOT

SUMMARY = "A speech server that batches its callers and streams to each in time"
# The oldest that pip knows on every architecture.
LEAST_GLIBC_MINOR = 17


def platform_tag(binary: Path) -> str:
    """By the newest version of the C library that the binary asks for."""
    headers = subprocess.check_output(["objdump", "--private-headers", binary], text=True)
    minor = max(LEAST_GLIBC_MINOR, *map(int, re.findall(r"GLIBC_2\.(\d+)", headers)))
    return f"manylinux_2_{minor}_{platform.machine()}"


def pack_wheel(binary: Path, notices: str, version: str, folder: Path, when: int) -> Path:
    # From 0.2.0-rc.1 to 0.2.0rc1.
    version = re.sub(r"-(\w+)\.?(\d*)$", r"\1\2", version)
    name, tag = f"voxhall-{version}", f"py3-none-{platform_tag(binary)}"
    licences = {path.name: path.read_text() for path in sorted(ROOT.glob("LICENSE-*"))}
    licences["THIRD-PARTY-LICENSES"] = notices
    metadata = [
        "Metadata-Version: 2.4",
        "Name: voxhall",
        f"Version: {version}",
        f"Summary: {SUMMARY}",
        *(f"License-File: {file}" for file in licences),
        "Description-Content-Type: text/markdown",
        "",
        (ROOT / "README.md").read_text(),
    ]
    about = {
        "METADATA": "\n".join(metadata),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: voxhall\nRoot-Is-Purelib: false\nTag: {tag}\n",
        **{f"licenses/{file}": text for file, text in licences.items()},
    }
    command, record = f"{name}.data/scripts/voxhall", f"{name}.dist-info/RECORD"
    files = {command: binary.read_bytes()}
    files |= {f"{name}.dist-info/{file}": text.encode() for file, text in about.items()}
    lines = [f"{path},sha256={digest(content)},{len(content)}\n" for path, content in files.items()]
    files[record] = "".join([*lines, f"{record},,\n"]).encode()

    wheel = folder / f"{name}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, content in files.items():
            entry = zipfile.ZipInfo(path, time.gmtime(when)[:6])
            entry.external_attr = (stat.S_IFREG | (0o755 if path == command else 0o644)) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return wheel


def digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
