"""The kernels' sources, and the PTX of them that is kept in the repository."""

import gzip
import hashlib
import sysconfig
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "crates/voxhall-kernels/cuda"
MAIN = "kernels.cu"
# There is a PTX for Ampere and Ada, one for Blackwell and later, and one that only Hopper runs.
TARGETS = ["80", "90", "90a"]
OPTIONS = ["--std=c++17", "--device-as-default-execution-space"]
# Where pip puts NVIDIA's packages.
NVIDIA = Path(sysconfig.get_path("purelib")) / "nvidia"


def sources() -> dict[str, bytes]:
    paths = [FOLDER / MAIN, *sorted(FOLDER.rglob("*.cuh"))]
    return {path.relative_to(FOLDER).as_posix(): path.read_bytes() for path in paths}


def header() -> bytes:
    """The PTX's first line, which says what it was made from."""
    digest = hashlib.sha256(repr((OPTIONS, sources())).encode()).hexdigest()
    return f"// Written by `make kernels` from sources with SHA-256 {digest}\n".encode()


def path_of(target: str) -> Path:
    return FOLDER / f"sm_{target}.ptx.gz"


def write(target: str, ptx: bytes) -> None:
    # With no name and no time in it, the same sources give the same file.
    with path_of(target).open("wb") as file, gzip.GzipFile("", "wb", fileobj=file, mtime=0) as packed:
        packed.write(header() + ptx)


def read(target: str) -> bytes:
    """Exits if the sources have changed since it was written."""
    path = path_of(target)
    ptx = gzip.decompress(path.read_bytes())
    if not ptx.startswith(header()):
        raise SystemExit(f"{path.name} is not from the present sources. Run `make kernels`, and commit it.")
    return ptx
