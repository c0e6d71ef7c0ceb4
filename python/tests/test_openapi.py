"""Requests made up from /openapi.json find no server error."""

import subprocess
import sys

import kernq

HOOKS = """
import schemathesis
schemathesis.serializer.alias("application/toml", "text/plain")
schemathesis.serializer.alias("application/x-tar", "application/octet-stream")
"""


def test_no_request_gives_a_server_error(private_cluster, examples, tmp_path, monkeypatch):
    server, token = private_cluster
    with kernq.Client(server, token) as client:
        client.submit(examples / "saxpy/job.toml").wait()
    (tmp_path / "hooks.py").write_text(HOOKS)
    monkeypatch.setenv("SCHEMATHESIS_HOOKS", "hooks")
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server}/openapi.json"]
    options = {
        "--header": f"Authorization: Bearer {token}",
        "--checks": "not_a_server_error",
        "--phases": "coverage,fuzzing",
        "--max-examples": "10",
        "--seed": "1",
        # The stream of events has no end, and revoking a token would end the run's own.
        "--exclude-operation-id-regex": "follow_events|revoke_token",
    }
    words = [word for option in options.items() for word in option]
    run = subprocess.run(command + words, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
