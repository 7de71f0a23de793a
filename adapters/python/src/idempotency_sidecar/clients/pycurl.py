"""Refuses a write of pycurl that would go around the sidecar, or reach it without its run.

libcurl follows the proxy variables by itself, but its sockets and its redirects are out of Python's sight.
"""

from typing import Any

from .. import context, control
from ..errors import Unguarded
from . import hop


def patch(pycurl: Any, _: object) -> None:
    methods = {
        **dict.fromkeys([pycurl.POST, pycurl.POSTFIELDS, pycurl.COPYPOSTFIELDS, pycurl.HTTPPOST], "POST"),
        **{pycurl.UPLOAD: "PUT", pycurl.PUT: "PUT", pycurl.HTTPGET: "GET", pycurl.NOBODY: "HEAD"},
    }

    class Curl(pycurl.Curl):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self._options: dict[int | str, Any] = {}

        def setopt(self, option: int, value: Any) -> None:
            super().setopt(option, value)
            self._options[option] = value
            if option in methods and value not in (0, None):
                self._options["method"] = methods[option]

        def unsetopt(self, option: int) -> None:
            super().unsetopt(option)
            self._options.pop(option, None)

        def reset(self) -> None:
            super().reset()
            self._options.clear()

        def perform(self) -> Any:
            _check(pycurl, self)
            return super().perform()

        def perform_rb(self) -> Any:
            _check(pycurl, self)
            return super().perform_rb()

        def perform_rs(self) -> Any:
            _check(pycurl, self)
            return super().perform_rs()

    class CurlMulti(pycurl.CurlMulti):  # type: ignore[misc]
        def add_handle(self, curl: Any) -> Any:
            _check(pycurl, curl)
            return super().add_handle(curl)

    pycurl.Curl, pycurl.CurlMulti = Curl, CurlMulti


def _check(pycurl: Any, curl: Any) -> None:
    options = getattr(curl, "_options", {})
    method = hop.text(options.get(pycurl.CUSTOMREQUEST) or options.get("method", "GET")).upper()
    if method in hop.READS or not options.get(pycurl.URL):
        return
    sidecar, target = control.find(), control.address_of(hop.text(options[pycurl.URL]))
    if not sidecar.is_at(target):
        if not sidecar.guards(target):
            return
        proxy = options.get(pycurl.PROXY)
        if options.get(pycurl.NOPROXY) or proxy is not None and not sidecar.is_at(control.address_of(hop.text(proxy))):
            raise hop.going_around(method, target)
    headers = [hop.text(header).lower() for header in options.get(pycurl.HTTPHEADER) or ()]
    if context.blocks.get() and not any(header.startswith("sidecar-run:") for header in headers):
        raise Unguarded(
            f"This {method} of pycurl was not sent, because it would not be in its run. Add current().headers() to it."
        )
