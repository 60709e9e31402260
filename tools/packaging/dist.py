"""Packs a built binary into a tarball, a wheel and, where dpkg is installed, a Debian package."""

from __future__ import annotations

import argparse
import email.utils
import gzip
import hashlib
import os
import platform
import shutil
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path
from string import Template

from tools.packaging import licences
from tools.packaging.licences import ROOT
from tools.packaging.wheel import pack_wheel

PACKAGE = ROOT / "deploy/package"
DOCS = "share/doc/voxhall"
TARBALL_COMPLETIONS = {
    "bash": "share/bash-completion/completions/voxhall",
    "fish": "share/fish/vendor_completions.d/voxhall.fish",
    "zsh": "share/zsh/site-functions/_voxhall",
}
DEBIAN_COMPLETIONS = TARBALL_COMPLETIONS | {"zsh": "share/zsh/vendor-completions/_voxhall"}


def output(*command: str | Path, folder: Path = ROOT) -> str:
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def source_time() -> int:
    """The time of every packed file, so that the same binary gives the same packages."""
    if given := os.environ.get("SOURCE_DATE_EPOCH"):
        return int(given)
    return int(output("git", "log", "-1", "--format=%ct") if (ROOT / ".git").exists() else time.time())


def fill_prefix(prefix: Path, binary: Path, notices: str, completions: dict[str, str]) -> None:
    write(prefix / "bin/voxhall", binary.read_bytes(), 0o755)
    subprocess.run(["strip", "--remove-section=.comment", prefix / "bin/voxhall"], check=True)
    for shell, name in completions.items():
        write(prefix / name, output(binary, "completions", shell) + "\n")
    write(prefix / "lib/systemd/system/voxhall.service", (PACKAGE / "voxhall.service").read_bytes())
    write(prefix / "lib/sysusers.d/voxhall.conf", (PACKAGE / "voxhall.sysusers").read_bytes())
    write(prefix / DOCS / "THIRD-PARTY-LICENSES", notices)
    for path in [ROOT / "README.md", *ROOT.glob("LICENSE-*"), *files_in(ROOT / "docs")]:
        write(prefix / DOCS / path.relative_to(ROOT), path.read_bytes())


def pack_tarball(stage: Path, binary: Path, notices: str, version: str, folder: Path) -> Path:
    prefix = stage / f"voxhall-{version}-{platform.machine()}-linux"
    fill_prefix(prefix, binary, notices, TARBALL_COMPLETIONS)
    unit = prefix / "lib/systemd/system/voxhall.service"
    write(unit, unit.read_text().replace("/usr/", "/usr/local/"))
    write(prefix / DOCS / "voxhall.yaml", (PACKAGE / "voxhall.yaml").read_bytes())
    tarball, when = folder / f"{prefix.name}.tar.gz", source_time()
    # With no entries for folders, unpacking leaves the owners and modes of those in /usr/local alone.
    with gzip.GzipFile(tarball, "wb", 6, mtime=when) as packed, tarfile.open(None, "w", packed) as archive:
        for path in files_in(prefix):
            entry = tarfile.TarInfo(str(path.relative_to(stage)))
            entry.size, entry.mode, entry.mtime = path.stat().st_size, path.stat().st_mode & 0o777, when
            with path.open("rb") as file:
                archive.addfile(entry, file)
    return tarball


def library_dependencies(stage: Path, binary: Path) -> str:
    # dpkg-shlibdeps runs only in something that looks like a source package.
    write(stage / "debian/control", "Source: voxhall\n\nPackage: voxhall\nArchitecture: any\n")
    return output("dpkg-shlibdeps", "-O", binary, folder=stage).removeprefix("shlibs:Depends=")


def pack_debian(stage: Path, binary: Path, notices: str, version: str, folder: Path) -> Path:
    root, when = stage / "debian/voxhall", source_time()
    # In Debian's order, only a tilde puts a pre-release before its release.
    version, architecture = version.replace("-", "~"), output("dpkg", "--print-architecture")
    name = os.environ.get("DEBFULLNAME", "The Voxhall authors")
    maintainer = f"{name} <{os.environ.get('DEBEMAIL', 'nobody@voxhall.invalid')}>"

    fill_prefix(root / "usr", binary, notices, DEBIAN_COMPLETIONS)
    write(root / "etc/voxhall/voxhall.yaml", (PACKAGE / "voxhall.yaml").read_bytes())
    write(root / "usr" / DOCS / "copyright", (PACKAGE / "debian/copyright").read_bytes())
    changelog = f"voxhall ({version}) unstable; urgency=medium\n\n  * Release {version}.\n\n"
    changelog += f" -- {maintainer}  {email.utils.formatdate(when).replace('-0000', '+0000')}\n"
    write(root / "usr" / DOCS / "changelog.gz", gzip.compress(changelog.encode(), mtime=0))

    kibibytes = sum(path.stat().st_size // 1024 + 1 for path in root.rglob("*"))
    write(root / "DEBIAN/md5sums", checksums("md5", files_in(root / "usr"), root))
    write(root / "DEBIAN/conffiles", (PACKAGE / "debian/conffiles").read_bytes())
    for script in ("postinst", "prerm", "postrm"):
        write(root / "DEBIAN" / script, (PACKAGE / "debian" / script).read_bytes(), 0o755)
    control = Template((PACKAGE / "debian/control").read_text()).substitute(
        version=version,
        architecture=architecture,
        maintainer=maintainer,
        kibibytes=kibibytes,
        libraries=library_dependencies(stage, root / "usr/bin/voxhall"),
    )
    write(root / "DEBIAN/control", control)

    package = folder / f"voxhall_{version}_{architecture}.deb"
    command = ["dpkg-deb", "--root-owner-group", "-Zxz", "--build", str(root), str(package)]
    subprocess.check_output(command, env=os.environ | {"SOURCE_DATE_EPOCH": str(when)})
    return package


def checksums(algorithm: str, files: list[Path], folder: Path) -> str:
    digests = (hashlib.new(algorithm, path.read_bytes(), usedforsecurity=False) for path in files)
    return "".join(f"{d.hexdigest()}  {p.relative_to(folder)}\n" for d, p in zip(digests, files, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path, help="where the packages go, in place of any earlier ones")
    arguments = parser.parse_args()
    binary, folder = arguments.binary.resolve(), arguments.folder.resolve()
    if platform.system() != "Linux":
        parser.error("packages are made for Linux only")
    os.umask(0o022)
    folder.mkdir(parents=True, exist_ok=True)
    for earlier in [
        *folder.glob("voxhall-*.tar.gz"),
        *folder.glob("voxhall-*.whl"),
        *folder.glob("voxhall_*.deb"),
    ]:
        earlier.unlink()

    version, notices = output(binary, "--version").split()[1], licences.report()
    with tempfile.TemporaryDirectory() as stage:
        packages = [pack_tarball(Path(stage), binary, notices, version, folder)]
        (stripped,) = Path(stage).glob("*/bin/voxhall")
        packages.append(pack_wheel(stripped, notices, version, folder, source_time()))
        if shutil.which("dpkg-shlibdeps"):
            packages.append(pack_debian(Path(stage), binary, notices, version, folder))
        else:
            print("Skipping the .deb, which needs dpkg-dev.")
    write(folder / "SHA256SUMS", checksums("sha256", packages, folder))
    for package in packages:
        print(f"{package} ({package.stat().st_size / 1e6:.0f} MB)")


if __name__ == "__main__":
    main()
