"""A submitted job."""

import io
import math
import time
from typing import Any, Self
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from kernq._errors import JobFailedError
from kernq._http import Http

NESTED = ("params", "timing", "outputs", "error", "history", "checkpoint", "usage", "devices")
TIMES = ("build", "kernel", "kernel_min", "kernel_max", "total")


class Job:
    """Get one from `Client.submit` or `Client.job`."""

    def __init__(self, http: Http, id: int) -> None:
        self.id = id
        self._http = http
        self._path = f"/v1/jobs/{id}"

    def __repr__(self) -> str:
        return f"<kernq.Job {self.id}>"

    def status(self) -> dict[str, Any]:
        """The job as the API has it now: its `state`, counts of `tasks`, `error` and so on."""
        return dict(self._http.get(self._path))

    def wait(
        self, timeout: float | None = None, *, check: bool = True, progress: bool | None = None
    ) -> Self:
        """Waits until the job ends, or raises `TimeoutError` after `timeout` seconds.

        With `check`, a job that doesn't succeed raises `JobFailedError`. The progress bar shows
        on a terminal or in a notebook, unless `progress` says otherwise.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        hidden = None if progress is None else not progress
        with tqdm(desc=f"job {self.id}", unit="task", disable=hidden, leave=False) as bar:
            while (job := self._http.get(self._path, wait="250ms"))["finished_at"] is None:
                counts = job["tasks"]
                bar.total = counts["total"]
                bar.set_postfix_str(job["waiting"] or "", refresh=False)
                bar.update(counts["total"] - counts["pending"] - counts["running"] - bar.n)
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"job {self.id} is still {job['waiting'] or job['state']}")
        if check and job["state"] != "succeeded":
            raise _failure(job)
        return self

    def tasks(self, state: str | None = None) -> list[dict[str, Any]]:
        """One flat row per task, as `pandas.DataFrame` takes them, with a column per param."""
        return [_row(task) for task in self._http.items(f"{self._path}/tasks", state=state)]

    def best(self) -> list[dict[str, Any]]:
        """The fastest succeeded task of each device model and backend, once the job has ended."""
        self.wait(check=False)
        return [_row(task) for task in self._http.get(f"{self._path}/best")["items"]]

    def output(self, name: str, task: int | None = None) -> NDArray[Any]:
        """A task's output. Without `task`, this waits for the job, which must have just one."""
        if task is None:
            total = self.wait().status()["tasks"]["total"]
            if total != 1:
                raise ValueError(f"job {self.id} has {total} tasks: pass task=, or use stack()")
        return np.asarray(np.load(io.BytesIO(self.file(name, task or 0))))

    def file(self, name: str, task: int = 0, attempt: int | None = None) -> bytes:
        """The contents of a file that a command job kept, or of one in its checkpoint."""
        path = f"{self._path}/tasks/{int(task)}/outputs/{quote(name, safe='')}"
        return self._http.download(path + _attempt(attempt))

    def stack(self, name: str) -> NDArray[Any]:
        """An output of every succeeded task, in task order, once the job has ended.

        `tasks("succeeded")` describes its rows.
        """
        status = self.wait(check=False).status()
        if status["tasks"]["succeeded"] == 0:
            raise _failure(status)
        content = self._http.download(f"{self._path}/outputs/{quote(name, safe='')}")
        return np.asarray(np.load(io.BytesIO(content)))

    def log(self, task: int = 0, attempt: int | None = None) -> str:
        """A task's build log and what it printed."""
        path = f"{self._path}/tasks/{int(task)}/log{_attempt(attempt)}"
        return self._http.request("GET", path).text

    def attempts(self, task: int = 0) -> list[dict[str, Any]]:
        """Every attempt of a command's task, the first one first."""
        found = self._http.request("GET", f"{self._path}/tasks/{int(task)}").json()
        return list(found.get("history", []))

    def cancel(self) -> None:
        """Stops the job. Finished tasks keep their results, and commands what they have so far."""
        # The answer waits for up to ten minutes, while those commands' outputs are uploaded.
        self._http.request("POST", f"{self._path}/cancel", timeout=660)

    def hold(self) -> None:
        """Lets the job start no more tasks."""
        self._http.request("POST", f"{self._path}/hold")

    def release(self) -> None:
        """Lets a job that is held go on."""
        self._http.request("POST", f"{self._path}/release")

    def update(
        self,
        *,
        priority: int | None = None,
        queue: str | None = None,
        timeout: str | None = None,
        first: bool | None = None,
    ) -> None:
        """Changes a job that has not ended. Only an admin can put one `first`."""
        change = {"priority": priority, "queue": queue, "timeout": timeout, "first": first}
        self._http.request("PATCH", self._path, json=change)

    def retry(self) -> Self:
        """Runs the failed and cancelled tasks again."""
        self._http.request("POST", f"{self._path}/retry")
        return self

    def delete(self) -> None:
        """Removes the job and its results."""
        self._http.request("DELETE", self._path)


def _attempt(number: int | None) -> str:
    return "" if number is None else f"?attempt={int(number)}"


def _failure(job: dict[str, Any]) -> JobFailedError:
    if job["state"] == "cancelled" or job["error"] is None:
        return JobFailedError(f"job {job['id']} ended as {job['state']}", job["state"])
    kind, message = job["error"]["kind"], job["error"]["message"]
    return JobFailedError(f"job {job['id']} failed: {kind}: {message}", kind)


def _row(task: dict[str, Any]) -> dict[str, Any]:
    """The columns of `kernq tasks --csv`."""
    timing, error = task["timing"] or {}, task["error"] or {}
    row = {key: task[key] for key in task if key not in NESTED}
    row |= {f"{name}_seconds": timing.get(f"{name}_seconds") for name in TIMES}
    row |= {"error_kind": error.get("kind"), "error_message": error.get("message")}
    return row | {(f"params.{k}" if k in row else k): v for k, v in task["params"].items()}
