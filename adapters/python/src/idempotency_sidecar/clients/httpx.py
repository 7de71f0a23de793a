"""httpx and httpx2, at their transports."""

import functools
import sys
from collections.abc import Callable, Collection
from contextlib import aclosing, closing
from typing import Any

from ..control import Address
from ..patching import wrap_method
from .hop import Hop


def patch(httpx: Any, also: Collection[Address]) -> None:
    wrap_method(httpx.HTTPTransport, "handle_request", functools.partial(_send, also))
    wrap_method(httpx.AsyncHTTPTransport, "handle_async_request", functools.partial(_asend, also))


def attach(client: Any, also: Collection[Address]) -> None:
    transports = {t for t in (client._transport, *client._mounts.values()) if t is not None}
    if not all(hasattr(transport, "_pool") for transport in transports):
        raise TypeError("attach() cannot tell where this client's own transport sends its calls. Use install().")
    for t in transports:
        if hasattr(t, "handle_request"):
            t.handle_request = functools.partial(_send, also, t.handle_request, t)
        else:
            t.handle_async_request = functools.partial(_asend, also, t.handle_async_request, t)


def _send(also: Collection[Address], send: Callable[[Any], Any], transport: Any, request: Any) -> Any:
    if getattr(transport._pool, "_uds", None):
        return send(request)
    hop = _hop(transport, also, request)
    try:
        response = send(_with_headers(request, hop))
    except Exception:
        hop.failed()
        raise
    hop.answered(response.status_code, response.headers)
    if hop.wants_body(response.headers):
        with closing(response.stream):
            _put_back(hop, response, b"".join(response.stream))
    return response


async def _asend(also: Collection[Address], send: Callable[[Any], Any], transport: Any, request: Any) -> Any:
    from anyio import to_thread  # httpx brings it, and also runs on Trio

    if getattr(transport._pool, "_uds", None):
        return await send(request)
    hop = await to_thread.run_sync(_hop, transport, also, request)
    try:
        response = await send(_with_headers(request, hop))
    except Exception:
        await to_thread.run_sync(hop.failed)
        raise
    hop.answered(response.status_code, response.headers)
    if hop.wants_body(response.headers):
        async with aclosing(response.stream):
            _put_back(hop, response, b"".join([chunk async for chunk in response.stream]))
    return response


def _put_back(hop: Hop, response: Any, body: bytes) -> None:
    library = sys.modules[type(response).__module__.partition(".")[0]]
    response.stream = library.ByteStream(body)
    hop.read(response.status_code, response.headers, body)


def _hop(transport: Any, also: Collection[Address], request: Any) -> Hop:
    proxy = None
    if url := getattr(transport._pool, "_proxy_url", None):
        host = url.host.decode()
        proxy = f"{url.scheme.decode()}://{f'[{host}]' if ':' in host else host}:{url.port or ''}"
    target = f"{request.url.scheme}://{request.url.netloc.decode()}{request.url.raw_path.decode()}"
    return Hop(request.method, target, request.headers.items(), proxy, also)


def _with_headers(request: Any, hop: Hop) -> Any:
    """Returns a copy with the sidecar's headers. Redirects are built from the original, so it must not have them."""
    if not hop.headers:
        return request
    marked = object.__new__(type(request))  # copy.copy would drop the body, as pickling does
    vars(marked).update(vars(request), headers=request.headers.copy())
    for name, value in hop.headers.items():
        marked.headers.setdefault(name, value)
    return marked
