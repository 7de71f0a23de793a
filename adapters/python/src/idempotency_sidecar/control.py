"""Finds the sidecar, and makes the calls under /_sidecar."""

import contextlib
import functools
import ipaddress
import json
import os
import re
import socket
import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from . import launch, refusals
from .errors import LedgerUnavailable, SidecarDown, SidecarError

if TYPE_CHECKING:
    from http.client import HTTPResponse

DEFAULT_URL = "http://127.0.0.1:8787"
_TIMEOUT = 10.0
PATIENCE = 30.0  # seconds for which a sidecar that has gone away is waited for
_PAUSE = 0.1
_THIS_MACHINE = ("127.0.0.1", "::1", "0.0.0.0", "::")
_PATH = re.compile(r"(/_sidecar/launch/[\w-]+)?/?")  # `sidecar run` names its launch there, if it has a run

Address = tuple[str, int]


def address_of(url: str) -> Address:
    """Returns the host and port of a URL, or of a proxy setting that has no scheme."""
    parts = urlsplit(url if "://" in url else "http://" + url)
    return parts.hostname or "", parts.port or (443 if parts.scheme in ("https", "wss") else 80)


def _server_at(address: Address) -> Address:
    """Returns the same for all the spellings of an address that the sidecar takes for one upstream's."""
    host, port = address[0].lower().rstrip("."), address[1]
    with contextlib.suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # reads short forms such as 127.1
    with contextlib.suppress(ValueError):
        ip = ipaddress.IPv6Address(host)
        host = str(ip.ipv4_mapped or ip)
    return "localhost" if host in _THIS_MACHINE else host.removeprefix("www."), 80 if port == 443 else port


def run_path(run: str, action: str = "") -> str:
    return f"runs/{quote(run, safe='')}" + (action and f"/{action}")


def token_header() -> dict[str, str]:
    token = os.environ.get("SIDECAR_PROXY_TOKEN")
    return {"Sidecar-Token": token} if token else {}


def _trace_headers() -> dict[str, str]:
    """Puts a commit or an abort in the program's trace, if it uses OpenTelemetry."""
    headers: dict[str, str] = {}
    if propagate := sys.modules.get("opentelemetry.propagate"):
        propagate.inject(headers)
    return headers


@functools.cache
def connection_class() -> Any:
    """Returns a connection that ignores the proxy variables, and that install() leaves alone."""
    import http.client  # not at the top, since its import patches it, and the patch imports this module

    return type("ControlConnection", (http.client.HTTPConnection,), {})


class Sidecar:
    """One sidecar, and what this process knows of the hosts that it guards."""

    def __init__(self, url: str) -> None:
        try:
            parts, self.address = urlsplit(url), address_of(url)
            valid = parts.scheme == "http" and parts.hostname and _PATH.fullmatch(parts.path)
        except ValueError:
            valid = False
        if not valid:
            raise SidecarError(f"SIDECAR_URL must be the sidecar's `listen` address, in the form {DEFAULT_URL}.")
        self.launch_path = parts.path.rstrip("/")
        self._upstreams: set[Address] | None = None
        self._sees_all_hosts = False  # as the sidecar of `learn` and `drill` does
        self._authority: str | None = None
        self._was_up = False
        self._away_since: float | None = None

    @property
    def launch_proxy(self) -> str | None:
        """The proxy that `sidecar run` gave this program, if it is this sidecar."""
        return launch.proxy if launch.proxy and self.is_at(address_of(launch.proxy)) else None

    def detour(self, address: Address) -> str | None:
        """Returns the proxy to use for a call that is about to go straight to the address, if it needs one."""
        proxy = self.launch_proxy
        return proxy if proxy and not self.is_at(address) and self.guards(address) else None

    def new_tls_context(self) -> Any:
        """Returns a context that trusts only this sidecar. Clients change a context, so they cannot share one."""
        import ssl

        self._authority = self._authority or self.fetch("GET", "ca").decode()
        return ssl.create_default_context(cadata=self._authority)

    def wait(self) -> None:
        """Returns once the sidecar answers, or raises SidecarDown."""
        with contextlib.suppress(LedgerUnavailable):  # it still passes unguarded calls through
            self.ask("GET", "healthz")

    def check(self) -> None:
        """Raises SidecarDown at once if the sidecar does not answer."""
        with contextlib.suppress(LedgerUnavailable):  # that says nothing of an earlier request
            self.fetch("GET", "healthz", patient=False)

    def answered(self) -> None:
        self._was_up, self._away_since = True, None

    def is_at(self, address: Address) -> bool:
        hosts = {address[0], self.address[0]}
        return address[1] == self.address[1] and (len(hosts) == 1 or hosts == {"localhost", "127.0.0.1"})

    def ask(
        self, method: str, path: str, wait: float = 0, body: object = None, headers: Mapping[str, str] | None = None
    ) -> dict[str, Any]:
        answer = self.fetch(method, path, wait, body, headers)
        try:
            return dict(json.loads(answer))
        except (ValueError, TypeError) as error:
            raise self._down("did not answer as a sidecar does") from error

    def fetch(
        self,
        method: str,
        path: str,
        wait: float = 0,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        *,
        patient: bool = True,
    ) -> bytes:
        content = None if body is None else json.dumps(body).encode()
        response, answer = self.exchange(method, path, wait + _TIMEOUT, content, headers, patient=patient)
        if response.status >= 300:
            raise self.failure(response, answer)
        return answer

    def exchange(
        self,
        method: str,
        path: str,
        timeout: float | None,
        content: bytes | None,
        headers: Mapping[str, str] | None,
        *,
        patient: bool = True,
    ) -> tuple["HTTPResponse", bytes]:
        """Waits for a sidecar that is restarting, unless a request that is not safe to repeat may have reached it."""
        import http.client

        headers = {**(headers or {}), **token_header(), **_trace_headers()}
        is_safe = method == "GET" or "Idempotency-Key" in headers
        while True:
            connection, connected = connection_class()(*self.address, timeout=timeout), False
            try:
                connection.connect()
                connected = True
                connection.request(method, f"{self.launch_path}/_sidecar/{path}", content, headers)
                response = connection.getresponse()
                answer: bytes = response.read()
                break
            except (OSError, http.client.HTTPException) as error:
                can_repeat = not connected or is_safe and isinstance(error, ConnectionError)
                if not (patient and can_repeat and self._may_come_back()):
                    raise self._down(f"does not answer ({error})") from error
            finally:
                connection.close()
            time.sleep(_PAUSE)
        self.answered()
        return response, answer

    def upgrade(self, path: str, protocol: str, headers: Mapping[str, str]) -> tuple[socket.socket, "HTTPResponse"]:
        """Returns a connection that speaks the protocol, and the response whose file reads from it."""
        import http.client

        connection = connection_class()(*self.address, timeout=_TIMEOUT)
        headers = {**headers, **token_header(), "Connection": "Upgrade", "Upgrade": protocol}
        try:
            connection.request("GET", f"/_sidecar/{path}", None, headers)
            response = connection.getresponse()
            if response.status != http.client.SWITCHING_PROTOCOLS:
                raise self.failure(response, response.read())
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise self._down(f"does not answer ({error})") from error
        connection.sock.settimeout(None)
        return connection.sock, response

    def failure(self, response: "HTTPResponse", answer: bytes) -> SidecarError:
        return refusals.parse(response.status, response.headers, answer) or self._down(f"gave {response.status}")

    def refresh(self) -> set[Address]:
        setup = self.ask("GET", "upstreams")
        self._sees_all_hosts = bool(setup.get("all_hosts"))
        self._upstreams = {_server_at((upstream["host"], upstream["port"])) for upstream in setup["upstreams"]}
        return self._upstreams

    def guards(self, address: Address) -> bool:
        """Reports whether an HTTP client's calls to the address must go through the sidecar."""
        is_made_up = address[1] == 80 and "." not in address[0]  # as by a client on a Unix socket
        return self.is_upstream(address) or self._sees_all_hosts and not is_made_up

    def is_upstream(self, address: Address) -> bool:
        """Reports whether the address is an upstream. The list is cached, so calls to other hosts survive an outage."""
        return _server_at(address) in (self.refresh() if self._upstreams is None else self._upstreams)

    def intercepts(self, address: Address) -> bool:
        """Reports whether the sidecar intercepts a CONNECT tunnel to this address.

        The answer is never cached, since the host can join or leave the config. When it joins, the
        sidecar closes the tunnels that a client's pool still has.
        """
        return _server_at(address) in self.refresh() or self._sees_all_hosts

    def _may_come_back(self) -> bool:
        """All calls share one wait, so a queue of them does not wait once each."""
        since = self._away_since = self._away_since or time.monotonic()
        return bool(self._was_up or self.launch_proxy) and time.monotonic() - since < PATIENCE

    def _down(self, how: str) -> SidecarDown:
        host, port = self.address
        return SidecarDown(
            f"The sidecar at {host}:{port} {how}. Calls are not sent without it. "
            "Start this program with `sidecar run`, or start `sidecar serve` and check SIDECAR_URL."
        )


_cached_sidecar = functools.cache(Sidecar)


def find() -> Sidecar:
    return _cached_sidecar(os.environ.get("SIDECAR_URL", "").strip() or DEFAULT_URL)
