"""The dashboard, in headless Chromium against a real cluster."""

from browsing import RAMP, text_of
from playwright.sync_api import expect

HOSTILE = """<img src=x onerror="document.title='broken'"></td><script>alert(1)</script>"""


def test_a_wrong_token_is_turned_away(page):
    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("token")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_the_fleet_shows_what_ran_and_drains_by_keyboard(page, client):
    job = client.submit(RAMP).wait()
    expect(page.locator(f".timeline a[href='#/jobs/{job.id}']")).to_be_visible()
    device = job.tasks()[0]["device"]
    page.get_by_role("button", name=f"Drain {device}").press("Enter")
    expect(page.get_by_role("button", name=f"Resume {device}")).to_be_focused()
    assert {d["id"]: d["state"] for d in client.devices()}[device] == "drained"
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name=f"Drain {device}")).to_be_visible()


def test_a_submitted_job_shows_its_faults_and_then_its_picture(page):
    page.get_by_role("link", name="Submit").click()
    editor = page.get_by_role("textbox", name="The job")
    good = text_of(page)
    editor.fill("\nnmae = 1\n" + good)
    page.get_by_role("button", name="Submit").click()
    page.get_by_role("status").get_by_role("button", name="line 2").click()
    expect(page.locator(".cm-activeLine")).to_have_text("nmae = 1")
    editor.fill(good)
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_role("img", name="height")).to_have_js_property("naturalWidth", 256)


def test_hostile_text_stays_text_beside_a_plot(page, client):
    job = client.submit(RAMP | {"name": HOSTILE, "params": {"note": HOSTILE}}).wait()
    page.get_by_role("link", name="Jobs").click()
    page.get_by_role("link", name=HOSTILE).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"#{job.id} {HOSTILE}")
    page.get_by_role("link", name="Task 0").click()
    expect(page.get_by_text(f"note={HOSTILE}")).to_be_visible()
    expect(page.get_by_role("img", name="y", exact=True).locator("path")).to_have_count(1)
    assert page.title() == "kernq"


def test_a_million_waiting_tasks_are_explained_paged_cancelled_and_retried(page, client):
    job = client.submit(RAMP | {"sweep": {"k": range(10**6)}}, require="node.name == 'absent'")
    page.goto(f"/#/jobs/{job.id}")
    expect(page.get_by_role("cell", name="never").first).to_be_visible()
    page.get_by_label("Go to task").fill("999999")
    page.keyboard.press("Enter")
    expect(page.get_by_text("k=999999")).to_be_visible()
    for label in ("Cancel", "Retry", "Cancel"):
        page.get_by_role("button", name=label).click()
    expect(page.locator(".heading .badge")).to_have_text("cancelled")


def test_a_tuning_job_shows_its_matrix_and_a_failed_one_its_log(page, client, examples):
    job = client.submit(examples / "reduce/job.toml").wait()
    page.goto(f"/#/jobs/{job.id}")
    best = job.best()[0]
    first = page.locator("[data-key='Tuning matrix'] tbody tr").first
    expect(first).to_contain_text(f"BLOCK={best['BLOCK']} PER_ITEM={best['PER_ITEM']}")
    page.get_by_label("Parameter").select_option("PER_ITEM")
    expect(page.get_by_role("img", name="each value of PER_ITEM")).to_be_visible()
    failed = client.submit(RAMP | {"opencl": {"code": "oops"}}).wait(check=False)
    page.goto(f"/#/jobs/{failed.id}")
    expect(page.locator("[data-key='Log']")).to_contain_text("oops")


def test_a_point_with_no_kernel_time_is_not_the_best(page, client):
    spec = {
        "sweep": {"n": [0, 64]},
        "measure": {"runs": 2},
        "opencl": {"code": "kernel void k(global int *y) { y[get_global_id(0)] = 1; }"},
        "buffers": {"y": {"dtype": "i32", "shape": [64]}},
        "steps": [{"kernel": "k", "global": ["n"], "args": ["y"]}],
    }
    page.goto(f"/#/jobs/{client.submit(spec).wait().id}")
    rows = page.locator("[data-key='Tuning matrix'] tbody tr")
    expect(rows.filter(has_text="best")).to_contain_text("n=64")


def test_a_policy_is_checked_as_typed_and_reviewed_before_it_applies(page, client):
    client.submit(RAMP).wait()
    page.get_by_role("link", name="Policy").click()
    editor = page.get_by_role("textbox", name="The policy")
    expect(page.get_by_role("status")).to_contain_text("In force")
    before, review = text_of(page), page.get_by_role("button", name="Review changes")
    rule = "[[rules]]\nname = 'closed'\naction = 'deny'\nwhen = '{}'\n"
    editor.fill(rule.format("device.host_cpuu"))
    expect(page.get_by_role("status")).to_contain_text("line 4")
    expect(review).to_be_disabled()
    editor.fill(rule.format("true"))
    review.click()
    expect(page.get_by_role("cell", name="Nowhere").first).to_contain_text("closed")
    editor.fill(f"{before}\n[queues.reviewed]\nshare = 2\n")
    review.click()
    page.get_by_role("button", name="Apply").click()
    expect(page.get_by_role("status")).to_contain_text("In force")


def test_the_theme_can_be_switched(page):
    page.get_by_role("button", name="Dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 22)")
