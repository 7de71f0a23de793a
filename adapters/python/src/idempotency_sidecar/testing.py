"""A sidecar for one test, which the pytest fixture `sidecar` gives."""

import contextlib
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote, urlencode

from . import control
from .errors import SidecarError

Fault = Literal["lost", "502", "429", "kill"]
Json = dict[str, Any]

_PAUSE = 0.02
_PATIENCE = 60.0
_PRINT_ENVIRONMENT = (sys.executable, "-I", "-S", "-c", "import json, os; print(json.dumps(dict(os.environ)))")


class Sidecar:
    """`sidecar serve --faults`, for `with`. `folder` is for its CA and its log; its ledger is always new."""

    def __init__(self, config: Path, upstreams: Mapping[str, str], folder: Path, address: str) -> None:
        binary = shutil.which("sidecar")
        if not binary:
            raise SidecarError("There is no `sidecar` on PATH. In the checkout, run: go install ./cmd/sidecar")
        self.address, self._binary, self._log = address, binary, folder / "sidecar.log"
        self._flags = [f"--config={config}", f"--store-dir={folder / 'data'}", "--admin-listen=127.0.0.1:0"]
        self._upstreams, self._token = upstreams, secrets.token_hex()
        urls = {f"SIDECAR_UPSTREAMS_{re.sub('[-.]', '_', name).upper()}_URL": url for name, url in upstreams.items()}
        self._settings = urls | {"SIDECAR_ADMIN_TOKEN": self._token}
        self._environment = dict(os.environ)
        self._programs: list[subprocess.Popen[str]] = []
        self._closing, self._killers = threading.Event(), list[threading.Thread]()
        self._had_nothing_to_kill = False

    @property
    def url(self) -> str:
        """The address for calls by base URL, as in f"{sidecar.url}/shop/orders"."""
        return f"http://{self.address}"

    def __enter__(self) -> Self:
        with self._log.open("w") as log:
            command = [self._binary, "serve", "--faults", *self._flags, f"--listen={self.address}"]
            self._process = subprocess.Popen(command, env=self._environment | self._settings, stderr=log)
        try:
            ready = self._await_ready()
            self.address, self._admin = ready["listen"], control.address_of(ready["admin"])
            listed = {upstream["name"] for upstream in control.Sidecar(self.url).ask("GET", "upstreams")["upstreams"]}
            if unknown := sorted(self._upstreams.keys() - listed):  # its calls would go to the real API
                raise SidecarError(f"The config has no upstream {unknown[0]!r}. It has: {', '.join(sorted(listed))}.")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        for thread in self._killers:
            thread.join()
        self._kill_programs()
        for program in self._programs:
            program.__exit__(None, None, None)
        self._process.terminate()
        self._process.wait()

    def _await_ready(self) -> Json:
        deadline = time.monotonic() + _PATIENCE
        while self._process.poll() is None and time.monotonic() < deadline:
            for line in self.log().split("\n")[:-1]:
                if '"msg":"ready"' in line:
                    return dict(json.loads(line))
            time.sleep(_PAUSE)
        raise SidecarError(f"The sidecar did not start:\n{self.log()}")

    def log(self) -> str:
        """Returns the sidecar's log, which has a line for each decision."""
        return self._log.read_text(encoding="utf-8")

    def environments(self) -> tuple[dict[str, str], dict[str, str]]:
        """Returns the variables of a program without `sidecar run`, and with it."""
        without = subprocess.run(_PRINT_ENVIRONMENT, env=self._environment, capture_output=True, check=True)
        under = self.launch(*_PRINT_ENVIRONMENT)
        if under.returncode != 0:
            raise SidecarError(f"`sidecar run` cannot use the test's sidecar:\n{under.stderr}")
        return json.loads(without.stdout), json.loads(under.stdout)

    def start(self, *command: str | Path, env: Mapping[str, str] | None = None, **popen: Any) -> subprocess.Popen[str]:
        """Starts a program under `sidecar run`, and ends it with the test. Flags of `sidecar run` may come first.

        `env` adds variables. The other keywords are those of subprocess.Popen.
        """
        arguments = [self._binary, "run", *self._flags, f"--listen={self.address}", *command]
        variables = self._environment | self._settings | dict(env or {})
        self._programs.append(subprocess.Popen(arguments, env=variables, text=True, start_new_session=True, **popen))
        return self._programs[-1]

    def launch(
        self, *command: str | Path, input: str = "", timeout: float = _PATIENCE, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Is start() for a program that ends by itself. It returns the exit status and the output."""
        pipe = subprocess.PIPE
        program = self.start(*command, **{"stdin": pipe, "stdout": pipe, "stderr": pipe, **options})
        output, errors = program.communicate(input, timeout)
        return subprocess.CompletedProcess(command, program.returncode, output, errors)

    def fault(self, route: str, fault: Fault) -> None:
        """Has the next send on the route go wrong, once. The test fails if no send meets the fault.

        "kill" ends the programs of start() and launch(), once the upstream has answered.
        """
        added = self._ask("POST", "faults", {"route": route, "fault": str(fault)})
        if fault == "kill":
            self._killers.append(threading.Thread(target=self._kill_when_held, args=(added["id"],), daemon=True))
            self._killers[-1].start()

    def _kill_when_held(self, id: str) -> None:
        while not self._closing.wait(_PAUSE):
            if any(f["id"] == id and f["state"] == "holding" for f in self._ask("GET", "faults")["faults"]):
                self._had_nothing_to_kill |= not self._kill_programs()
                self._ask("DELETE", f"faults/{id}")
                return

    def _kill_programs(self) -> bool:
        running = [program for program in self._programs if program.poll() is None]
        for program in running:
            if sys.platform == "win32":
                subprocess.run(["taskkill", "/f", "/t", "/pid", str(program.pid)], check=False)
            else:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(program.pid, signal.SIGKILL)
        return bool(running)

    def unused_faults(self) -> list[str]:
        """Describes each fault that has tested nothing."""
        armed = [f for f in self._ask("GET", "faults")["faults"] if f["state"] == "armed"]
        problems = [
            f"No call on route {f['route']!r} was sent, so the fault {f['fault']!r} never struck." for f in armed
        ]
        if self._had_nothing_to_kill:
            problems.append(
                "The fault 'kill' had no program to end. Start it with sidecar.launch() or sidecar.start()."
            )
        return problems

    def approve(self, route: str | None = None, *, timeout: float = 10) -> Json:
        """Waits for a call that needs approval, approves it, and returns its effect."""
        return self._decide("approve", route, timeout)

    def deny(self, route: str | None = None, *, reason: str = "", timeout: float = 10) -> Json:
        """Waits for a call that needs approval, denies it, and returns its effect."""
        return self._decide("deny", route, timeout, reason)

    def _decide(self, verb: str, route: str | None, timeout: float, reason: str = "") -> Json:
        deadline = time.monotonic() + timeout
        while True:
            for effect in self.effects(route, state="held"):
                if effect.get("approval", {}).get("state") == "pending":
                    decision = {"by": "test", "reason": reason or "decided by a test"}
                    return self._ask("POST", f"effects/{effect['id']}/{verb}", decision)
            if time.monotonic() > deadline:
                raise SidecarError(f"No call{f' on route {route!r}' if route else ''} waits for approval.")
            time.sleep(_PAUSE)

    def effects(self, route: str | None = None, *, state: str | None = None) -> list[Json]:
        """Returns the effects as the admin API lists them, with the oldest first."""
        return self._list("effects", route=route, state=state)[::-1]

    def runs(self, *, state: str | None = None) -> list[Json]:
        """Returns the runs as the admin API lists them."""
        return self._list("runs", state=state)

    def run(self, id: str) -> Json:
        """Returns a run's report, with its `state`, `effects` and `not_undone`, once no undo or commit is under way."""
        proxy, deadline = control.Sidecar(self.url), time.monotonic() + _PATIENCE
        while (report := proxy.ask("GET", control.run_path(id)))["state"] in ("undoing", "committing"):
            if time.monotonic() > deadline:
                break
            time.sleep(_PAUSE)
        return report

    def _list(self, name: str, **filters: str | None) -> list[Json]:
        query, items = {key: value for key, value in filters.items() if value}, []
        while True:
            page = self._ask("GET", f"{name}?{urlencode(query, quote_via=quote)}")
            items += page[name]
            if not page.get("next"):
                return items
            query["cursor"] = page["next"]

    def _ask(self, method: str, path: str, body: Json | None = None) -> Json:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        with contextlib.closing(control.connection_class()(*self._admin, timeout=_PATIENCE)) as connection:
            connection.request(method, f"/v1/{path}", body and json.dumps(body), headers)
            response = connection.getresponse()
            answer = dict(json.loads(response.read()))
        if response.status >= 300:
            raise SidecarError(answer["detail"])
        return answer
