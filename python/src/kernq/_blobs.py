"""Sends files and arrays to the scheduler, unless it has them already."""

import hashlib
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from kernq._errors import NotFoundError
from kernq._http import Http

PIECE_BYTES = 1 << 20


class FilePieces:
    """Can be read more than once: for its digest, and for each try at sending it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            while piece := file.read(PIECE_BYTES):
                yield piece


class ArrayPieces:
    """An array as a `.npy` file, with no copy of it where it is in C order already."""

    def __init__(self, array: ArrayLike) -> None:
        if np.ma.is_masked(array):
            raise TypeError("a buffer has no mask: give the array's `filled(value)`")
        self._array = np.asarray(array, order="C")
        if self._array.dtype.kind not in "biufc":
            raise TypeError(f"a buffer holds numbers, not {self._array.dtype}")

    def __iter__(self) -> Iterator[bytes]:
        header = io.BytesIO()
        npy = np.lib.format
        npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(self._array))
        yield header.getvalue()
        data = self._array.reshape(-1).view(np.uint8)
        for start in range(0, data.size, PIECE_BYTES):
            yield data[start : start + PIECE_BYTES].tobytes()


def upload(http: Http, pieces: Iterable[bytes]) -> str:
    """Returns the blob's digest."""
    sha256 = hashlib.sha256()
    for piece in pieces:
        sha256.update(piece)
    digest = f"sha256:{sha256.hexdigest()}"
    try:
        http.request("HEAD", f"/v1/blobs/{digest}")
    except NotFoundError:
        http.request("PUT", f"/v1/blobs/{digest}", content=pieces, timeout=600)
    return digest
