"""requests, at its transport adapters."""

import io
from collections.abc import Callable, Collection
from typing import Any

from ..control import Address
from ..patching import wrap_method
from .hop import Hop, is_taken


def patch(requests: Any, also: Collection[Address]) -> None:
    wrap_method(requests.adapters.HTTPAdapter, "send", lambda send, _, *a, **kw: _send(send, also, *a, **kw))


def attach(session: Any, also: Collection[Address]) -> None:
    find = session.get_adapter  # wrapping the lookup also covers adapters that are mounted later
    session.get_adapter = lambda url: _Adapter(find(url), also)


class _Adapter:
    def __init__(self, adapter: Any, also: Collection[Address]) -> None:
        self._adapter, self._also = adapter, also

    def send(self, *args: Any, **kwargs: Any) -> Any:
        response = _send(self._adapter.send, self._also, *args, **kwargs)
        response.connection = self  # digest authentication sends the request again through this
        return response

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)


def _send(send: Callable[..., Any], also: Collection[Address], request: Any, *args: Any, **kwargs: Any) -> Any:
    from requests.utils import select_proxy

    if is_taken(request.method, request.url):
        return send(request, *args, **kwargs)
    proxies = args[4] if len(args) > 4 else kwargs.get("proxies")
    hop = Hop(request.method, request.url, request.headers.items(), select_proxy(request.url, proxies), also)
    if hop.detour:
        args, kwargs = args[:4], {**kwargs, "proxies": {"all": hop.detour}}
    marked = request.copy()  # redirects are built from the original, so it must not get the headers
    for name, value in hop.headers.items():
        marked.headers.setdefault(name, value)
    try:
        with hop.sending():
            try:
                response = send(marked, *args, **kwargs)
            except OSError as error:
                if not (_never_connected(error) and hop.wait()):
                    raise
                response = send(marked, *args, **kwargs)
    except OSError:
        hop.failed()
        raise
    hop.answered(response.status_code, response.headers)
    if hop.wants_body(response.headers):
        hop.read(response.status_code, response.headers, _peek(response))
    response.request = request
    return response


def _never_connected(error: OSError) -> bool:
    from urllib3.exceptions import NewConnectionError

    reason = getattr(error.args[0], "reason", None) if error.args else None
    return isinstance(getattr(reason, "original_error", reason), NewConnectionError)  # a ProxyError wraps it


def _peek(response: Any) -> bytes:
    from urllib3 import HTTPResponse

    raw = response.raw
    body: bytes = raw.read()
    response.raw = HTTPResponse(io.BytesIO(body), raw.headers, raw.status, reason=raw.reason, preload_content=False)
    return body
