"""Decides which headers one request gets. It runs below a client's redirect handling, once for each hop."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from .. import context, control, refusals, turns
from ..control import Address
from ..errors import OutcomeUnknown, PossibleDuplicate, Unguarded
from ..writes import Answer

_READS = ("GET", "HEAD", "OPTIONS")


class Hop:
    """A request that is about to go to `url`, by way of `proxy`. The constructor may block on the sidecar."""

    def __init__(
        self, method: str, url: str, headers: Iterable[tuple[Any, Any]], proxy: str | None, also: Collection[Address]
    ) -> None:
        self._sidecar = control.find()
        self.headers: dict[str, str] = {}
        self._inspected = self._is_inspected(method.upper(), url, proxy, also)
        self._notes = context.frame.get().notes if self._inspected and method.upper() not in _READS else None
        if self._inspected:
            if method.upper() not in _READS:
                context.check_the_starter()
            here = _place(headers, proxy)
            self.headers = here.headers() | ({} if proxy else control.token_header())
            self._run, self._request = here.run, (method, url)
            self._call = (here.run, here.step, method, url)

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
        if not self._inspected:
            return
        outcome, effect, code = (headers.get(f"Sidecar-{name}") for name in ("Outcome", "Effect", "Code"))
        answer = Answer(self._run, self._request, outcome, effect, code, status)
        context.record(answer)
        if self._notes:
            places = [unquote(place.strip()) for place in headers.get("Sidecar-Differences", "").split(",") if place]
            self._notes.answered(answer, self._call, places)

    def wants_body(self, headers: Any) -> bool:
        """Reports whether a model must be told of this response. The client then reads the body and puts it back."""
        return self._notes is not None and headers.get("Sidecar-Code") in (PossibleDuplicate.code, OutcomeUnknown.code)

    def read(self, status: int, headers: Any, body: bytes) -> None:
        refusal = refusals.parse(status, headers, body)
        if self._notes and isinstance(refusal, PossibleDuplicate | OutcomeUnknown):
            self._notes.explain(refusal)

    def failed(self) -> None:
        """Raises SidecarDown if that is why the request failed."""
        if self._notes:
            self._notes.lost(self._call)
        if self._inspected:
            self._sidecar.ask("GET", "healthz")


def _place(headers: Iterable[tuple[Any, Any]], proxy: str | None) -> context.Place:
    named = ((_text(name).lower(), value) for name, value in headers)
    own = {name.removeprefix("sidecar-"): unquote(_text(value)) for name, value in named if name.startswith("sidecar-")}
    here = context.place_beside(own, own.get("run"))
    if here.run and not here.attempt and not proxy and context.given_run():
        return replace(here, attempt=turns.process_id())  # `sidecar run` names its launch only in the proxy's address
    return here


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
