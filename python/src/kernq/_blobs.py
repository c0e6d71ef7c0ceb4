"""Sends files and arrays to the scheduler, unless it has them already."""

import hashlib
import io
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from kernq._errors import NotFoundError
from kernq._http import Http

PIECE_BYTES = 1 << 20

# Together they keep a tar of small files within what the scheduler takes.
SMALL_BYTES = 256 << 10
BATCH_FILES = 4096
BATCH_BYTES = 8 << 20


class FilePieces:
    """Can be read more than once: for its digest, and for each try at sending it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def size(self) -> int:
        return self._path.stat().st_size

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

    def size(self) -> int:
        return self._array.nbytes

    def __iter__(self) -> Iterator[bytes]:
        header = io.BytesIO()
        npy = np.lib.format
        npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(self._array))
        yield header.getvalue()
        data = self._array.reshape(-1).view(np.uint8)
        for start in range(0, data.size, PIECE_BYTES):
            yield data[start : start + PIECE_BYTES].tobytes()


def upload(http: Http, files: Mapping[str, FilePieces | ArrayPieces]) -> dict[str, str]:
    """Returns the digest of each file's blob. Small ones travel in batches."""
    digests: dict[str, str] = {}
    batch: dict[str, bytes] = {}
    batch_bytes = 0
    for name, pieces in files.items():
        if pieces.size() > SMALL_BYTES:
            digests[name] = _upload_one(http, pieces)
            continue
        content = b"".join(pieces)
        digests[name] = digest = _digest([content])
        batch[digest] = content
        batch_bytes += len(content)
        if len(batch) >= BATCH_FILES or batch_bytes >= BATCH_BYTES:
            _upload_batch(http, batch)
            batch, batch_bytes = {}, 0
    if batch:
        _upload_batch(http, batch)
    return digests


def _digest(pieces: Iterable[bytes]) -> str:
    sha256 = hashlib.sha256()
    for piece in pieces:
        sha256.update(piece)
    return f"sha256:{sha256.hexdigest()}"


def _upload_one(http: Http, pieces: Iterable[bytes]) -> str:
    digest = _digest(pieces)
    try:
        http.request("HEAD", f"/v1/blobs/{digest}")
    except NotFoundError:
        http.request("PUT", f"/v1/blobs/{digest}", content=pieces, timeout=600)
    return digest


def _upload_batch(http: Http, batch: dict[str, bytes]) -> None:
    # A question changes nothing, and the key tells `request` that it may be asked again.
    headers = {"Idempotency-Key": "question"}
    asked = {"digests": list(batch)}
    missing = http.request("POST", "/v1/blobs/missing", json=asked, headers=headers).json()
    if not missing["digests"]:
        return
    body = io.BytesIO()
    with tarfile.open(fileobj=body, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for digest in missing["digests"]:
            member = tarfile.TarInfo(digest)
            member.size = len(batch[digest])
            tar.addfile(member, io.BytesIO(batch[digest]))
    headers = {"Content-Type": "application/x-tar"}
    http.request("PUT", "/v1/blobs", content=body.getvalue(), headers=headers, timeout=600)
