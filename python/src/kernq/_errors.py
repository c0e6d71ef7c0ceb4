"""What can go wrong. Everything here is a `KernqError`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


class KernqError(Exception):
    """The base of this package's exceptions."""


class UnreachableError(KernqError):
    """No scheduler answers."""


class RefusedError(KernqError):
    """The scheduler said no; `status` is the HTTP status."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class UnauthorizedError(RefusedError):
    """The token is missing or wrong, or its role doesn't allow the request."""


class NotFoundError(RefusedError):
    """There is no such job, task or output."""


@dataclass(frozen=True)
class Fault:
    """One mistake in a job."""

    message: str
    path: str = ""
    line: int | None = None

    def __str__(self) -> str:
        places = [f"line {self.line}" if self.line else "", self.path, self.message]
        return ": ".join(filter(None, places))


class InvalidJobError(RefusedError):
    """The job has mistakes; `faults` lists them."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__("\n".join(map(str, faults)), 422)
        self.faults = list(faults)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.faults,)


class JobFailedError(KernqError):
    """The job failed or was cancelled; `kind` is the kind of its error, or "cancelled"."""

    def __init__(self, message: str, kind: str = "cancelled") -> None:
        super().__init__(message)
        self.kind = kind
