"""Prints the licences of everything that others wrote in the binary. Arguments are cargo's feature flags."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import textwrap
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
LICENCE_FILE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
LICENCE_FOLDER = re.compile(r"\.?licen[cs]es", re.IGNORECASE)
UNBUILT_FOLDERS = {"benches", "debian", "examples", "tests"}
SOURCE_SUFFIXES = {".c", ".h", ".py", ".rs", ".sh", ".toml"}
RULE = "=" * 100

# What a crate holds beyond its own code, and a file that must be found for it.
BUNDLED = {
    "mp3lame-sys": ("the LAME MP3 encoder (www.mp3dev.org), under the GNU LGPL", "/COPYING"),
    "fdk-aac-sys": ("Fraunhofer's FDK AAC codec, whose own licence grants no patents", "aac/NOTICE"),
    "libmimalloc-sys": ("the mimalloc allocator, under the MIT licence", "mimalloc/LICENSE"),
    "ring": ("code from BoringSSL and fiat-crypto", "LICENSE-BoringSSL"),
    "utoipa-swagger-ui-vendored": ("Swagger UI, under Apache-2.0", "/NOTICE"),
    "hayro-font": ("Foxit's standard PDF fonts, under a BSD licence", "LICENSE_FOXIT"),
    "hayro-cmap": ("Adobe's character maps, under a BSD licence", "assets/LICENSE.txt"),
    "misaki-rs": ("the English lexicon of misaki, under Apache-2.0", "Apache-2.0"),
}
# A crate that ships no licence, and the one from its repository that does.
LICENSED_WITH = {"alloc-stdlib": "alloc-no-stdlib"}

Crate = dict[str, Any]


def output(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True)


def crates(flags: Sequence[str]) -> list[Crate]:
    """Build dependencies count too, because some of them put code or data into the binary."""
    # `cargo metadata` alone would add what the tests and the other members' features need.
    tree = output("cargo", "tree", "--locked", "-p", "voxhall", "-e", "no-dev", "--prefix", "none", *flags)
    used = {tuple(line.split()[:2]) for line in tree.splitlines()}
    host = output("rustc", "--print", "host-tuple").strip()
    metadata = output(
        "cargo", "metadata", "--locked", "--format-version=1", "--filter-platform", host, *flags
    )
    found = [crate for crate in json.loads(metadata)["packages"] if crate["source"]]
    found = [crate for crate in found if (crate["name"], f"v{crate['version']}") in used]
    return sorted(found, key=lambda crate: (crate["name"], crate["version"]))


def own_files(crate: Crate) -> Iterator[tuple[str, str]]:
    folder = Path(crate["manifest_path"]).parent
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if not path.is_file() or path.suffix in SOURCE_SUFFIXES or UNBUILT_FOLDERS & set(name.parts):
            continue
        if LICENCE_FILE.match(name.name) or LICENCE_FOLDER.fullmatch(name.parent.name):
            yield str(name), path.read_text("utf-8", errors="replace")
        elif path.suffix == ".zip" and crate["name"] in BUNDLED:
            with zipfile.ZipFile(path) as archive:
                for member in archive.namelist():
                    if member.partition("/")[2] in ("LICENSE", "NOTICE"):
                        yield member, archive.read(member).decode()


def standard_text(licence: str) -> str:
    if licence == "MIT":
        text = (ROOT / "LICENSE-MIT").read_text()
        return text[text.index("Permission is hereby granted") :]
    if licence == "Apache-2.0":
        return (ROOT / "LICENSE-APACHE").read_text().partition("END OF TERMS AND CONDITIONS")[0]
    shipped = Path(output("rustc", "--print", "sysroot").strip()) / f"share/doc/rust/licenses/{licence}.txt"
    return shipped.read_text("utf-8")


def notices(crate: Crate, used: Sequence[Crate]) -> list[tuple[str, str]]:
    name, declared = crate["name"], crate["license"] or ""
    holder = next((other for other in used if other["name"] == LICENSED_WITH.get(name)), crate)
    found = list(own_files(holder))
    # Some crates ship no licence of their own, only that of the code which they bundle, or none at all.
    if not any("/" not in file or LICENCE_FOLDER.fullmatch(file.split("/")[0]) for file, _ in found):
        choices = re.split(r" OR |/", declared)
        chosen = next((licence for licence in ("Apache-2.0", "MIT") if licence in choices), None)
        if chosen is None:
            sys.exit(f"{name} has no licence file, and there is no standard text for {declared!r}.")
        found.append((f"the standard text of {chosen}", standard_text(chosen)))
    if name == "misaki-rs":
        found.append(("the standard text of Apache-2.0", standard_text("Apache-2.0")))
    if "LGPL-3.0" in declared:
        found.append(("the GPL, to which the LGPL adds permissions", standard_text("GPL-3.0-or-later")))
    if name in BUNDLED and not any(file.endswith(BUNDLED[name][1]) for file, _ in found):
        sys.exit(f"{name} no longer has {BUNDLED[name][1]}. Find the licence of {BUNDLED[name][0]}.")
    return found


def report(flags: Sequence[str] = ()) -> str:
    used = crates(flags)
    lines = [
        "Third-party licences",
        "",
        "Voxhall is built from the Rust standard library (MIT OR Apache-2.0) and the crates below, a few of",
        "which only run during the build. Each is used unchanged, and its source is at the address given.",
        "Some hold the work of others:",
        "",
        *(f"  {crate['name']}: {BUNDLED[crate['name']][0]}" for crate in used if crate["name"] in BUNDLED),
    ]
    # Texts that differ only in their spacing are printed once.
    texts: dict[str, tuple[int, str]] = {}
    for crate in used:
        name, version = crate["name"], crate["version"]
        lines += ["", f"{name} {version}", f"  Licence: {crate['license'] or 'its own'}"]
        if crate["authors"]:
            lines += textwrap.wrap("  Authors: " + ", ".join(crate["authors"]), 100, subsequent_indent="    ")
        lines.append(f"  Source: https://crates.io/crates/{name}/{version}")
        for file, text in notices(crate, used):
            number, _ = texts.setdefault(" ".join(text.split()), (len(texts) + 1, text))
            lines.append(f"  Text {number}: {file}")
    for number, text in texts.values():
        lines += ["", RULE, f"Text {number}", RULE, "", text.strip("\n").rstrip()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(report(sys.argv[1:]).encode())
