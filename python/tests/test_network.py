"""Listeners that are not the scheduler, and connections that are cut."""

import re
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import kernq

KEEP = {
    "opencl": {"code": "kernel void keep(global int *x) {}"},
    "buffers": {"x": {"output": True}},
    "steps": [{"kernel": "keep", "global": [1], "args": ["x"]}],
}


class Wire(socketserver.ThreadingTCPServer):
    """Records what passes. With a `target`, it relays, and cuts after `limit` bytes from there."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, target=None, limit=1 << 40, port=0):
        super().__init__(("127.0.0.1", port), None)
        self.target, self.limit, self.heard, self.bytes_down = target, limit, bytearray(), 0
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        if self.target is None:
            self.heard.extend(client.recv(1 << 16))
            client.sendall(b'HTTP/1.1 200 OK\r\n\r\n{"items": [], "next": null}')
            return
        with suppress(OSError), socket.create_connection(("127.0.0.1", port(self.target))) as far:
            threading.Thread(target=self.carry_up, args=[client, far], daemon=True).start()
            left = self.limit
            while left and (piece := far.recv(min(left, 1 << 16))):
                left -= len(piece)
                self.bytes_down += len(piece)
                client.sendall(piece)

    def carry_up(self, client, far):
        with suppress(OSError):
            while piece := client.recv(1 << 16):
                self.heard.extend(piece)
                far.sendall(piece)


def port(url):
    return int(url.rsplit(":", 1)[1])


@contextmanager
def own_scheduler(binary):
    """One on the data folder in this user's home."""
    command = [binary, "scheduler", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = (re.search(r"listening on (\S+)", line) for line in process.stderr)
            yield next(filter(None, said))[1]
        finally:
            process.terminate()


@pytest.mark.parametrize("logs_in", [False, True])
def test_the_local_token_goes_to_its_own_scheduler_alone(binary, monkeypatch, logs_in):
    monkeypatch.setattr("kernq._http.OUTAGE", 0.5)
    with own_scheduler(binary) as url, Wire(url) as relay:
        if logs_in:
            subprocess.run([binary, "login", url, relay.url], check=True)
        client = kernq.Client(url)
        assert client.jobs() == kernq.Client(relay.url).jobs() == []
    with Wire(port=port(url)) as impostor, pytest.raises(kernq.UnreachableError, match="proved"):
        client.jobs()
    for wire in (relay, impostor):
        assert wire.heard and b"kq_" not in wire.heard


def test_downloads_go_on_after_cuts(client, cluster):
    x = np.arange(1 << 20, dtype="i4")
    id = client.submit(KEEP, {"x": x}).wait().id
    with Wire(cluster[0], limit=300_001) as wire:
        job = kernq.Client(wire.url, cluster[1]).job(id)
        assert np.array_equal(job.output("x"), x)
        assert np.array_equal(job.stack("x"), [x])
    assert wire.bytes_down < 3 * x.nbytes


def test_small_files_travel_together_and_once(cluster):
    for k in range(100):
        np.save(f"{k:03}.npy", np.full(1, k - 1000, "i4"))
    spec = KEEP | {"buffers": {"x": {"files": "*.npy", "output": True}}}
    with Wire(cluster[0]) as wire:
        client = kernq.Client(wire.url, cluster[1])
        jobs = [client.submit(spec), client.submit(spec)]
        assert wire.heard.count(b" HTTP/1.1\r\n") == 5
        assert jobs[1].stack("x").ravel().tolist() == list(range(-1000, -900))
