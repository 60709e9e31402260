"""Assembles the embedded PTX for real cards, as their drivers will, and prints each kernel's registers.

It fails if the PTX is older than its sources, or if a kernel spills or keeps anything on the stack.
"""

import argparse
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tools.kernels import ptx

# The PTX for an A100, RTX 4090, H100 and RTX 5090. A 3060 has the 4090's limits, and a DGX Spark the 5090's.
ARCHITECTURES = {"sm_80": "80", "sm_89": "80", "sm_90a": "90a", "sm_120": "90"}
REPORT = re.compile(
    r"Function properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill"
    r" loads\s+ptxas info\s+: Used (\d+) registers"
)


class Usage(NamedTuple):
    registers: int
    local_bytes: int

    def __str__(self) -> str:
        return f"{self.registers}+{self.local_bytes}B" if self.local_bytes else str(self.registers)


def assemble(folder: Path, architecture: str) -> dict[str, Usage]:
    source = folder / f"{architecture}.ptx"
    source.write_bytes(ptx.read(ARCHITECTURES[architecture]))
    ptxas = ptx.NVIDIA / "cuda_nvcc/bin/ptxas"
    output = source.with_name(architecture)
    command = [str(ptxas), "--verbose", f"--gpu-name={architecture}", f"--output-file={output}", str(source)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode or "ptxas warning" in done.stderr:
        lines = [line for line in done.stderr.splitlines() if not line.startswith(("ptxas info", " "))]
        raise SystemExit("\n".join([f"The kernels do not assemble cleanly for {architecture}:", *lines]))
    found = REPORT.findall(done.stderr)
    return {name: Usage(int(registers), max(map(int, local))) for name, *local, registers in found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="*", help=f"some of {', '.join(ARCHITECTURES)}")
    architectures = parser.parse_args().architectures or list(ARCHITECTURES)
    if unknown := set(architectures) - set(ARCHITECTURES):
        parser.error(f"there is no PTX for {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        reports = list(pool.map(lambda architecture: assemble(Path(folder), architecture), architectures))

    names = sorted(re.findall(r"\.entry (\w+)", ptx.read(ptx.TARGETS[0]).decode()))
    if not names or any(name not in report for name in names for report in reports):
        raise SystemExit("ptxas did not report on every kernel.")
    table = [
        ["Registers", *architectures],
        *([name, *(str(each[name]) for each in reports)] for name in names),
    ]
    width = max(len(row[0]) for row in table)
    for name, *cells in table:
        print(name.ljust(width), *(cell.rjust(9) for cell in cells))
    if spilling := [name for name in names if any(report[name].local_bytes for report in reports)]:
        raise SystemExit(f"These kernels spill registers or use the stack: {', '.join(spilling)}")
    print(f"None of the {len(names)} kernels spills registers or uses the stack.")


if __name__ == "__main__":
    main()
