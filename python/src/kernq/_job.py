"""A submitted job."""

import html
import math
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from kernq._arrays import from_npy
from kernq._errors import JobFailedError, KernqError
from kernq._http import Http

NESTED = ("params", "timing", "outputs", "error", "history", "checkpoint", "usage", "devices")
NESTED_FIGURES = ("metrics", "standing")
TIMES = ("build", "kernel", "kernel_min", "kernel_max", "total")

# The tasks that a notebook shows, and their columns besides the params.
SHOWN_TASKS = 10
SHOWN_COLUMNS = (
    "index",
    "state",
    "device",
    "kernel_seconds",
    "max_error",
    "objective",
    "error_message",
)


class Job:
    """Get one from `Client.submit` or `Client.job`."""

    def __init__(self, http: Http, id: int, status: dict[str, Any] | None = None) -> None:
        self.id = id
        self._http = http
        self._path = f"/v1/jobs/{id}"
        # How the job ended, if it did so within the request that made it.
        self._ending = status if status and status["finished_at"] else None
        # The bytes that have been sent and fetched.
        self._sizes: list[int] = []

    def __repr__(self) -> str:
        return f"<kernq.Job {self.id}>"

    def _repr_html_(self) -> str:
        job = self.status()
        tasks = self._http.get(f"{self._path}/tasks", limit=SHOWN_TASKS, skipped="false")["items"]
        rows = [_row(task) for task in tasks]
        names = [*SHOWN_COLUMNS[:2], *(tasks[0]["params"] if tasks else ()), *SHOWN_COLUMNS[2:]]
        names = [name for name in names if any(row.get(name) is not None for row in rows)]
        counts = ", ".join(f"{count:,} {state}" for state, count in job["tasks"].items() if count)
        title = html.escape(f"job {self.id} ({job['name']}) {job['state']}: {counts}")
        lines = [
            _cells("th", names),
            *(_cells("td", [row.get(it) for it in names]) for row in rows),
        ]
        return f"<table><caption>{title}</caption>{''.join(lines)}</table>"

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
        job = self._end(timeout, progress)
        if check and job["state"] != "succeeded":
            raise self._failure(job)
        return self

    def _end(self, timeout: float | None = None, progress: bool | None = None) -> dict[str, Any]:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        job = self._ending or dict(self._http.get(self._path, wait="250ms"))
        if job["finished_at"]:
            return job
        # It takes long to import, and picks the notebook's own bar where there is one.
        from tqdm.auto import tqdm

        shown = True if progress is None and "ipykernel" in sys.modules else progress
        hidden = None if shown is None else not shown
        with tqdm(desc=f"job {self.id}", unit="task", disable=hidden, leave=False) as bar:
            while job["finished_at"] is None:
                counts = job["tasks"]
                bar.total = counts["total"]
                bar.set_postfix_str(job["waiting"] or "", refresh=False)
                bar.update(counts["total"] - counts["pending"] - counts["running"] - bar.n)
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"job {self.id} is still {job['waiting'] or job['state']}")
                job = self._http.get(self._path, wait="250ms")
        return job

    def _failure(self, job: dict[str, Any]) -> JobFailedError:
        """With the log of the first task that failed, which holds the compiler's messages."""
        if job["state"] == "cancelled" or job["error"] is None:
            return JobFailedError(f"job {self.id} ended as {job['state']}", job["state"])
        error, place, log = job["error"], "", ""
        with suppress(KernqError):
            for task in self._http.get(f"{self._path}/tasks", state="failed", limit=1)["items"]:
                point = ", ".join(f"{name}={value}" for name, value in task["params"].items())
                place = f" at task {task['index']} ({point})" if job["tasks"]["total"] > 1 else ""
                error, log = task["error"] or error, self.log(task["index"]).strip()
        message = f"job {self.id} failed{place}: {error['kind']}: {error['message']}"
        return JobFailedError(message if log in message else f"{message}\n{log}", error["kind"])

    def tasks(self, state: str | None = None, sort: str | None = None) -> list[dict[str, Any]]:
        """One flat row per task, as `pandas.DataFrame` takes them, with a column per param."""
        return [_row(it) for it in self._http.items(f"{self._path}/tasks", state=state, sort=sort)]

    def best(self, by: str | Sequence[str] | None = None, top: int = 1) -> list[dict[str, Any]]:
        """The best tasks of each problem, device model and backend, once the job has ended."""
        self._end()
        axes = by if by is None or isinstance(by, str) else ",".join(by)
        return [_row(it) for it in self._http.get(f"{self._path}/best", by=axes, top=top)["items"]]

    def compare(self, new: "Job | int", fail_slower: str | None = None) -> dict[str, Any]:
        """How a newer job's times differ from this one's: its `items`, and whether it `passes`."""
        other = new if isinstance(new, Job) else Job(self._http, int(new))
        if self._http.cluster.isdisjoint(other._http.cluster):
            raise KernqError("the two jobs ran on different clusters, and can't be compared")
        for job in (self, other):
            job._end()
        return dict(self._http.get(f"{self._path}/compare/{other.id}", fail_slower=fail_slower))

    def output(self, name: str, task: int | None = None) -> NDArray[Any]:
        """A task's output. Without `task`, this waits for the job, which must have just one."""
        if task is None:
            job = self._end()
            if job["state"] != "succeeded":
                raise self._failure(job)
            if (total := job["tasks"]["total"]) != 1:
                raise ValueError(f"job {self.id} has {total} tasks: pass task=, or use stack()")
        return from_npy(self._download(f"tasks/{int(task or 0)}/outputs", name))

    def _download(self, place: str, name: str, query: str = "") -> NDArray[np.uint8]:
        content = self._http.download(f"{self._path}/{place}/{quote(name, safe='')}{query}")
        self._sizes.append(content.size)
        return content

    def file(self, name: str, task: int = 0, attempt: int | None = None) -> bytes:
        """The contents of a file that a command job kept, or of one in its checkpoint."""
        return self._download(f"tasks/{int(task)}/outputs", name, _attempt(attempt)).tobytes()

    def stack(self, name: str) -> NDArray[Any]:
        """An output of every succeeded task, in task order, once the job has ended.

        `tasks("succeeded")` describes its rows.
        """
        status = self._end()
        if status["tasks"]["succeeded"] == 0:
            raise self._failure(status)
        return from_npy(self._download("outputs", name))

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
        self._ending = None
        self._http.request("POST", f"{self._path}/retry")
        return self

    def delete(self) -> None:
        """Removes the job and its results."""
        self._ending = None
        self._http.request("DELETE", self._path)


def _attempt(number: int | None) -> str:
    return "" if number is None else f"?attempt={int(number)}"


def _cells(tag: str, values: Sequence[object]) -> str:
    texts = (
        "" if it is None else f"{it:.4g}" if isinstance(it, float) else str(it) for it in values
    )
    return f"<tr>{''.join(f'<{tag}>{html.escape(text)}</{tag}>' for text in texts)}</tr>"


def _row(task: dict[str, Any]) -> dict[str, Any]:
    """The columns of `kernq tasks --csv`."""
    timing, error = task["timing"] or {}, task["error"] or {}
    row = {key: task[key] for key in task if key not in NESTED + NESTED_FIGURES}
    row |= {f"{name}_seconds": timing.get(f"{name}_seconds") for name in TIMES}
    row |= {"error_kind": error.get("kind"), "error_message": error.get("message")}
    row |= {f"metrics.{name}": value for name, value in task.get("metrics", {}).items()}
    row |= {key: timing[key] for key in ("spread_seconds",) if key in timing} | task.get(
        "standing", {}
    )
    return row | {(f"params.{k}" if k in row else k): v for k, v in task["params"].items()}
