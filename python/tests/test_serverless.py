"""`kernq.run`, `kernq.local` and the pytest plugin, with no server."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import ml_dtypes
import numpy as np
import pytest
from conftest import CHECKOUT

import kernq

SCALE = {
    "opencl": {"code": "kernel void scale(global float *x, float a) { x[get_global_id(0)] *= a; }"},
    "buffers": {"x": {"output": True}},
    "steps": [{"kernel": "scale", "global": ["x.size"], "args": ["x", np.float32(3)]}],
}

# It ends by itself within a minute.
SLOW = """{
    "opencl": {"code": "kernel void k(global volatile long *x) { while (++*x < 1L << 34); }"},
    "buffers": {"x": {"dtype": "i64", "shape": [1]}},
    "steps": [{"kernel": "k", "global": [1], "args": ["x"]}],
}"""


@pytest.fixture(autouse=True)
def one_home(monkeypatch, tmp_path_factory, new_user):
    """The shared cluster outlasts a test, and so must its cache."""
    monkeypatch.setenv("HOME", str(tmp_path_factory.getbasetemp()))


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start(script, tmp_path):
    """A Python whose temporary files go to `tmp_path`."""
    command = [sys.executable, "-uc", f"import kernq, os, time, numpy as np\n{script}"]
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables)


def test_the_manuals_examples_run(pytester):
    first, *rest = re.findall(
        r"```python\n(.*?)```", (CHECKOUT / "docs/python.md").read_text(), re.S
    )
    assert first in (CHECKOUT / "README.md").read_text()
    script = "\n".join([first, *(block for block in rest if "kernq_lane" not in block)])
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
    pytester.makepyfile(next(block for block in rest if "kernq_lane" in block))
    pytester.runpytest_subprocess("-v").stdout.fnmatch_lines(["*cpu-opencl* PASSED*"])


def test_the_wheel_of_pocl_is_driver_enough(tmp_path, examples):
    pytest.importorskip("pocl_binary_distribution")
    (tmp_path / "bin").mkdir()
    (tmp_path / "lib").symlink_to(Path(sys.prefix, "lib"))
    program = shutil.copy(os.environ["KERNQ_PROGRAM"], tmp_path / "bin")
    run = subprocess.run(
        [program, "run", examples / "saxpy/job.toml"],
        cwd=tmp_path,
        env=os.environ | {"OPENCL_VENDOR_PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    if "unknown target CPU" in run.stderr:
        pytest.skip("the wheel's compiler is older than this CPU")
    assert run.returncode == 0, run.stderr


def test_threads_share_one_cluster_with_local():
    def run(n):
        return kernq.run(SCALE, {"x": np.full(n, n, "f4")})

    with ThreadPoolExecutor(4) as pool:
        jobs = list(pool.map(run, range(1, 20)))
    assert [job.output("x").sum() for job in jobs] == [3 * n * n for n in range(1, 20)]
    with kernq.local() as client:
        assert client.job(jobs[0].id).output("x").tolist() == [3]
        own = client.submit(SCALE, {"x": np.ones(1, "f4")})
    with pytest.raises(kernq.NotFoundError):
        own.status()
    assert jobs[0].status()["state"] == "succeeded"


def test_run_uses_the_server_that_is_set(cluster, client, monkeypatch):
    monkeypatch.setenv("KERNQ_SERVER", cluster[0])
    monkeypatch.setenv("KERNQ_TOKEN", cluster[1])
    job = kernq.run(SCALE | {"name": "remote"}, {"x": np.ones(1, "f4")}, labels={"a": "b"})
    assert client.job(job.id).status()["labels"] == {"a": "b"}


def test_expect_takes_arrays():
    x = np.linspace(0, 1, 99, dtype="f4")
    kernq.run(SCALE, {"x": x}, expect={"x": 3 * x})
    kernq.run(SCALE, {"x": x}, expect={"x": 3.001 * x}, rtol=1e-3)
    with pytest.raises(kernq.JobFailedError, match="98 of 99"):
        kernq.run(SCALE, {"x": x}, expect={"x": 3.001 * x})
    with pytest.raises(TypeError, match="tolerance"):
        kernq.run(SCALE, {"x": x}, tolerance=1)


def test_narrow_floats_and_records_keep_their_bits():
    spec = {
        "opencl": {"code": "kernel void k(global ushort *x, global void *r) { *x ^= 0x8000; }"},
        "buffers": {"x": {"output": True, "dtype": ml_dtypes.bfloat16}, "r": {"output": True}},
        "steps": [{"kernel": "k", "global": [1], "args": [{"buffer": "x", "cast": True}, "r"]}],
    }
    records = np.array([(1, 2.5)], [("a", "i4"), ("b", "f4")])
    job = kernq.run(spec, {"x": np.array([1.5, 2**100], ml_dtypes.bfloat16), "r": records})
    assert job.output("x").tolist() == [-1.5, 2**100]
    assert job.output("r") == records


def test_messages_give_the_users_own_lines(tmp_path):
    code = "kernel void scale(global float *x, float a) {\n    oops;\n    again;\n}"
    with pytest.raises(kernq.JobFailedError, match=r"(?s)opencl\.code:2:.*opencl\.code:3:"):
        kernq.run(SCALE | {"opencl": {"code": code}}, {"x": np.ones(1, "f4")})
    steps = "steps = [{ kernel = 'scale', global = [1], args = ['x', { f32 = 1 }] }]"
    (tmp_path / "my.toml").write_text(f"{steps}\n\nopencl.code = '''\n{code}'''")
    with pytest.raises(kernq.JobFailedError, match=r"my\.toml:5:"):
        kernq.run("my.toml", {"x": np.ones(1, "f4")})


def test_candidates_are_found_ranked_and_compared(tmp_path):
    (tmp_path / "tries").mkdir()
    for name, rounds in (("quick", 1), ("slow", 300)):
        loop = f"for (int i = 0; i < {rounds} * work; i++) *x += 1;"
        code = f"kernel void k(global volatile int *x, int work) {{ {loop} }}"
        (tmp_path / f"tries/{name}.cl").write_text(code)
    spec = {
        "params": {"work": 1000},
        "sweep": {"src": {"files": "tries/*.cl"}},
        "measure": {},
        "metrics": {"rate": "work / seconds"},
        "opencl": {"sources": "{src}"},
        "buffers": {"x": {"dtype": "i32", "shape": [1]}},
        "steps": [{"kernel": "k", "global": [1], "args": ["x", {"i32": "work"}]}],
    }
    old, new = kernq.run(spec), kernq.run(spec, params={"work": 100_000}, cpus=1)
    assert [(row["rank"], row["src"]) for row in old.best(top=2)] == [
        (1, "tries/quick.cl"),
        (2, "tries/slow.cl"),
    ]
    assert old.tasks(sort="rate")[0]["metrics.rate"] < old.best()[0]["metrics.rate"]
    assert [item["verdict"] for item in old.compare(new, "5%")["items"]] == ["slower"] * 2


def test_a_notebook_gets_a_table_in_which_text_stays_text():
    page = kernq.run(SCALE | {"params": {"note": "<b>"}}, {"x": np.ones(1, "f4")})._repr_html_()
    assert "<td>succeeded</td><td>&lt;b&gt;</td>" in page


def test_the_cluster_refuses_strangers_and_ends_with_a_killed_python(tmp_path):
    script = f"""
client = kernq.local()
client.submit({SLOW})
if os.fork() == 0:
    os.close(1)
    time.sleep(60)
    os._exit(0)
print(client._http._address, client._http._process.pid)
time.sleep(60)"""
    with start(script, tmp_path) as python:
        address, pid = python.stdout.readline().split()
        children = Path(f"/proc/{python.pid}/task/{python.pid}/children").read_text().split()
        assert httpx.get(f"http://{address}/v1/jobs").status_code == 401
        assert [folder.stat().st_mode & 0o077 for folder in tmp_path.glob("*/*")] == [0, 0]
        python.kill()
    until(lambda: not any(tmp_path.iterdir()))
    for forked in set(children) - {pid}:
        os.kill(int(forked), signal.SIGKILL)


def test_ctrl_c_cancels_the_job_and_spares_the_cluster(tmp_path):
    script = f"""
import signal, threading
# A shell starts background jobs with this signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
client = kernq.local()
threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    kernq.run({SLOW})
except KeyboardInterrupt:
    print([job["state"] for job in client.jobs()])"""
    with start(script, tmp_path) as python:
        assert python.stdout.read() == "['cancelled']\n"
    assert list(tmp_path.iterdir()) == []


def test_results_that_nobody_holds_free_their_room(tmp_path):
    spec = repr(SCALE | {"steps": [SCALE["steps"][0] | {"args": ["x", {"f32": 3}]}]})
    script = f"""
kept = kernq.run({spec}, {{"x": np.ones(4 << 20, "f4")}})
for n in range(20):
    kernq.run({spec}, {{"x": np.full(4 << 20, n, "f4")}})
print(kept.output("x")[-1])
time.sleep(60)"""
    with start(script, tmp_path) as python:
        assert python.stdout.readline() == "3.0\n"
        files = {it.stat().st_ino: it.stat().st_size for it in tmp_path.rglob("*") if it.is_file()}
        python.kill()
    assert sum(files.values()) < 200 << 20


def test_the_two_builds_of_the_package_agree():
    whole, alone = (
        tomllib.loads((CHECKOUT / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "python")
    )
    assert all(whole[key] == alone[key] for key in alone if key != "optional-dependencies")


def test_arguments_that_would_change_nothing_are_refused():
    spec, x = SCALE | {"params": {"a": 2}}, np.ones(4, "f4")
    for name in ("a", "output", "scale"):
        with pytest.raises(kernq.InvalidJobError, match=f"a buffer `{name}`"):
            kernq.run(spec, arrays={"x": x, name: x})
    with pytest.raises(TypeError, match="go with expect"):
        kernq.run(spec, arrays={"x": x}, rtol=0.1)
    old = kernq.run(spec, {"x": x}, {"x": 3 * x}, atol=np.finfo("f4").eps)
    with kernq.local(command_network=True) as other:
        new = other.run(spec, {"x": x})
        with pytest.raises(kernq.KernqError, match="different clusters"):
            old.compare(new)


def test_a_param_takes_a_long_range():
    steps = [{"kernel": "scale", "global": [1], "args": ["x", {"f32": "a"}]}]
    spec = SCALE | {"params": {"a": 2}, "steps": steps}
    job = kernq.run(spec, {"x": np.ones(1, "f4")}, params={"a": range(20_000)})
    assert job.stack("x").ravel().tolist() == list(range(20_000))
