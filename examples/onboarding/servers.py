"""Runs a real Gitea and a real Mailpit on loopback, each with empty data."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import requests

GITEA_CONFIG = """
RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""
NOBODY = 65534


class Server:
    """A client that goes straight to a server, and not through the sidecar."""

    def __init__(self, port: int, token: str = "") -> None:
        self.url, self.token = f"http://127.0.0.1:{port}", token

    def call(self, method: str, path: str, **body: Any) -> Any:
        headers = {"Authorization": f"token {self.token}"} if self.token else {}
        response = requests.request(method, f"{self.url}/api/v1{path}", json=body or None, headers=headers, timeout=60)
        response.raise_for_status()
        return response.json()


@contextlib.contextmanager
def start_gitea() -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="gitea-") as folder:
        port, config = _free_port(), Path(folder, "app.ini")
        config.write_text(GITEA_CONFIG.format(port=port, folder=folder))
        options: dict[str, Any] = {"cwd": folder, "env": {"HOME": folder, "USER": "gitea", "PATH": os.environ["PATH"]}}
        program = _find("gitea")
        if os.geteuid() == 0:  # Gitea refuses to run as root, and another user cannot reach root's cache
            program = shutil.copy(program, folder)
            options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            for path in (folder, config):
                os.chown(path, NOBODY, NOBODY)
        gitea = [program, "--work-path", folder, "--config", str(config)]
        for command in (
            "migrate",
            "admin user create --admin --username it --email it@example.com"
            " --random-password --must-change-password=false",
            "admin user generate-access-token --username it --scopes all --raw",
        ):
            output = subprocess.check_output([*gitea, *command.split()], text=True, **options)
        server = Server(port, token=output.split()[-1])
        with _serving([*gitea, "web"], server, "/user", Path(folder, "web.log"), **options):
            yield server


@contextlib.contextmanager
def start_mailpit() -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="mailpit-") as folder:
        port = _free_port()
        addresses = ["--listen", f"127.0.0.1:{port}", "--smtp", "127.0.0.1:0"]
        command = [_find("mailpit"), *addresses, "--database", f"{folder}/mail.db", "--disable-version-check"]
        server = Server(port)
        with _serving(command, server, "/messages", Path(folder, "log")):
            yield server


@contextlib.contextmanager
def _serving(command: list[str], server: Server, probe: str, log: Path, **options: Any) -> Iterator[None]:
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, **options) as process:
        try:
            deadline = time.monotonic() + 120
            while not _answers(server, probe):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{command[0]} did not start:\n{log.read_text()}")
                time.sleep(0.1)
            yield
        finally:
            process.kill()


def _answers(server: Server, path: str) -> bool:
    try:
        server.call("GET", path)
    except requests.RequestException:
        return False
    return True


def _find(name: str) -> str:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = shutil.which(name, path=cache / "idempotency-sidecar/conda/bin") or shutil.which(name)
    if not path:
        raise SystemExit(f"There is no `{name}` on PATH. `scripts/install gitea mailpit` installs both.")
    return path


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
