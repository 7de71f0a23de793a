"""httpx and httpx2, at their transports."""

import functools
import sys
from collections.abc import Callable, Collection
from contextlib import aclosing, closing
from typing import Any

from .. import control
from ..control import Address
from ..errors import SidecarError
from ..patching import wrap_method
from .hop import Hop, is_taken


def patch(httpx: Any, also: Collection[Address]) -> None:
    wrap_method(httpx.HTTPTransport, "handle_request", functools.partial(_send, also))
    wrap_method(httpx.AsyncHTTPTransport, "handle_async_request", functools.partial(_asend, also))
    for name in ("close", "__exit__"):
        wrap_method(httpx.HTTPTransport, name, _close)
    for name in ("aclose", "__aexit__"):
        wrap_method(httpx.AsyncHTTPTransport, name, _aclose)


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
    if getattr(transport._pool, "_uds", None) or is_taken(request.method, _url(request)):
        return send(request)
    hop = _hop(transport, also, request)
    if hop.detour or hop.needs_authority:
        send = _stand_in(transport, _library(request).HTTPTransport, request).handle_request
    marked = _with_headers(request, hop)
    try:
        with hop.sending():
            try:
                response = send(marked)
            except _library(request).ConnectError:
                if not hop.wait():
                    raise
                response = send(marked)
    except SidecarError:
        raise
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

    if getattr(transport._pool, "_uds", None) or is_taken(request.method, _url(request)):
        return await send(request)
    hop = await to_thread.run_sync(_hop, transport, also, request)
    if hop.detour or hop.needs_authority:
        stand_in = await to_thread.run_sync(_stand_in, transport, _library(request).AsyncHTTPTransport, request)
        send = stand_in.handle_async_request
    marked = _with_headers(request, hop)
    try:
        with hop.sending():
            try:
                response = await send(marked)
            except _library(request).ConnectError:
                if not await to_thread.run_sync(hop.wait):
                    raise
                response = await send(marked)
    except SidecarError:
        raise
    except Exception:
        await to_thread.run_sync(hop.failed)
        raise
    hop.answered(response.status_code, response.headers)
    if hop.wants_body(response.headers):
        async with aclosing(response.stream):
            _put_back(hop, response, b"".join([chunk async for chunk in response.stream]))
    return response


def _stand_in(transport: Any, kind: Any, request: Any) -> Any:
    """Returns the transport that takes another's calls to upstreams. Each has one proxy and one trust."""
    if "_sidecar_stand_in" not in vars(transport):
        sidecar = control.find()
        own = getattr(transport._pool, "_proxy_headers", None)  # then its proxy is the sidecar, and these name a run
        url = sidecar.launch_proxy if own is None else _proxy(transport)
        proxy = _library(request).Proxy(url, headers=own)
        vars(transport).setdefault("_sidecar_stand_in", kind(verify=sidecar.new_tls_context(), proxy=proxy))
    return transport._sidecar_stand_in


def _close(close: Callable[..., Any], transport: Any, *args: Any, **kwargs: Any) -> Any:
    if stand_in := vars(transport).pop("_sidecar_stand_in", None):
        stand_in.close()
    return close(*args, **kwargs)


async def _aclose(close: Callable[..., Any], transport: Any, *args: Any, **kwargs: Any) -> Any:
    if stand_in := vars(transport).pop("_sidecar_stand_in", None):
        await stand_in.aclose()
    return await close(*args, **kwargs)


def _library(message: Any) -> Any:
    """Returns httpx or httpx2, whichever a request or a response is of."""
    return sys.modules[type(message).__mro__[-2].__module__.partition(".")[0]]


def _put_back(hop: Hop, response: Any, body: bytes) -> None:
    response.stream = _library(response).ByteStream(body)
    hop.read(response.status_code, response.headers, body)


def _hop(transport: Any, also: Collection[Address], request: Any) -> Hop:
    return Hop(request.method, _url(request), request.headers.items(), _proxy(transport), also)


def _url(request: Any) -> str:
    return f"{request.url.scheme}://{request.url.netloc.decode()}{request.url.raw_path.decode()}"


def _proxy(transport: Any) -> str | None:
    url = getattr(transport._pool, "_proxy_url", None)
    if not url:
        return None
    host = url.host.decode()
    return f"{url.scheme.decode()}://{f'[{host}]' if ':' in host else host}:{url.port or ''}"


def _with_headers(request: Any, hop: Hop) -> Any:
    """Returns a copy with the sidecar's headers. Redirects are built from the original, so it must not have them."""
    if not hop.headers:
        return request
    marked = object.__new__(type(request))  # copy.copy would drop the body, as pickling does
    vars(marked).update(vars(request), headers=request.headers.copy())
    for name, value in hop.headers.items():
        marked.headers.setdefault(name, value)
    return marked
