"""The way in."""

import dataclasses
import json
import uuid
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

from numpy.typing import ArrayLike

from kernq import _blobs, _settings
from kernq._errors import Fault, InvalidJobError
from kernq._http import Http
from kernq._job import Job
from kernq._settings import StrPath
from kernq._spec import Spec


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

    def submit(
        self,
        spec: Mapping[str, Any] | StrPath,
        arrays: Mapping[str, ArrayLike] | None = None,
        *,
        params: Mapping[str, int | float | bool | str] | None = None,
        queue: str | None = None,
        priority: int | None = None,
        require: str | None = None,
    ) -> Job:
        """Submits a job, given as a dict or as the path of its file, and returns at once.

        `arrays` fill the buffers so named. `params` change params or pin axes, as `--set` does.
        The files that a dict names are looked for in the working directory.
        """
        job = Spec(spec)
        made = {job.fill(name): _blobs.ArrayPieces(a) for name, a in (arrays or {}).items()}
        files = {name: _blobs.FilePieces(path) for name, path in job.files().items()}
        blobs = _blobs.upload(self._http, {**files, **made})
        query = {"queue": queue, "priority": priority, "require": require}
        pairs = [(name, value) for name, value in query.items() if value is not None]
        pairs += [("set", f"{name}={_word(value)}") for name, value in (params or {}).items()]
        status = self._post(job, blobs, pairs)
        for warning in status["warnings"]:
            warnings.warn(str(Fault(warning["message"], warning["path"])), stacklevel=2)
        return Job(self._http, status["id"])

    def job(self, id: int) -> Job:
        """A job that was submitted earlier."""
        return Job(self._http, self._http.get(f"/v1/jobs/{int(id)}")["id"])

    def jobs(self, state: str | None = None) -> list[dict[str, Any]]:
        """The jobs that the token may see, newest first."""
        return list(self._http.items("/v1/jobs", state=state))

    def devices(self) -> list[dict[str, Any]]:
        """The cluster's devices."""
        return list(self._http.items("/v1/devices"))

    def usage(self, since: str | None = None, by: str = "user") -> list[dict[str, Any]]:
        """Device time, core time and tasks, by user, queue or model. `since` is as in `"7d"`."""
        query = {"by": by} | ({"since": since} if since else {})
        return list(self._http.request("GET", "/v1/usage", params=query).json()["items"])

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _post(self, job: Spec, blobs: dict[str, str], query: Sequence[tuple[str, object]]) -> Any:
        form = {"job": (job.file_name, job.document()), "blobs": (None, json.dumps(blobs))}
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        options: dict[str, Any] = {
            "params": query,
            "files": form,
            "headers": headers,
            "timeout": 600,
        }
        try:
            return self._http.request("POST", "/v1/jobs", **options).json()
        except InvalidJobError as error:
            if job.typed:
                raise
            # The lines are those of a document that the caller has never seen.
            faults = [dataclasses.replace(fault, line=None) for fault in error.faults]
            raise InvalidJobError(faults) from None


def _word(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
