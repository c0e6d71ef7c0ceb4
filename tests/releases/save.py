#!/usr/bin/env python3
"""Saves what a release of kernq stores, for every later release to open.

    tests/releases/save.py PATH/TO/kernq

It runs that binary on PoCL and writes a folder beside this file, named for the binary's version:

- `data.tar.gz` is the scheduler's data folder, with jobs in every state.
- `answers.json` has the release's own answers to requests: `stored` on the folder as it is, and
  `finished` once the nodes have come back and run the jobs that were waiting.

tests/e2e/storage/releases.rs replays every such folder. A saved folder never changes; extend this
script when a release stores something new.
"""

import hashlib
import json
import os
import signal
import struct
import subprocess
import sys
import tarfile
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
NODES = ["a", "b", "drained"]

POLICY = """\
# Written for the release that stored it.
[[rules]]
name = "the attic is closed"
when = "has(node.labels.room) && node.labels.room == 'attic'"
action = "deny"

[queues.default]
share = 2

[queues.ci]
max_timeout = "10m"
users = ["ada"]
"""

KERNEL = """
opencl.code = '''kernel void add(global int *y, int n) { y[get_global_id(0)] += n; }'''
steps = [{ kernel = "add", global = ["y.size"], local = [1], args = ["y", { i32 = "n" }] }]
"""
PAIR = KERNEL + "buffers.y = { dtype = 'i32', data = [1, 2], output = true }\n"
ON_B = "require = \"node.name == 'b'\"\n"
COMMAND = """
command = ["sh", "-c", "echo said {k}; echo kept {k} > note.txt; test {k} != 1"]
outputs = "note.txt"
sweep.k = [0, 1, 2]
"""

Exchange = dict[str, Any]


def zeros(words: int) -> str:
    return KERNEL + f"buffers.y = {{ dtype = 'i32', shape = [{words}], output = true }}\n"


def reading(job: int, keys: str = "") -> str:
    source = f"{{ job = {job}{keys} }}"
    return KERNEL + f"params.n = 100\nbuffers.y = {{ from = {source}, output = true }}\n"


def until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError("kernq did not get there in two minutes")
        time.sleep(0.1)


class Cluster:
    """A scheduler and its agents, in the current folder."""

    def __init__(self, binary: Path) -> None:
        self.binary = binary
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.url = self.admin = ""

    def spawn(self, name: str, command: list[str | Path]) -> None:
        env = {"PATH": os.defpath, "HOME": os.getcwd()}
        with open(f"{name}.log", "w") as log:
            self.processes[name] = subprocess.Popen(command, env=env, stdout=log, stderr=log)

    def start(self) -> None:
        flags = ["--data", "scheduler", "--listen", "127.0.0.1:0"]
        self.spawn("scheduler", [self.binary, "scheduler", *flags])
        log = Path("scheduler.log")
        until(lambda: "listening on " in log.read_text())
        self.url = log.read_text().split("listening on ")[1].split()[0].rstrip("/")
        self.admin = Path("scheduler/admin.token").read_text().strip()

    def join(self, name: str) -> None:
        agent = f"agent --name {name} --data {name} --label room=lab --exclude gpu --allow-commands"
        connection = ["--server", self.url, "--token-file", "scheduler/agent.token"]
        self.spawn(name, [HERE / "on-example-cpu", self.binary, *agent.split(), *connection])
        until(lambda: self.is_up(name))

    def is_up(self, name: str) -> bool:
        nodes = self.ask("GET", "/v1/nodes")["items"]
        return any(it["name"] == name and it["state"] != "offline" for it in nodes)

    def stop(self, name: str, how: signal.Signals = signal.SIGTERM) -> None:
        process = self.processes.pop(name)
        process.send_signal(how)
        process.wait()

    def exchange(
        self, method: str, path: str, body: str = "", token: str = "", **headers: str
    ) -> Exchange:
        """A request with its answer: JSON, or a file's digest. A refusal's wording is left out."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers["authorization"] = f"Bearer {token or self.admin}"
        data = body.encode() or None
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        exchange = {"request": f"{method} {path}", "headers": headers, "body": body}
        exchange["status"] = answer.status
        kind, content = answer.headers.get_content_type(), answer.read()
        if kind == "application/json":
            exchange["json"] = json.loads(content)
        elif answer.status < 400:
            exchange["sha256"] = hashlib.sha256(content).hexdigest()
        return exchange

    def ask(self, method: str, path: str, body: str = "", token: str = "", **headers: str) -> Any:
        exchange = self.exchange(method, path, body, token, **headers)
        if exchange["status"] >= 400:
            raise RuntimeError(f"{method} {path} got {exchange['status']}")
        return exchange.get("json")

    def token(self, **keys: str) -> Any:
        return self.ask("POST", "/v1/tokens", json.dumps(keys), content_type="application/json")

    def submit(self, name: str, job: str, token: str = "") -> int:
        body = f"name = '{name}'\n{job}"
        return self.ask("POST", "/v1/jobs", body, token, content_type="application/toml")["id"]

    def wait(self, job: int, state: str) -> int:
        ended = self.ask("GET", f"/v1/jobs/{job}?wait=120s")
        if ended["state"] != state:
            raise RuntimeError(f"not {state}: {ended}")
        return job

    def results(self, job: int) -> list[Exchange]:
        """The output files of a job's tasks, and their logs."""
        paths = []
        for task in self.ask("GET", f"/v1/jobs/{job}/tasks")["items"]:
            path = f"/v1/jobs/{job}/tasks/{task['index']}"
            paths += [f"{path}/outputs/{name}" for name in task["outputs"]]
            paths += [f"{path}/log"] if task["device"] else []
        return [self.exchange("GET", path) for path in paths]


def submit_with_key(cluster: Cluster, token: str, amount: int) -> Exchange:
    """Has a file and overrides, which both go into the fingerprint behind its key."""
    job = KERNEL + "params.n = 0\n"
    job += "buffers.y = { file = 'y.bin', dtype = 'i32', shape = [2], output = true }"
    parts = {"job": job, "y.bin": struct.pack("<2i", 5, 6).decode()}
    form = "".join(
        f'--cut\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{content}\r\n'
        for name, content in parts.items()
    )
    path = f"/v1/jobs?set=n%3D{amount}&label=team%3Dblue&queue=ci&priority=3&file=keyed.toml"
    kind = "multipart/form-data; boundary=cut"
    body = form + "--cut--\r\n"
    return cluster.exchange("POST", path, body, token, content_type=kind, idempotency_key="once")


def end_jobs(cluster: Cluster, ada: str) -> int:
    """Leaves jobs that have ended in every way, and returns one that others can read."""
    run = cluster.submit
    sweep = "sweep.n = [10, 20, 30]\nwhere = 'n != 20'\nmeasure.runs = 2\n"
    small = cluster.wait(run("in the database", sweep + PAIR), "succeeded")
    cluster.wait(run("in a segment", "sweep.n = [1, 2]\n" + zeros(10_000), ada), "succeeded")
    cluster.wait(run("in a blob", "params.n = 7\n" + zeros(70_000)), "succeeded")
    cluster.wait(run("each model", "each = 'model'\nparams.n = 4\n" + PAIR), "succeeded")
    cluster.wait(run("from", reading(small, ", gather = true")), "succeeded")
    cluster.wait(submit_with_key(cluster, ada, 9)["json"]["id"], "succeeded")
    failed = cluster.wait(run("a command", COMMAND), "failed")
    cluster.ask("POST", f"/v1/jobs/{failed}/retry")
    cluster.wait(failed, "failed")
    cluster.wait(run("after a failure", f"after = {failed}\nparams.n = 1\n" + PAIR), "failed")
    for name in ["cancelled", "deleted"]:
        job = run(name, "require = \"node.name == 'nobody'\"\nsweep.n = [1, 2]\n" + PAIR)
        cluster.ask("POST", f"/v1/jobs/{job}/cancel")
    cluster.ask("DELETE", f"/v1/jobs/{job}")
    return small


def leave_waiting(cluster: Cluster, readable: int) -> list[int]:
    """Leaves jobs that need the node `b`, one of them half done."""
    cluster.processes["b"].send_signal(signal.SIGSTOP)
    half = cluster.submit("each device", "each = 'device'\nsweep.n = [1, 2]\n" + PAIR)
    until(lambda: cluster.ask("GET", f"/v1/jobs/{half}")["tasks"]["succeeded"] == 2)
    cluster.stop("b", signal.SIGKILL)
    cluster.stop("a")
    return [
        half,
        cluster.submit("from a job that has ended", ON_B + reading(readable)),
        cluster.submit("from a job that waits", reading(half)),
        cluster.submit("after a job that waits", f"after = {half}\n" + COMMAND.replace("1,", "")),
    ]


def without(exchange: Exchange, *keys: str) -> Exchange:
    """Leaves out what depends on the moment of asking, or is an explanation's wording."""
    for item in exchange["json"].get("items", [exchange["json"]]):
        for key in keys:
            item.pop(key, None)
    return exchange


def describe(cluster: Cluster, tokens: list[str]) -> list[Exchange]:
    answers = [cluster.exchange("GET", "/v1/whoami", token=token) for token in tokens]
    answers += [cluster.exchange("GET", f"/v1/{it}") for it in ["tokens", "audit", "policy"]]
    answers += [cluster.exchange("GET", f"/v1/{it}") for it in ["nodes", "devices"]]
    answers += [submit_with_key(cluster, tokens[0], amount) for amount in [9, 8]]
    jobs = without(cluster.exchange("GET", "/v1/jobs"), "waiting", "seconds_left")
    for job in jobs["json"]["items"]:
        answers.append(cluster.exchange("GET", f"/v1/jobs/{job['id']}/tasks"))
        answers += cluster.results(job["id"])
    return [jobs, *answers]


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if member.name.endswith((".reserve", ".lock")):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def render(answers: dict[str, list[Exchange]]) -> str:
    """One exchange to a line."""
    lists = {name: ",\n".join(map(json.dumps, exchanges)) for name, exchanges in answers.items()}
    return "{" + ",\n".join(f'"{name}": [\n{lines}\n]' for name, lines in lists.items()) + "}\n"


def save(cluster: Cluster, to: Path) -> None:
    cluster.start()
    cluster.ask("PUT", "/v1/policy", POLICY, content_type="application/toml")
    ada = cluster.token(user="ada", role="user", expires_in="100y")["token"]
    revoked = cluster.token(user="bob", role="viewer")
    cluster.ask("DELETE", f"/v1/tokens/{revoked['id']}")
    for name in NODES:
        cluster.join(name)
    cluster.ask("POST", "/v1/nodes/drained/drain")
    cluster.stop("drained")
    waiting = leave_waiting(cluster, end_jobs(cluster, ada))
    until(lambda: not any(map(cluster.is_up, NODES)))
    cluster.stop("scheduler")
    to.mkdir()
    with tarfile.open(to / "data.tar.gz", "w:gz") as archive:
        archive.add("scheduler", filter=anonymous)

    cluster.start()
    answers = {"stored": describe(cluster, [ada, revoked["token"]]), "finished": []}
    for name in NODES:
        cluster.join(name)
    nodes = cluster.exchange("GET", "/v1/nodes")
    nodes["json"]["items"] = [{"state": node["state"]} for node in nodes["json"]["items"]]
    answers["finished"].append(nodes)
    for job in waiting:
        cluster.wait(job, "succeeded")
        status = cluster.exchange("GET", f"/v1/jobs/{job}")
        answers["finished"] += [without(status, "started_at", "finished_at"), *cluster.results(job)]
    (to / "answers.json").write_text(render(answers))


def main() -> None:
    cluster = Cluster(Path(sys.argv[1]).resolve())
    version = subprocess.check_output([cluster.binary, "--version"], text=True).split()[1]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            save(cluster, HERE / version)
        finally:
            for name in list(cluster.processes):
                cluster.stop(name, signal.SIGKILL)


if __name__ == "__main__":
    main()
