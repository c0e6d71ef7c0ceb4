"""A real scheduler and agent, started once for all tests."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import kernq

pytest_plugins = ["pytester"]

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def binary():
    return Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target")) / "debug/kernq"


@pytest.fixture(scope="session")
def cluster(binary, tmp_path_factory):
    """Its address and its admin's token."""
    yield from serve(binary, tmp_path_factory.mktemp("cluster"))


@pytest.fixture
def private_cluster(binary, tmp_path):
    """For a test that leaves it in no state for others."""
    yield from serve(binary, tmp_path)


def serve(binary, data):
    command = [binary, "up", "--data", data / "state", "--listen", "127.0.0.1:0"]
    with open(data / "log", "w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            while not (found := re.search(r"listening on (\S+)\n", (data / "log").read_text())):
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(0.05)
            yield found[1], (data / "state/admin.token").read_text().strip()
        finally:
            process.terminate()


@pytest.fixture(autouse=True)
def new_user(monkeypatch, tmp_path, binary):
    for name in [name for name in os.environ if name.startswith(("KERNQ_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KERNQ_PROGRAM", str(binary))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def client(cluster):
    with kernq.Client(*cluster) as client:
        yield client


@pytest.fixture
def examples():
    return CHECKOUT / "examples"
