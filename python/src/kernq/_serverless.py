"""Jobs with no server to set up."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Unpack

from kernq import _settings
from kernq._client import Client, Options
from kernq._errors import KernqError
from kernq._job import Job
from kernq._private import PrivateHttp
from kernq._settings import StrPath

# Of the jobs that nobody can read any more, a large one is deleted before the next call. So many
# small ones stay, since deleting one takes as long as running it.
LARGE_BYTES = 256 << 10
SMALL_JOBS_KEPT = 4000


class _Forgotten:
    def __init__(self) -> None:
        self._large: deque[int] = deque()
        self._small: deque[int] = deque()

    def add(self, id: int, sizes: list[int]) -> None:
        (self._large if sum(sizes) >= LARGE_BYTES else self._small).append(id)

    def next_to_delete(self) -> int | None:
        if self._large:
            return self._large.popleft()
        return self._small.popleft() if len(self._small) > SMALL_JOBS_KEPT else None


class _Shared:
    """The clients that this process shares."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._private: PrivateHttp | None = None
        self._remote: dict[_settings.Settings, Client] = {}
        self._users = 0
        self._forgotten = _Forgotten()

    @contextmanager
    def client(self, may_be_remote: bool) -> Iterator[Client]:
        with self._lock:
            client = self._remote_client() if may_be_remote else None
            client = client or Client._over(self._private_cluster())
            self._users += 1
        try:
            yield client
        finally:
            with self._lock:
                self._users -= 1

    def delete_with(self, job: Job) -> None:
        if job._http is self._private:
            weakref.finalize(job, self._forgotten.add, job.id, job._sizes).atexit = False

    def _remote_client(self) -> Client | None:
        if not _settings.has_server():
            return None
        settings = _settings.find(None, None, None)
        if settings not in self._remote:
            self._remote[settings] = Client()
        return self._remote[settings]

    def _private_cluster(self) -> PrivateHttp:
        if self._private is None or not self._private.is_alive():
            self._private, self._forgotten = PrivateHttp(), _Forgotten()
        # A deletion could take away an input that another thread has just sent again.
        while self._users == 0 and (id := self._forgotten.next_to_delete()):
            with suppress(KernqError):
                Job(self._private, id).delete()
        return self._private


_SHARED = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Shared.__init__(_SHARED))


def run(
    spec: Mapping[str, Any] | StrPath,
    arrays: Mapping[str, Any] | None = None,
    expect: Mapping[str, Any] | None = None,
    *,
    check: bool = True,
    **options: Unpack[Options],
) -> Job:
    """As `Client.run`, on the server that is set or else on this process's private cluster.

    There, a job's results last as long as the `Job` does.
    """
    with _SHARED.client(may_be_remote=True) as client:
        job = client.run(spec, arrays, expect, check=False, **options)
        _SHARED.delete_with(job)
        return job.wait(check=check)


def shared_client() -> Client:
    """The one that `run` uses."""
    with _SHARED.client(may_be_remote=True) as client:
        return client


def local(
    *,
    policy: StrPath | None = None,
    exclude: Sequence[str] = (),
    command_write: Sequence[StrPath] = (),
    command_network: bool = False,
) -> Client:
    """A client of a private cluster on this machine, whose jobs go when the client is closed.

    It is the one that `run` keeps warm. With any of these, which are as the flags of `kernq run`,
    it is a cluster of its own.
    """
    flags = [f"--exclude={it}" for it in exclude]
    flags += [f"--command-write={os.fspath(it)}" for it in command_write]
    flags += [f"--policy={os.fspath(policy)}"] if policy else []
    flags += ["--command-network"] if command_network else []
    if flags:
        return Client._over(PrivateHttp(flags), owns_it=True)
    with _SHARED.client(may_be_remote=False) as client:
        return client
