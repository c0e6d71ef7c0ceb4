import socket
import subprocess

import pytest

import kernq


@pytest.fixture
def closed_port():
    """An address that refuses connections: it is bound, and doesn't listen."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def test_the_command_lines_login_is_used_for_its_own_server(binary, cluster, closed_port):
    server, token = cluster
    subprocess.run([binary, "login", server], input=token, text=True, check=True)
    assert kernq.Client().jobs("running") == []
    for other in (closed_port, [closed_port, server]):
        with pytest.raises(kernq.UnauthorizedError, match="no token"):
            kernq.Client(other)


def test_unusable_settings_are_named_and_the_token_is_not(closed_port):
    for token in ("secret\nmore", "secret…"):
        with pytest.raises(kernq.UnauthorizedError) as raised:
            kernq.Client(closed_port, token)
        assert "secret" not in str(raised.value)
    with pytest.raises(kernq.KernqError, match="missing"):
        kernq.Client(closed_port, "token", "missing.pem")


def test_the_environment_names_servers_and_the_one_that_answers_is_used(
    cluster, closed_port, monkeypatch
):
    monkeypatch.setenv("KERNQ_SERVER", f"{closed_port},{cluster[0]}")
    monkeypatch.setenv("KERNQ_TOKEN", cluster[1])
    assert kernq.Client().jobs("running") == []


def test_a_wrong_token_and_a_wrong_address_differ(cluster, closed_port):
    with pytest.raises(kernq.UnauthorizedError):
        kernq.Client(cluster[0], "wrong").jobs()
    with pytest.raises(kernq.UnreachableError, match=closed_port):
        kernq.Client(closed_port, "wrong").jobs()
