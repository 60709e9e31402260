"""Compiles the CUDA kernels to the PTX that the binary embeds. It needs no GPU and no toolkit."""

import ctypes
from collections.abc import Collection
from typing import Any

from tools.kernels import ptx


def strings(items: Collection[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(items))(*items)


class Nvrtc:
    def __init__(self) -> None:
        folder = ptx.NVIDIA / "cuda_nvrtc/lib"
        if not folder.is_dir():
            raise SystemExit("NVIDIA's package of NVRTC 12.0 is only for Linux on x86-64.")
        # NVRTC looks for this by name, and would not find it in pip's folder.
        ctypes.CDLL(str(next(folder.glob("libnvrtc-builtins.so.*"))))
        self.library = ctypes.CDLL(str(folder / "libnvrtc.so.12"))

    def call(self, name: str, *arguments: Any) -> None:
        if status := self.library[f"nvrtc{name}"](*arguments):
            raise SystemExit(f"nvrtc{name} failed with status {status}")

    def text(self, program: ctypes.c_void_p, kind: str) -> bytes:
        size = ctypes.c_size_t()
        self.call(f"Get{kind}Size", program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        self.call(f"Get{kind}", program, text)
        return text.value

    def compile(self, target: str) -> bytes:
        """A warning is an error."""
        program = ctypes.c_void_p()
        main = ((ptx.FOLDER / ptx.MAIN).read_bytes(), ptx.MAIN.encode())
        self.call("CreateProgram", ctypes.byref(program), *main, 0, None, None)
        flags = [*ptx.OPTIONS, f"--gpu-architecture=compute_{target}", f"--include-path={ptx.FOLDER}"]
        options = strings([flag.encode() for flag in flags])
        status = self.library.nvrtcCompileProgram(program, len(options), options)
        log = self.text(program, "ProgramLog").decode().strip()
        if status or log:
            raise SystemExit(log or f"NVRTC failed with status {status}")
        return self.text(program, "PTX")


if __name__ == "__main__":
    for target in ptx.TARGETS:
        ptx.write(target, Nvrtc().compile(target))
