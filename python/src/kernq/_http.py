"""Requests that find the leading scheduler and ride out its restart."""

import ssl
import time
import zlib
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import httpx
import numpy as np
from numpy.typing import NDArray

from kernq import _errors
from kernq._settings import Settings, is_loopback

# Seconds to keep trying a server that has never answered, and one that is restarting.
FIRST_CONTACT = 4
OUTAGE = 60

# Seconds for which an answer may stand still.
STALL = 30

# How often a download may break off without getting further than before.
FRUITLESS_TRIES = 20

# A scheduler checks the part of a download that it leaves out, at this rate or better.
SLOW_DISK_BYTES_PER_SECOND = 50 << 20

# Asked for this name, a scheduler answers TLS with the `local.pem` of its data folder.
LOCAL_NAME = "s0.kernq.invalid"


class Http:
    # Sending a file again costs less than asking whether it is there.
    is_near = False

    def __init__(self, settings: Settings) -> None:
        self._servers = list(settings.servers)
        # Equal for clients of one cluster.
        self.cluster = frozenset(settings.servers)
        self._has_answered = False
        self._is_local = settings.local_cert is not None
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {settings.token}"},
            verify=_trusted(settings),
            trust_env=not (self._is_local or all(map(is_loopback, settings.servers))),
            timeout=httpx.Timeout(STALL, connect=FIRST_CONTACT),
        )

    def close(self) -> None:
        self._client.close()

    def get(self, path: str, **query: Any) -> Any:
        given = {name: value for name, value in query.items() if value is not None}
        return self.request("GET", path, params=given).json()

    def items(self, path: str, **query: Any) -> Iterator[dict[str, Any]]:
        """Every item of a list, fetched a page at a time."""
        page = self.get(path, limit=10_000, **query)
        yield from page["items"]
        while page["next"] is not None:
            page = self.get(path, limit=10_000, cursor=page["next"], **query)
            yield from page["items"]

    def download(self, path: str) -> NDArray[np.uint8]:
        """An output, whole. After a cut or a restart, only the rest is fetched."""
        content = bytearray()
        crc = furthest = fruitless = 0
        options: dict[str, Any] = {}
        while True:
            try:
                with closing(self.request("GET", path, stream=True, **options)) as response:
                    if "Kernq-Resume" not in response.headers:
                        content, crc = bytearray(), 0
                    for piece in response.iter_bytes():
                        content += piece
                        crc = zlib.crc32(piece, crc)
                return np.frombuffer(content, np.uint8)
            except httpx.TransportError as error:
                size = len(content)
                fruitless = 0 if size > furthest else fruitless + 1
                furthest = max(furthest, size)
                if fruitless > FRUITLESS_TRIES:
                    raise self._unreachable(error) from error
                time.sleep(0.1 * fruitless)
                patience = STALL + size / SLOW_DISK_BYTES_PER_SECOND
                options = {
                    "headers": {"Kernq-Resume": f"{size},{crc}"},
                    "timeout": httpx.Timeout(patience, connect=FIRST_CONTACT),
                }
            except _errors.RefusedError as error:
                if error.status != httpx.codes.PRECONDITION_FAILED or not options:
                    raise
                # More tasks have succeeded since, or this one has run again.
                options = {}

    def request(
        self, method: str, path: str, stream: bool = False, **options: Any
    ) -> httpx.Response:
        """Tries again while no scheduler answers, unless that could do something twice."""
        repeatable = method != "POST" or "Idempotency-Key" in options.get("headers", {})
        failing_since = None
        while True:
            try:
                return self._attempt(method, path, stream, options)
            except (httpx.TransportError, _NotLeadingError) as error:
                unsent = (httpx.ConnectError, httpx.ConnectTimeout, _NotLeadingError)
                failing_since = failing_since or time.monotonic()
                patience = OUTAGE if self._has_answered else FIRST_CONTACT
                may_repeat = repeatable or isinstance(error, unsent)
                if not may_repeat or time.monotonic() - failing_since > patience:
                    raise self._unreachable(error) from error
            self._servers = self._servers[1:] + self._servers[:1]
            time.sleep(0.2)

    def _attempt(
        self, method: str, path: str, stream: bool, options: dict[str, Any]
    ) -> httpx.Response:
        if len(self._servers) > 1:
            # A frozen leader accepts connections and never answers, so ask something quick first.
            self._check(self._client.send(self._build("GET", "/healthz", timeout=2)))
        return self._check(self._client.send(self._build(method, path, **options), stream=stream))

    def _build(self, method: str, path: str, **options: Any) -> httpx.Request:
        url = httpx.URL(self._servers[0] + path)
        if self._is_local:
            port = url.port or (80 if url.scheme == "http" else 443)
            url = url.copy_with(scheme="https", port=port)
            options["extensions"] = {"sni_hostname": LOCAL_NAME}
        return self._client.build_request(method, url, **options)

    def _unreachable(self, error: Exception) -> _errors.UnreachableError:
        message = f"can't reach the scheduler at {self._servers[0]}: {error}"
        if self._is_local and "SSL" in str(error):
            message += (
                "; what listens there has not proved that it is the scheduler with your"
                " `local.pem`, so it got no token"
            )
        return _errors.UnreachableError(message)

    def _check(self, response: httpx.Response) -> httpx.Response:
        self._has_answered = True
        if response.is_success:
            return response
        response.read()
        refusal = refusal_in(response)
        raise _NotLeadingError(str(refusal)) if response.status_code in (502, 503) else refusal


def _trusted(settings: Settings) -> ssl.SSLContext:
    """As for the command line: one scheduler, or the given authority, or else the system's."""
    file = settings.local_cert or settings.ca
    try:
        return ssl.create_default_context(cafile=file)
    except OSError as error:
        raise _errors.KernqError(f"can't read certificates from {file}: {error}") from error


class _NotLeadingError(Exception):
    """A standby answered, or a scheduler whose store is away."""


def refusal_in(response: httpx.Response) -> _errors.RefusedError:
    status = response.status_code
    is_problem = response.headers.get("content-type", "").startswith("application/problem+json")
    problem = response.json() if is_problem and response.content else {}
    if faults := problem.get("errors"):
        return _errors.InvalidJobError(
            [_errors.Fault(fault["message"], fault["path"], fault["line"]) for fault in faults]
        )
    kinds = {
        401: _errors.UnauthorizedError,
        403: _errors.UnauthorizedError,
        404: _errors.NotFoundError,
    }
    detail = problem.get("detail", f"{response.url} answered {status}")
    return kinds.get(status, _errors.RefusedError)(detail, status)
