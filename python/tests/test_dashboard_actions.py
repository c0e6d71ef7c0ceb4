"""The dashboard loses no work, and does nothing twice."""

import tarfile

import httpx
from browsing import RAMP, card, sign_in, signed_in, text_of
from playwright.sync_api import expect


def test_a_typed_job_outlasts_other_pages_and_a_new_sign_in(page, cluster):
    page.get_by_role("link", name="Submit").click()
    page.get_by_role("textbox", name="The job").fill("name = 'mine'")
    page.get_by_role("link", name="Jobs").click()
    page.go_back()
    expect(page.get_by_role("textbox", name="The job")).to_have_text("name = 'mine'")
    page.evaluate("sessionStorage.token = 'expired'")
    page.reload()
    sign_in(page, cluster[1])
    expect(page.get_by_role("textbox", name="The job")).to_have_text("name = 'mine'")


def test_a_double_click_acts_once(page, client):
    before = len(client.jobs())
    page.get_by_role("link", name="Submit").click()
    page.get_by_role("button", name="Submit").dblclick()
    expect(page.locator(".heading .badge")).to_have_text("succeeded")
    assert len(client.jobs()) == before + 1

    job = client.submit(RAMP, require="node.name == 'absent'")
    page.goto(f"/#/jobs/{job.id}")
    device = client.devices()[0]["id"]
    for first, second in (("Cancel", "Retry"), (f"Drain {device}", f"Resume {device}")):
        page.get_by_role("button", name=first).click()
        # The second click of two, on the button that has come in its place.
        page.get_by_role("button", name=second).dispatch_event("click", {"detail": 2})
        page.goto("/#/")
    assert (job.status()["state"], client.devices()[0]["state"]) == ("cancelled", "drained")
    page.get_by_role("button", name=f"Resume {device}").click()
    expect(page.get_by_role("button", name=f"Drain {device}")).to_be_visible()


def test_a_message_leads_to_the_source_which_can_be_mended(page, client, tmp_path):
    (tmp_path / "one.h").write_text("#define ONE 1")
    (tmp_path / "my.toml").write_text(
        "params.n = 1\nbuffers.y = { dtype = 'i32', shape = ['n'], output = true }\n"
        "steps = [{ kernel = 'k', global = ['n'], args = ['y'] }]\nopencl.code = '''\n"
        "#include \"one.h\"\nkernel void k(global int *y) {\ny[get_global_id(0)] = oops;\n}'''\n"
    )
    page.goto(f"/#/jobs/{client.submit('my.toml', params={'n': 3}).wait(check=False).id}")
    page.get_by_role("button", name="my.toml:7").first.click()
    expect(page.locator(".cm-activeLine")).to_contain_text("oops")
    page.get_by_role("button", name="Edit and submit again").click()
    editor = page.get_by_role("textbox", name="The job", exact=True)
    expect(editor).to_contain_text("oops")
    editor.fill(text_of(page).replace("oops", "ONE"))
    page.get_by_role("button", name="Submit", exact=True).click()
    expect(card(page, "Output y")).to_contain_text("1  1  1")


def test_picks_add_up_to_a_job_whose_outputs_come_as_one_file(page, client, examples):
    page.get_by_role("link", name="Submit").click()
    folder = examples / "denoise"
    page.get_by_label("Add files").set_input_files(folder / "job.toml")
    page.get_by_label("Add files").set_input_files(list(folder.glob("median.*")))
    page.get_by_label("Add a folder").set_input_files(folder / "pictures")
    expect(page.locator(".attachments")).to_contain_text("pictures/rays.png")
    page.get_by_role("button", name="Submit").click()
    expect(page.locator(".heading .badge")).to_have_text("succeeded")
    with page.expect_download() as started:
        page.get_by_role("button", name="Download all").click()
    with tarfile.open(started.value.path()) as outputs:
        assert len(outputs.getnames()) == 3

    page.get_by_role("link", name="Submit").click()
    page.get_by_role("button", name="Start anew").click()
    page.get_by_label("Add a folder").set_input_files(folder)
    expect(page.locator(".attachments")).to_contain_text("median.h")
    page.get_by_role("button", name="Submit").click()
    expect(page.locator(".heading .badge")).to_have_text("succeeded")
    newest = client.jobs()[0]["id"]
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
    assert client.jobs()[0]["id"] < newest


def test_a_job_is_held_and_released(page, client):
    job = client.submit(RAMP, require="node.name == 'absent'")
    page.goto(f"/#/jobs/{job.id}")
    page.get_by_role("button", name="Hold").click()
    expect(page.locator(".heading .badge.held")).to_be_visible()
    page.get_by_role("button", name="Release").click()
    expect(page.get_by_role("button", name="Hold")).to_be_visible()
    job.cancel()


def test_another_admins_policy_is_not_overwritten(browser, private_cluster):
    server, token = private_cluster
    http = httpx.Client(base_url=server, headers={"Authorization": f"Bearer {token}"})
    first = http.get("/v1/policy")
    with signed_in(browser, server, token) as page:
        page.get_by_role("link", name="Policy").click()
        page.get_by_role("textbox", name="The policy").fill(first.text + "[queues.mine]\n")
        page.get_by_role("button", name="Review changes").click()
        expect(page.locator(".cm-changedLine")).to_contain_text(["[queues.mine]"])
        base = {"If-Match": first.headers["ETag"]}
        assert http.put("/v1/policy", content="[queues.theirs]", headers=base).status_code == 200
        assert http.put("/v1/policy", content="[queues.late]", headers=base).status_code == 412
        expect(page.get_by_role("textbox", name="The changes")).to_contain_text("theirs")
        expect(page.get_by_role("button", name="Apply")).to_have_count(0)
        page.reload()
        expect(page.get_by_role("textbox", name="The policy")).to_contain_text("mine")
    assert http.get("/v1/policy").text == "[queues.theirs]"


def test_a_data_file_or_another_job_does_not_replace_typed_text_unasked(page, client, tmp_path):
    job = client.run(RAMP | {"params": {"n": 1}}, params={"n": 3})
    page.get_by_role("link", name="Submit").click()
    page.get_by_role("textbox", name="The job").fill("name = 'mine'")
    (tmp_path / "config.json").write_text('{"rate": 1}')
    page.get_by_label("Add files").set_input_files(tmp_path / "config.json")
    expect(page.locator(".attachments")).to_contain_text("config.json")
    assert text_of(page) == "name = 'mine'"
    page.goto(f"/#/jobs/{job.id}")
    with page.expect_event("dialog"):
        page.get_by_role("button", name="Edit and submit again").click()
    page.get_by_role("button", name="Remove set n=3").click()
    expect(page.get_by_role("button", name="Remove set n=3")).to_have_count(0)


def test_a_job_can_be_cancelled_while_another_is_stopping(page, client):
    first, second = (client.submit(RAMP, require="node.name == 'absent'") for _ in range(2))
    unanswered = []
    page.route(f"**/jobs/{first.id}/cancel*", lambda route: unanswered.append(route))
    for job in (first, second):
        page.goto(f"/#/jobs/{job.id}")
        expect(page.locator(".heading")).to_contain_text(f"#{job.id}")
        page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".heading .badge")).to_have_text("cancelled")
    unanswered[0].continue_()


def test_picks_that_a_reload_drops_are_told_of_and_signing_out_leaves_nothing(
    page, cluster, examples
):
    page.get_by_role("link", name="Submit").click()
    editor, header = page.get_by_role("textbox", name="The job"), examples / "denoise/median.h"
    editor.fill("name = 'secret'")
    page.get_by_label("Add files").set_input_files(header)
    expect(page.locator(".attachments")).to_contain_text("median.h")
    page.reload()
    expect(page.locator(".attachments")).to_contain_text("Add them again")
    page.get_by_label("Add files").set_input_files(header)
    with page.expect_event("dialog"):
        page.get_by_role("button", name="Sign out").click()
    sign_in(page, cluster[1])
    expect(editor).to_contain_text("ripple")
    expect(page.locator(".attachments")).to_have_text("")


def test_a_failed_action_is_still_told_of_when_the_scheduler_is_back(page, client):
    job = client.submit(RAMP, require="node.name == 'absent'")
    page.goto(f"/#/jobs/{job.id}")
    expect(page.get_by_role("button", name="Cancel")).to_be_visible()
    page.route("**/v1/**", lambda route: route.abort())
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("Trying again")
    page.unroute("**/v1/**")
    expect(page.get_by_role("alert")).to_have_text("Cancel: The scheduler does not answer.")
    job.cancel()
