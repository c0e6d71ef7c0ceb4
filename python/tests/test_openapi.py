"""Requests made up from /openapi.json find no server error."""

import subprocess
import sys


def test_no_request_gives_a_server_error(private_cluster):
    server, token = private_cluster
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server}/openapi.json"]
    options = {
        "--header": f"Authorization: Bearer {token}",
        "--checks": "not_a_server_error",
        "--phases": "coverage,fuzzing",
        "--max-examples": "15",
        "--seed": "1",
        # The stream of events has no end, and revoking a token would end the run's own.
        "--exclude-operation-id-regex": "follow_events|revoke_token",
    }
    words = [word for option in options.items() for word in option]
    run = subprocess.run(command + words, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
