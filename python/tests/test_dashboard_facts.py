"""What the dashboard shows is true."""

import os
import re
import signal
import subprocess
from pathlib import Path

import httpx
import numpy as np
import pytest
from browsing import RAMP, card, signed_in
from conftest import Service
from playwright.sync_api import expect

import kernq


def spin(rounds, **more):
    """`rounds` is an expression."""
    code = "kernel void k(global volatile int *y, int n) { while (n--) ++*y; }"
    return {
        "opencl": {"code": code},
        "buffers": {"y": {"dtype": "i32", "shape": [1]}},
        "steps": [{"kernel": "k", "global": [1], "args": ["y", {"i32": rounds}]}],
        **more,
    }


@pytest.fixture(scope="module")
def lab(binary, tmp_path_factory):
    """Over TLS, and with commands."""
    data = tmp_path_factory.mktemp("lab")
    flags = ["--tls-auto", "127.0.0.1", "--name", "a", "--allow-commands"]
    with Service(binary, data, *flags) as service:
        service.ca = data / "state/ca.pem"
        service.client = kernq.Client(service.url, service.token, service.ca)
        yield service


@pytest.fixture
def lab_page(browser, lab):
    with signed_in(browser, lab.url, lab.token) as page:
        yield page


def test_the_best_of_thousands_comes_first(page, client):
    job = client.submit(spin("k == 2600 ? 1 : 50000", sweep={"k": range(3000)})).wait()
    page.goto(f"/#/jobs/{job.id}")
    expect(card(page, "Best").get_by_role("link")).to_have_text("k=2600")
    expect(page.get_by_role("heading", level=2).first).to_have_text("Best")
    expect(page.get_by_role("img", name="each value of k")).to_be_visible()


def test_the_chart_keeps_its_axis_through_paging(page, client):
    job = client.submit(spin("a + b", sweep={"a": range(6), "b": range(100, 106)})).wait()
    page.goto(f"/#/jobs/{job.id}")
    page.get_by_label("Parameter").select_option("b")
    page.get_by_role("link", name="Next tasks").click()
    expect(page.get_by_role("link", name="Task 30")).to_be_visible()
    expect(page.get_by_label("Parameter")).to_have_value("b")
    expect(page.get_by_role("img", name="each value of b")).to_contain_text("105")


def test_each_size_has_a_curve_of_its_own(page, client):
    buffers = {"y": {"dtype": "i32", "shape": ["n"], "output": True}}
    steps = [{"kernel": "ramp", "global": ["n"], "local": ["width"], "args": ["y"]}]
    sweep = {"width": [2, 4], "n": [8, 64]}
    job = client.run(RAMP | {"sweep": sweep, "buffers": buffers, "steps": steps})
    page.goto(f"/#/jobs/{job.id}?axis=width")
    expect(page.locator("figcaption span")).to_contain_text(["n=8", "n=64"])


def test_a_search_shows_its_progress_and_two_jobs_compare(page, client):
    job = client.submit(spin("k", sweep={"k": range(1, 10**5)}, search={"budget": 12})).wait()
    page.goto(f"/#/jobs/{job.id}")
    expect(page.get_by_role("img", name="The best so far")).to_be_visible()
    old, new = (client.run(spin(rounds, measure={})) for rounds in (1000, 1_000_000))
    page.goto(f"/#/jobs/{new.id}")
    page.get_by_label("Compare with job").fill(str(old.id))
    page.keyboard.press("Enter")
    expect(card(page, "Kernel time").locator(".badge")).to_have_text("slower")


def test_plots_break_at_nan_and_every_output_is_there(page, client):
    arrays = {f"x{n:02}": np.zeros(1, "f4") for n in range(22)}
    arrays["a"] = np.linspace(1000, 1000.99, 100)
    arrays["a"][[30, 60]] = np.nan, np.inf
    buffers = {name: {"output": True} for name in arrays}
    job = client.run(RAMP | {"buffers": RAMP["buffers"] | buffers}, arrays)
    page.goto(f"/#/jobs/{job.id}")
    plot = page.get_by_role("img", name="a", exact=True)
    assert plot.locator("path").get_attribute("d").count("M") == 3
    labels = plot.locator("text.y").all_text_contents()
    assert len(set(labels)) == len(labels) > 2
    expect(card(page, "Output a")).to_contain_text("NaN or infinite: 2 values")
    expect(page.get_by_role("button", name=re.compile(r"Download [axy]\d*$"))).to_have_count(24)


def test_the_largest_numbers_can_be_plotted(page, client):
    most = np.finfo("f8").max
    arrays = {"wide": np.linspace(-1, 1, 100) * most, "flat": np.full(100, most)}
    buffers = {name: {"output": True} for name in arrays}
    page.goto(f"/#/jobs/{client.run(RAMP | {'buffers': RAMP['buffers'] | buffers}, arrays).id}")
    for name in arrays:
        plot = page.get_by_role("img", name=name, exact=True)
        assert "NaN" not in plot.locator("path").get_attribute("d")
        assert len(set(plot.locator("text.y").all_text_contents())) > 2


def test_failed_tasks_are_counted_apart(page, client):
    job = client.run(spin("10 / (k % 3)", sweep={"k": range(1, 8)}), check=False)
    page.goto(f"/#/jobs/{job.id}")
    expect(page.locator(".tiles .progress")).to_have_text("5 of 7 succeeded2 failed")


def test_a_command_shows_as_it_runs_by_the_schedulers_clock(browser, lab, lab_page):
    page, script = lab_page, "echo $KERNQ_ATTEMPT > saved; echo so far; sleep 50"
    spec = {"command": ["sh", "-c", script], "checkpoint": ["saved"], "grace": "0s"}
    page.clock.set_fixed_time("2099-01-01")
    job = lab.client.submit(spec, cpus=1)
    bar = page.locator(f".timeline a[href='#/jobs/{job.id}']")
    expect(bar).to_have_attribute("title", re.compile(r"\d+% of the device"))
    expect(page.get_by_role("cell", name=re.compile(r"^[1-9]\d*%$"))).to_be_visible()

    page.goto(f"/#/jobs/{job.id}")
    expect(card(page, "Log")).to_contain_text("so far")
    lab.client.drain("a", now=True)
    expect(card(page, "Why it waits")).to_contain_text("drained")
    expect(card(page, "Attempts")).to_contain_text("stopped")
    expect(card(page, "Checkpoint")).to_contain_text("saved")
    job.cancel()
    lab.client.resume("a")

    lab.__exit__()
    lab.__enter__()
    page.goto("/#/")
    expect(bar).to_be_visible()
    page.get_by_role("link", name="Usage").click()
    expect(card(page, "By user")).to_contain_text("admin")


def test_a_sweep_of_commands_is_charted_by_running_time(lab, lab_page):
    job = lab.client.run({"command": ["echo", "{k}"], "sweep": {"k": [1, 2]}})
    lab_page.goto(f"/#/jobs/{job.id}")
    expect(lab_page.get_by_role("img", name="running time at each value of k")).to_be_visible()


def test_another_users_job_is_no_link(browser, lab):
    admin = {"Authorization": f"Bearer {lab.token}"}
    made = httpx.post(
        f"{lab.url}/v1/tokens", json={"user": "ada", "role": "user"}, headers=admin, verify=False
    )
    job = lab.client.submit({"command": ["sleep", "50"], "grace": "0s"})
    with signed_in(browser, lab.url, made.json()["token"]) as page:
        expect(page.locator(".badge.busy")).to_be_visible()
        expect(page.get_by_title("another user's job").first).to_be_attached()
        expect(page.locator("main a")).to_have_count(0)
    job.cancel()


def test_two_models_stand_side_by_side_and_drains_show_offline(binary, lab, lab_page, tmp_path):
    (tmp_path / "vendors").mkdir()
    (tmp_path / "vendors/other.icd").write_text(oclgrind_library())
    command = [binary, "agent", "--name", "b", "--data", tmp_path / "b", "--server", lab.url]
    command += ["--ca", lab.ca, "--token-file", lab.data / "state/agent.token"]
    page, variables = lab_page, os.environ | {"OCL_ICD_VENDORS": str(tmp_path / "vendors")}
    with subprocess.Popen(command, env=variables) as agent:
        try:
            expect(card(page, "b").locator(".badge.idle")).to_be_visible()
            job = lab.client.run(spin("k", sweep={"k": [1, 2000]}, each="model", min_targets=2))
            page.goto(f"/#/jobs/{job.id}")
            expect(card(page, "Best").locator("tbody tr")).to_have_count(2)
            expect(card(page, "Tuning matrix").locator("th")).to_have_count(3)
            lab.client.drain("b")
        finally:
            agent.terminate()
    page.goto("/#/")
    expect(card(page, "b").locator(".card-head .badge")).to_have_text(["offline", "drained"])


def oclgrind_library():
    """The simulator stands in for a second model."""
    return str(next(Path("/usr").glob("lib*/**/liboclgrind-rt-icd.so")))


def test_a_hung_scheduler_shows_where_the_reader_looks(lab, lab_page):
    lab_page.set_viewport_size({"width": 900, "height": 200})
    lab_page.mouse.wheel(0, 1000)
    lab.process.send_signal(signal.SIGSTOP)
    try:
        expect(lab_page.get_by_role("alert")).to_contain_text("does not answer")
        expect(lab_page.get_by_role("alert")).to_be_in_viewport()
    finally:
        lab.process.send_signal(signal.SIGCONT)
    expect(lab_page.locator("#notice")).to_be_hidden()
