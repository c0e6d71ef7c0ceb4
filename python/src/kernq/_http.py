"""Requests that find the leading scheduler and ride out its restart."""

import ssl
import time
from collections.abc import Iterator
from typing import Any

import httpx

from kernq import _errors
from kernq._settings import Settings, is_loopback

# Seconds to keep trying a server that has never answered, and one that is restarting.
FIRST_CONTACT = 4
OUTAGE = 60


class Http:
    def __init__(self, settings: Settings) -> None:
        self._servers = list(settings.servers)
        self._has_answered = False
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {settings.token}"},
            verify=_trusted(settings),
            trust_env=not all(map(is_loopback, settings.servers)),
            timeout=httpx.Timeout(30, connect=FIRST_CONTACT),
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

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Tries again while no scheduler answers, unless that could do something twice."""
        repeatable = method != "POST" or "Idempotency-Key" in options.get("headers", {})
        failing_since = None
        while True:
            try:
                return self._attempt(method, path, options)
            except (httpx.TransportError, _NotLeadingError) as error:
                unsent = (httpx.ConnectError, httpx.ConnectTimeout, _NotLeadingError)
                failing_since = failing_since or time.monotonic()
                patience = OUTAGE if self._has_answered else FIRST_CONTACT
                may_repeat = repeatable or isinstance(error, unsent)
                if not may_repeat or time.monotonic() - failing_since > patience:
                    message = f"can't reach the scheduler at {self._servers[0]}: {error}"
                    raise _errors.UnreachableError(message) from error
            self._servers = self._servers[1:] + self._servers[:1]
            time.sleep(0.2)

    def _attempt(self, method: str, path: str, options: dict[str, Any]) -> httpx.Response:
        server = self._servers[0]
        if len(self._servers) > 1:
            # A frozen leader accepts connections and never answers, so ask something quick first.
            self._check(self._client.get(f"{server}/healthz", timeout=2))
        return self._check(self._client.request(method, server + path, **options))

    def _check(self, response: httpx.Response) -> httpx.Response:
        self._has_answered = True
        if response.is_success:
            return response
        refusal = _refusal(response)
        raise _NotLeadingError(str(refusal)) if response.status_code in (502, 503) else refusal


def _trusted(settings: Settings) -> ssl.SSLContext:
    """The given authority, or else the system's, as for the command line."""
    try:
        return ssl.create_default_context(cafile=settings.ca)
    except OSError as error:
        raise _errors.KernqError(f"can't read certificates from {settings.ca}: {error}") from error


class _NotLeadingError(Exception):
    """A standby answered, or a scheduler whose store is away."""


def _refusal(response: httpx.Response) -> _errors.RefusedError:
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
