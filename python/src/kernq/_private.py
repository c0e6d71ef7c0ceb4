"""A throw-away cluster in a process of its own, which ends with this one."""

import http.client
import importlib.metadata
import json
import os
import shutil
import subprocess
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlencode, urlsplit

import httpx
import numpy as np
from numpy.typing import NDArray

from kernq._errors import KernqError, UnreachableError
from kernq._http import Http, refusal_in

# Seconds for which a connection is used again. The scheduler closes those that stay idle.
IDLE = 5
# Seconds for it to stop its tasks and remove its files.
CLOSING = 60


class PrivateHttp(Http):
    """The cluster never restarts, so it needs no second tries, and a plainer client is quicker."""

    is_near = True

    def __init__(self, flags: Sequence[str] = ()) -> None:
        # In a session of its own, it outlives a Ctrl-C.
        process = subprocess.Popen(
            [program(), "private-cluster", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._process, self._stop = process, weakref.finalize(self, _stop, process)
        self._idle: list[tuple[http.client.HTTPConnection, float]] = []
        assert process.stdout
        with process.stdout:
            line = process.stdout.readline()
        if not line:
            raise KernqError(f"kernq ended with status {process.wait()}, and said why on stderr")
        greeting = json.loads(line)
        self._address = urlsplit(greeting["server"]).netloc
        self.cluster = frozenset([greeting["server"]])
        self._headers = {"Authorization": f"Bearer {greeting['token']}"}
        _STARTED.add(self)

    def is_alive(self) -> bool:
        return self._stop.alive and self._process.poll() is None

    def close(self) -> None:
        for connection, _ in self._idle:
            connection.close()
        self._stop()

    def request(
        self, method: str, path: str, stream: bool = False, **options: Any
    ) -> httpx.Response:
        with self._exchange(method, path, options) as reply:
            return httpx.Response(reply.status, content=reply.read())

    def download(self, path: str) -> NDArray[np.uint8]:
        with self._exchange("GET", path, {}) as reply:
            content = np.empty(reply.length or 0, np.uint8)
            if reply.readinto(content.data) < content.size:
                raise http.client.IncompleteRead(b"")
            return content

    @contextmanager
    def _exchange(
        self, method: str, path: str, options: dict[str, Any]
    ) -> Iterator[http.client.HTTPResponse]:
        # Once it has ended, anybody may listen on its port.
        if not self.is_alive():
            raise UnreachableError("the private cluster has ended, or is another process's")
        headers, body = self._headers | options.get("headers", {}), options.get("content")
        if "json" in options:
            headers["Content-Type"], body = "application/json", json.dumps(options["json"])
        query = f"?{urlencode(options['params'])}" if options.get("params") else ""
        connection = self._connection()
        try:
            # A refusal may come before the whole body is sent.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, path + query, body, headers)
            reply = connection.getresponse()
            if reply.status >= http.HTTPStatus.BAD_REQUEST:
                refused = httpx.Response(
                    reply.status,
                    headers=reply.getheaders(),
                    content=reply.read(),
                    request=httpx.Request(method, path),
                )
                raise refusal_in(refused)
            yield reply
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | http.client.HTTPException):
                raise UnreachableError(f"the private cluster broke off: {error!r}") from error
            raise
        self._idle.append((connection, time.monotonic()))

    def _connection(self) -> http.client.HTTPConnection:
        while True:
            try:
                connection, since = self._idle.pop()
            except IndexError:
                return http.client.HTTPConnection(self._address)
            if time.monotonic() - since < IDLE:
                return connection
            connection.close()

    def _disown(self) -> None:
        """A forked child must neither end its parent's cluster nor keep it alive."""
        self._stop.detach()
        assert self._process.stdin
        self._process.stdin.close()


_STARTED: weakref.WeakSet[PrivateHttp] = weakref.WeakSet()


def _disown_all() -> None:
    for cluster in _STARTED:
        cluster._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


def program() -> str:
    """`KERNQ_PROGRAM`, or the one that came with this package, or the one on the `PATH`."""
    found = os.environ.get("KERNQ_PROGRAM") or _installed() or shutil.which("kernq")
    if not found:
        raise KernqError(
            "with no server this needs the `kernq` program: install the whole wheel, set"
            " KERNQ_PROGRAM, or name a server in KERNQ_SERVER"
        )
    return found


def _installed() -> str | None:
    with suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("kernq") or []:
            if file.name in ("kernq", "kernq.exe"):
                return str(file.locate())
    return None


def _stop(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    process.stdin.close()
    with suppress(subprocess.TimeoutExpired):
        process.wait(CLOSING)
