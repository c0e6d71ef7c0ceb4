"""Arrays of NumPy, PyTorch, CuPy and JAX, as files that the scheduler reads."""

import io
import json
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

PIECE_BYTES = 1 << 20

# The types that `.npy` can't name: kernq's name for each, and that of `.safetensors`.
NARROW_FLOATS = {
    "bfloat16": ("bf16", "BF16"),
    "float8_e4m3fn": ("f8e4m3", "F8_E4M3"),
    "float8_e5m2": ("f8e5m2", "F8_E5M2"),
}


class ArrayPieces:
    """An array as a file, with no copy of it where it is on the host and in C order already."""

    def __init__(self, array: Any) -> None:
        if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
            raise TypeError("a buffer has no mask: give the array's `filled(value)`")
        values, narrow = _on_host(array)
        self._data = values.reshape(-1).view(np.uint8)
        if narrow:
            self.ending, self._header = "safetensors", _tensor_header(narrow, values)
        else:
            self.ending, self._header = "npy", _npy_header(values.dtype, values.shape)

    def size(self) -> int:
        return len(self._header) + self._data.size

    def __iter__(self) -> Iterator[bytes | memoryview]:
        yield self._header
        for start in range(0, self._data.size, PIECE_BYTES):
            yield self._data[start : start + PIECE_BYTES].data


def dtype_name(dtype: Any) -> str:
    """What kernq calls a dtype or a scalar type of any of these libraries."""
    is_torch = type(dtype).__module__ == "torch"
    name = str(dtype).removeprefix("torch.") if is_torch else np.dtype(dtype).name
    if name in NARROW_FLOATS:
        return NARROW_FLOATS[name][0]
    plain = np.dtype(name)
    return "bool" if plain.kind == "b" else f"{plain.kind}{8 * plain.itemsize}"


def from_npy(file: NDArray[np.uint8]) -> NDArray[Any]:
    """The array in the bytes of a `.npy` file, which it shares."""
    length_bytes = 2 if file[6] == 1 else 4
    start = 8 + length_bytes + int.from_bytes(file[8 : 8 + length_bytes].data, "little")
    shape, dtype = _read_header(file[:start].tobytes())
    return np.frombuffer(file.data, dtype, math.prod(shape), start).reshape(shape)


def _on_host(array: Any) -> tuple[NDArray[Any], str | None]:
    """Its values in C order, and the name of their type if that is a narrow float."""
    library = type(array).__module__.partition(".")[0]
    if hasattr(array, "resolve_conj"):
        import torch  # type: ignore[import-not-found, unused-ignore]

        array = array.detach().resolve_conj().resolve_neg().cpu()
        if (name := str(array.dtype).removeprefix("torch.")) in NARROW_FLOATS:
            bits = array.view(torch.int16 if array.element_size() == 2 else torch.uint8)
            return np.asarray(bits, order="C"), name
    values = np.asarray(array.get() if library == "cupy" else array, order="C")
    if values.dtype.kind in "biufc" and values.dtype.type.__module__ == "numpy":
        return values, None
    if values.dtype.name in NARROW_FLOATS:
        return values, values.dtype.name
    if values.dtype.hasobject or not values.dtype.fields:
        raise TypeError(f"a buffer holds numbers, not {values.dtype}")
    return values, None


@lru_cache(256)
def _npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    facts = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, facts)
    return header.getvalue()


@lru_cache(256)
def _read_header(header: bytes) -> tuple[tuple[int, ...], np.dtype[Any]]:
    file, npy = io.BytesIO(header), np.lib.format
    is_short = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(file)
    return shape, dtype


def _tensor_header(name: str, values: NDArray[Any]) -> bytes:
    entry = {"dtype": NARROW_FLOATS[name][1], "shape": values.shape}
    text = json.dumps({"array": entry | {"data_offsets": [0, values.nbytes]}}).encode()
    return len(text).to_bytes(8, "little") + text
