"""A real scheduler and agent, started once for all tests."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import kernq

pytest_plugins = ["browsing", "pytester"]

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
    with Service(binary, data) as service:
        yield service.url, service.token


class Service:
    """`kernq up`, which can be frozen and started anew at the same address."""

    def __init__(self, binary, data, *flags):
        self.data, self.address = data, "127.0.0.1:0"
        self.command = [binary, "up", "--data", data / "state", *flags, "--listen"]

    def __enter__(self):
        with open(self.data / "log", "w") as log:
            self.process = subprocess.Popen([*self.command, self.address], stderr=log)
        while not (found := re.search(r"listening on (\S+)\n", (self.data / "log").read_text())):
            with pytest.raises(subprocess.TimeoutExpired):
                self.process.wait(0.05)
        self.url, self.address = found[1], found[1].partition("//")[2]
        self.token = (self.data / "state/admin.token").read_text().strip()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()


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
