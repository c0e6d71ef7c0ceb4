"""Jobs with no server to set up."""

import os
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Unpack

from kernq import _settings
from kernq._client import Client, Options
from kernq._errors import KernqError
from kernq._job import Job
from kernq._private import PrivateHttp
from kernq._settings import StrPath

# The results that nobody can read any more are deleted once there are so many, or so large.
FORGOTTEN_JOBS = 256
FORGOTTEN_BYTES = 16 << 20


class _Shared:
    """The clients that this process shares."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._private: PrivateHttp | None = None
        self._remote: dict[_settings.Settings, Client] = {}
        self._users = 0
        self._forgotten: list[tuple[int, list[int]]] = []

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
            weakref.finalize(job, self._forgotten.append, (job.id, job._sizes)).atexit = False

    def _remote_client(self) -> Client | None:
        if not _settings.has_server():
            return None
        settings = _settings.find(None, None, None)
        if settings not in self._remote:
            self._remote[settings] = Client()
        return self._remote[settings]

    def _private_cluster(self) -> PrivateHttp:
        if self._private is None or not self._private.is_alive():
            self._private, self._forgotten = PrivateHttp(), []
        # A deletion could take away an input that another thread has just sent again.
        is_due = len(self._forgotten) >= FORGOTTEN_JOBS
        is_due = is_due or sum(sum(sizes) for _, sizes in self._forgotten) >= FORGOTTEN_BYTES
        while is_due and self._users == 0 and self._forgotten:
            with suppress(KernqError):
                Job(self._private, self._forgotten.pop()[0]).delete()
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
