"""Decides which headers one request gets. It runs below a client's redirect handling, once for each hop."""

from collections.abc import Collection
from typing import Any

from .. import context, control
from ..control import Address
from ..errors import Unguarded

_READS = ("GET", "HEAD", "OPTIONS")


class Hop:
    """A request that is about to go to `url`, by way of `proxy`. The constructor may block on the sidecar."""

    def __init__(self, method: str, url: str, proxy: str | None, also: Collection[Address]) -> None:
        self._sidecar = control.find()
        self.headers: dict[str, str] = {}
        self._inspected = self._is_inspected(method.upper(), url, proxy, also)
        if self._inspected:
            here = context.current()
            self.headers = here.headers() | ({} if proxy else control.token_header())
            self._call = ("call", here, method, url)

    def _is_inspected(self, method: str, url: str, proxy: str | None, also: Collection[Address]) -> bool:
        sidecar, target = self._sidecar, control.address_of(url)
        if proxy and sidecar.is_at(control.address_of(proxy)):
            return not url.lower().startswith(("https:", "wss:")) or sidecar.intercepts(target)
        own = sidecar.is_at(target) or target in also
        if own and not proxy:
            return True
        if method not in _READS and (own or sidecar.guards(target)):
            call = f"This {method} to {target[0]}:{target[1]} was not sent"
            if own:
                raise Unguarded(f"{call}: it is for the sidecar, and would go to a proxy. Add its host to NO_PROXY.")
            raise Unguarded(
                f"{call}: that is an upstream of the sidecar, and the call would go around it. Start this program "
                "with `sidecar run` and let the client take its proxy from the environment (trust_env=True), "
                "or call $SIDECAR_URL/<upstream>."
            )
        return False

    def answered(self, status: int, headers: Any) -> None:
        """Keeps the run open if the call was told to wait. An SDK raises that response like any other error."""
        if not self._inspected:
            return
        call = (*self._call, headers.get("Sidecar-Effect"))  # calls to one URL can be different effects
        if status == 409 and headers.get("Sidecar-Outcome") == "refused" and headers.get("Retry-After"):
            context.add_blocker(call, lambda: "a call waits for approval, or for another that is under way")
        else:
            context.remove_blocker(call)
            context.remove_blocker((*self._call, None))  # a wait that named no effect

    def failed(self) -> None:
        """Raises SidecarDown if that is why the request failed."""
        if self._inspected:
            self._sidecar.ask("GET", "healthz")
