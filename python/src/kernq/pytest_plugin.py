"""Fixtures for tests of kernels. They use the server that is set, or else this machine."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import pytest

from kernq._client import Client, Options
from kernq._job import Job
from kernq._serverless import run, shared_client
from kernq._settings import StrPath
from kernq._spec import BACKENDS, Spec


@dataclass(frozen=True)
class Lane:
    """One device through one backend. `device` is as `Client.devices` gives it."""

    device: dict[str, Any]
    backend: str

    @property
    def require(self) -> str:
        """The expression that sends a job here."""
        return f"device.id == {json.dumps(self.device['id'])} && backend == '{self.backend}'"

    def run(
        self,
        spec: Mapping[str, Any] | StrPath,
        arrays: Mapping[str, Any] | None = None,
        expect: Mapping[str, Any] | None = None,
        *,
        check: bool = True,
        **options: Unpack[Options],
    ) -> Job:
        """As `kernq.run`, on this lane. It skips the test if the job has no program for it."""
        __tracebackhide__ = True
        tree = Spec(spec, {}).tree
        if self.backend not in tree and any(backend in tree for backend in BACKENDS):
            pytest.skip(f"the job has no {self.backend} program")
        own = options.get("require") or tree.get("require")
        options["require"] = f"({own}) && {self.require}" if own else self.require
        return run(spec, arrays, expect, check=check, **options)


@pytest.fixture(scope="session")
def kernq_client() -> Client:
    """A client of the cluster that `kernq.run` uses."""
    return shared_client()


@pytest.fixture
def kernq_lane(request: pytest.FixtureRequest) -> Lane:
    """Runs the test once for each device and backend."""
    lane: Lane = request.param
    return lane


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "kernq_lane" in metafunc.fixturenames:
        devices = [it for it in shared_client().devices() if it["state"] in ("idle", "busy")]
        lanes = [Lane(it, name) for it in devices for name in it["backends"] if name in BACKENDS]
        names = [f"{lane.device['id']}-{lane.backend}" for lane in lanes]
        metafunc.parametrize("kernq_lane", lanes, ids=names, indirect=True)
