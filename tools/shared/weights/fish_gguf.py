"""GGUF files of S2-pro: by s2.cpp's exporter, quantised by ggml, or random at the real size."""

from __future__ import annotations

import ctypes
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
from numpy.typing import NDArray

Q6_K = gguf.GGMLQuantizationType.Q6_K
BLOCK_VALUES, BLOCK_BYTES = gguf.GGML_QUANT_SIZES[Q6_K]


def export(checkout: Path, folder: Path) -> Path:
    path = folder / "s2-pro-f16.gguf"
    script = subprocess.check_output(["git", "-C", checkout, "show", "HEAD:quantize/unified_export_gguf.py"])
    places = ["--checkpoint-path", folder, "--codec-checkpoint-path", folder / "codec.pth", "--output", path]
    subprocess.run([sys.executable, "-", *map(str, places)], input=script, check=True, capture_output=True)
    return path


def header(path: Path) -> bytes:
    """The settings, and the names and shapes of the tensors."""
    with path.open("rb") as file:
        return file.read(gguf.GGUFReader(path).data_offset)


def is_quantised(name: str, shape: tuple[int, ...]) -> bool:
    return not name.startswith("c.") and len(shape) == 2 and shape[1] % BLOCK_VALUES == 0


def quantise(values: NDArray[Any]) -> NDArray[np.uint8]:
    """With ggml's own quantiser."""
    library = ctypes.CDLL(str(next((Path(llama_cpp.__file__).parent / "lib").glob("libggml-base.*"))))
    floats = np.ascontiguousarray(values, np.float32)
    blocks = np.empty((len(floats), floats.shape[1] // BLOCK_VALUES * BLOCK_BYTES), np.uint8)
    library.quantize_row_q6_K_ref(
        floats.ctypes.data_as(ctypes.c_void_p),
        blocks.ctypes.data_as(ctypes.c_void_p),
        ctypes.c_int64(floats.size),
    )
    return blocks


def write(
    path: Path, model: Path, tensors: Iterable[tuple[str, NDArray[Any]]], change: Callable[[str, Any], Any]
) -> None:
    """Has the settings of `model`, each passed through `change`. Bytes are taken for Q6_K."""
    writer = gguf.GGUFWriter(path, "fish-speech", use_temp_file=True)
    for key, field in gguf.GGUFReader(model).fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, change(key, field.contents()), *field.types)
    for name, values in tensors:
        writer.add_tensor(name, values, raw_dtype=Q6_K if values.dtype == np.uint8 else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def to_q6_k(source: Path) -> Path:
    path = source.with_name("s2-pro-q6_k.gguf")
    tensors = (
        (tensor.name, quantise(tensor.data) if is_quantised(tensor.name, tensor.data.shape) else tensor.data)
        for tensor in gguf.GGUFReader(source).tensors
    )
    write(path, source, tensors, lambda _, value: value)
    return path


def deepen(source: Path, path: Path, layers: int, fast_layers: int) -> None:
    """Repeats the first layer of each transformer, which makes a model of full width one of full size."""
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(source).tensors}
    for prefix, count in (("layers.", layers), ("fast_layers.", fast_layers)):
        for name in [name for name in tensors if name.startswith(f"{prefix}0.")]:
            tensors |= {name.replace(".0.", f".{index}.", 1): tensors[name] for index in range(count)}
    counts = {"fish-speech.block_count": layers, "fish_speech.fast_block_count": fast_layers}
    write(path, source, tensors.items(), lambda key, value: counts.get(key, value))
