"""Sends files and arrays to the scheduler, unless it has them already."""

import hashlib
import io
import json
import re
import secrets
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from kernq._arrays import PIECE_BYTES, ArrayPieces
from kernq._errors import NotFoundError
from kernq._http import Http

JOINED_PIECES = 64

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


Pieces = FilePieces | ArrayPieces


class Form:
    """A `multipart/form-data` body, which can be read once for each try at sending it."""

    def __init__(self, job_name: str, job: bytes, blobs: Mapping[str, str]) -> None:
        self._boundary = secrets.token_hex(16)
        self._parts: list[bytes | Pieces] = []
        self._add(f'name="job"; filename="{_quoted(job_name)}"', job)
        if blobs:
            self._add('name="blobs"', json.dumps(blobs).encode())

    def add_file(self, name: str, pieces: Pieces) -> None:
        self._add(f'name="{_quoted(name)}"', pieces)

    def headers(self) -> dict[str, str]:
        parts = (len(it) if isinstance(it, bytes) else it.size() for it in self._whole())
        kind = f"multipart/form-data; boundary={self._boundary}"
        return {"Content-Type": kind, "Content-Length": str(sum(parts))}

    def __iter__(self) -> Iterator[bytes | memoryview]:
        """Small pieces are joined, since each costs a packet."""
        small: list[bytes | memoryview] = []
        for part in self._whole():
            for piece in [part] if isinstance(part, bytes) else part:
                if len(piece) > SMALL_BYTES or len(small) > JOINED_PIECES:
                    yield from (b"".join(small), piece)
                    small = []
                else:
                    small.append(piece)
        yield b"".join(small)

    def _add(self, names: str, content: bytes | Pieces) -> None:
        head = f"--{self._boundary}\r\nContent-Disposition: form-data; {names}\r\n\r\n"
        self._parts += [head.encode(), content, b"\r\n"]

    def _whole(self) -> list[bytes | Pieces]:
        return [*self._parts, f"--{self._boundary}--\r\n".encode()]


def fits_a_form(name: str) -> bool:
    return name not in ("job", "blobs") and _quoted(name) == name


def _quoted(name: str) -> str:
    return re.sub(r'["\\\x00-\x1f]', "_", name)


def upload(http: Http, files: Mapping[str, Pieces]) -> dict[str, str]:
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


def _digest(pieces: Iterable[bytes | memoryview]) -> str:
    sha256 = hashlib.sha256()
    for piece in pieces:
        sha256.update(piece)
    return f"sha256:{sha256.hexdigest()}"


def _upload_one(http: Http, pieces: Iterable[bytes | memoryview]) -> str:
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
