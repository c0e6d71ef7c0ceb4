"""Finds the scheduler as the command line does: arguments, the environment, the saved login."""

import codecs
import ipaddress
import os
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import platformdirs

from kernq._errors import KernqError, UnauthorizedError

DEFAULT_SERVER = "http://127.0.0.1:7410"

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Settings:
    servers: tuple[str, ...]
    token: str = field(repr=False)
    ca: StrPath | None
    # If set, only the scheduler with this `local.pem` gets the token.
    local_cert: StrPath | None


def find(server: str | Sequence[str] | None, token: str | None, ca: StrPath | None) -> Settings:
    saved = _saved_login()
    saved_servers = _addresses(saved.get("server", []))
    given = _addresses(server or os.environ.get("KERNQ_SERVER", ""))
    servers = given or saved_servers or [DEFAULT_SERVER]
    # A saved token goes to the cluster that gave it, and to no other.
    if saved_servers and not set(saved_servers).issuperset(servers):
        saved = {}
    token, local_cert = token or os.environ.get("KERNQ_TOKEN"), saved.get("local-cert")
    if not token:
        token, own_cert = _token_on_disk(saved.get("token-file"), servers)
        local_cert = local_cert or own_cert
    token = token.strip()
    # The HTTP library's own complaint would quote the token.
    if not (token.isascii() and token.isprintable()):
        raise UnauthorizedError("the token holds characters that no token has", 401)
    ca = ca or os.environ.get("KERNQ_CA") or saved.get("ca")
    return Settings(tuple(servers), token, ca, local_cert)


def has_server() -> bool:
    return bool(os.environ.get("KERNQ_SERVER", "").strip() or _saved_login().get("server"))


def is_loopback(server: str) -> bool:
    host = urlsplit(server).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _own_folder(usual: Path) -> Path:
    """On macOS the command line has one folder, whatever the XDG variables say."""
    return Path.home() / "Library/Application Support/kernq" if sys.platform == "darwin" else usual


def _read(file: Path) -> str:
    """PowerShell's `>` writes UTF-16."""
    content = file.read_bytes()
    return content.decode("utf-16" if content.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig")


def _saved_login() -> dict[str, Any]:
    folder = platformdirs.user_config_path("kernq", appauthor=False, roaming=True)
    file = _own_folder(folder) / "client.toml"
    try:
        return tomllib.loads(_read(file)) if file.exists() else {}
    except (OSError, ValueError) as error:
        raise KernqError(f"can't read {file}: {error}") from error


def _addresses(servers: str | Sequence[str]) -> list[str]:
    words = servers.split(",") if isinstance(servers, str) else servers
    addresses = [word.strip().rstrip("/") for word in words if word.strip()]
    for address in addresses:
        if not address.startswith(("http://", "https://")):
            raise KernqError(f"`{address}` is not an address like https://host:7410")
    return addresses


def _token_on_disk(saved: str | None, servers: list[str]) -> tuple[str, Path | None]:
    """With the certificate of this user's own scheduler, if the token is that one's."""
    folder = _own_folder(platformdirs.user_data_path("kernq", appauthor=False)) / "scheduler"
    own = folder / "admin.token"
    has_own = all(map(is_loopback, servers)) and own.exists()
    if saved is None and has_own:
        return _read(own), folder / "local.pem"
    if saved is None or not Path(saved).exists():
        advice = "run `kernq login URL`, set KERNQ_TOKEN, or pass token="
        raise UnauthorizedError(f"no token for {servers[0]}: {advice}", 401)
    token = _read(Path(saved))
    is_plain = all(server.startswith("http://") for server in servers)
    is_own = has_own and is_plain and token.strip() == _read(own).strip()
    return token, folder / "local.pem" if is_own else None
