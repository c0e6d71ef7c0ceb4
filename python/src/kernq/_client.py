"""The way in."""

import dataclasses
import secrets
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, TypedDict, Unpack
from urllib.parse import quote

from kernq import _blobs, _settings
from kernq._arrays import ArrayPieces
from kernq._errors import Fault, InvalidJobError, KernqError
from kernq._http import Http
from kernq._job import Job
from kernq._settings import StrPath
from kernq._spec import Spec

# Files that are this few and this small together go with their job, which spares two requests.
ENCLOSED_FILES = 8
ENCLOSED_BYTES = 16 << 10
# A setting with more values than this would make the request's address too long.
LISTED_VALUES = 200


class Options(TypedDict, total=False):
    """Changes to a job. All but the tolerances, which are for `expect`, are as the flags."""

    params: Mapping[str, Any] | None
    queue: str | None
    priority: int | None
    require: str | None
    labels: Mapping[str, str] | None
    timeout: str | None
    devices: float | None
    device_memory: str | None
    cpus: int | None
    memory: str | None
    disk: str | None
    sanitize: bool | None
    rtol: float
    atol: float


class Client:
    """A connection to a cluster.

    What isn't given is found as the command line finds it: in `KERNQ_SERVER`, `KERNQ_TOKEN` and
    `KERNQ_CA`, then in what `kernq login` saved, then from a scheduler on this machine.
    """

    def __init__(
        self,
        server: str | Sequence[str] | None = None,
        token: str | None = None,
        ca: StrPath | None = None,
    ) -> None:
        self._http = Http(_settings.find(server, token, ca))
        # Set where the cluster outlasts this client, though its jobs don't.
        self._own_jobs: list[Job] | None = None

    @classmethod
    def _over(cls, http: Http, owns_it: bool = False) -> Self:
        client = cls.__new__(cls)
        client._http, client._own_jobs = http, None if owns_it else []
        return client

    def submit(
        self,
        spec: Mapping[str, Any] | StrPath,
        arrays: Mapping[str, Any] | None = None,
        expect: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Job:
        """Submits a job, given as a dict or as the path of its file, and returns at once.

        `arrays` fill the buffers so named, and `expect` gives what they must hold at the end.
        The files that a dict names are looked for in the working directory.
        """
        return self._submit(spec, arrays or {}, expect or {}, options, waits=False)

    def run(
        self,
        spec: Mapping[str, Any] | StrPath,
        arrays: Mapping[str, Any] | None = None,
        expect: Mapping[str, Any] | None = None,
        *,
        check: bool = True,
        **options: Unpack[Options],
    ) -> Job:
        """Submits a job and waits for it, as `Job.wait` does. Ctrl-C cancels it."""
        job = self._submit(spec, arrays or {}, expect or {}, options, waits=True)
        try:
            return job.wait(check=check)
        except KeyboardInterrupt:
            with suppress(KernqError):
                job.cancel()
            raise

    def job(self, id: int) -> Job:
        """A job that was submitted earlier."""
        return Job(self._http, self._http.get(f"/v1/jobs/{int(id)}")["id"])

    def jobs(self, state: str | None = None) -> list[dict[str, Any]]:
        """The jobs that the token may see, newest first."""
        return list(self._http.items("/v1/jobs", state=state))

    def devices(self) -> list[dict[str, Any]]:
        """The cluster's devices."""
        return list(self._http.items("/v1/devices"))

    def nodes(self) -> list[dict[str, Any]]:
        """The cluster's nodes, each with its state and its drivers' problems."""
        return list(self._http.items("/v1/nodes"))

    def drain(self, node: str, *, now: bool = False) -> None:
        """Gives a node no more work. With `now`, its running tasks go elsewhere too."""
        path = f"/v1/nodes/{quote(node, safe='')}/drain"
        self._http.request("POST", path, params={"now": _word(now)})

    def resume(self, node: str) -> None:
        """Gives a drained node work again."""
        self._http.request("POST", f"/v1/nodes/{quote(node, safe='')}/resume")

    def usage(self, since: str | None = None, by: str = "user") -> list[dict[str, Any]]:
        """Device time, core time and tasks, by user, queue or model. `since` is as in `"7d"`."""
        query = {"by": by} | ({"since": since} if since else {})
        return list(self._http.request("GET", "/v1/usage", params=query).json()["items"])

    def close(self) -> None:
        if self._own_jobs is None:
            self._http.close()
        # The newest first, since it may wait for an older one.
        while self._own_jobs:
            job = self._own_jobs.pop()
            for step in (job.cancel, job.delete):
                with suppress(KernqError):
                    step()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _submit(
        self,
        spec: Mapping[str, Any] | StrPath,
        arrays: Mapping[str, Any],
        expect: Mapping[str, Any],
        options: Options,
        waits: bool,
    ) -> Job:
        text, query = Spec(spec, options.get("params") or {}), _query(options)
        for name in [name for name, it in text.settings.items() if _count(it) > LISTED_VALUES]:
            text.sweep(name)
        query += [("set", f"{name}={_word(value)}") for name, value in text.settings.items()]
        files: dict[str, _blobs.Pieces] = {}
        for name, pieces in zip(arrays, map(ArrayPieces, arrays.values()), strict=True):
            files[text.fill(name, pieces.ending)] = pieces
        tolerances = {key: it for key, it in options.items() if key in ("rtol", "atol")}
        if not expect and any(it is not None for it in tolerances.values()):
            raise TypeError("rtol= and atol= go with expect=")
        for name, pieces in zip(expect, map(ArrayPieces, expect.values()), strict=True):
            files[text.expect(name, pieces.ending, tolerances)] = pieces
        files |= {name: _blobs.FilePieces(path) for name, path in text.files().items()}
        status = self._post(text, self._form(text, files), query, waits)
        for warning in status["warnings"]:
            warnings.warn(str(Fault(warning["message"], warning["path"])), stacklevel=3)
        job = Job(self._http, status["id"], status if waits else None)
        job._sizes.append(sum(pieces.size() for pieces in files.values()))
        if self._own_jobs is not None:
            self._own_jobs.append(job)
        return job

    def _form(self, text: Spec, files: Mapping[str, _blobs.Pieces]) -> _blobs.Form:
        size = sum(it.size() for it in files.values())
        encloses = self._http.is_near or (len(files) <= ENCLOSED_FILES and size <= ENCLOSED_BYTES)
        apart = {k: v for k, v in files.items() if not (encloses and _blobs.fits_a_form(k))}
        form = _blobs.Form(text.file_name, text.document(), _blobs.upload(self._http, apart))
        for name in files.keys() - apart.keys():
            form.add_file(name, files[name])
        return form

    def _post(
        self, text: Spec, form: _blobs.Form, query: list[tuple[str, str]], waits: bool
    ) -> Any:
        headers = form.headers() | {"Idempotency-Key": secrets.token_hex(16)}

        def post(query: list[tuple[str, str]]) -> Any:
            options: dict[str, Any] = {"content": form, "headers": headers, "timeout": 600}
            return self._http.request("POST", "/v1/jobs", params=query, **options).json()

        try:
            return post([*query, ("wait", "250ms")] if waits else query)
        except KeyboardInterrupt:
            # The job may be running by now, and the same key gives its id.
            if waits:
                with suppress(KernqError):
                    Job(self._http, post(query)["id"]).cancel()
            raise
        except InvalidJobError as error:
            if text.typed:
                raise
            # The lines are those of a document that the caller has never seen.
            faults = [dataclasses.replace(fault, line=None) for fault in error.faults]
            raise InvalidJobError(faults) from None


def _query(options: Options) -> list[tuple[str, str]]:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    apart = ("params", "labels", "rtol", "atol")
    query = [(key, _word(it)) for key, it in options.items() if key not in apart and it is not None]
    return query + [("label", f"{key}={it}") for key, it in (options.get("labels") or {}).items()]


def _count(value: object) -> int:
    match value:
        case list():
            return len(value)
        case {"start": int(start), "end": int(end), "step": int(step)}:
            return len(range(start, end, step))
    return 1


def _word(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case list():
            return ",".join(map(_word, value))
        case {"start": int(start), "end": int(end), "step": int(step)}:
            return _word(list(range(start, end, step)))
    return str(value)
