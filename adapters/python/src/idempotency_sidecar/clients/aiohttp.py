"""aiohttp 3.12 and later, as the innermost of its client middlewares."""

import asyncio
import functools
import warnings
from collections.abc import Callable, Collection
from typing import Any

from .. import control
from ..control import Address
from ..errors import SidecarError
from ..patching import wrap_method
from .hop import Hop, is_taken


def patch(aiohttp: Any, also: Collection[Address]) -> None:
    wrap_method(aiohttp.ClientSession, "_request", functools.partial(_request, also))


def attach(session: Any, also: Collection[Address]) -> None:
    # Adding to the session's middlewares would not do, because a call can replace them with its own.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # in debug mode, aiohttp warns about any new attribute
        session._request = functools.partial(_request, also, session._request, session)


async def _request(also: Collection[Address], send: Callable[..., Any], session: Any, *args: Any, **kwargs: Any) -> Any:
    if not hasattr(session, "_middlewares"):
        raise SidecarError("Nothing was sent. Upgrade aiohttp to 3.12 or later, or use `sidecar run --no-instrument`.")
    if not hasattr(session.connector, "path"):  # a Unix socket or a named pipe is neither sidecar nor upstream
        given = kwargs.get("middlewares")
        kwargs["middlewares"] = (*((session._middlewares or ()) if given is None else given), _middleware(also))
    return await send(*args, **kwargs)


def _middleware(also: Collection[Address]) -> Callable[[Any, Any], Any]:
    async def mark(request: Any, handler: Any) -> Any:
        from aiohttp import ClientConnectorError

        if is_taken(request.method, str(request.url)):
            return await handler(request)
        proxy = str(request.proxy) if request.proxy else None
        hop = await asyncio.to_thread(Hop, request.method, str(request.url), request.headers.items(), proxy, also)
        for name, value in hop.headers.items():
            request.headers.setdefault(name, value)  # each hop has a request and headers of its own
        if hop.detour:
            request.update_proxy(type(request.url)(hop.detour), None, None)
        if hop.needs_authority:
            request._ssl = await asyncio.to_thread(_tls_context, control.find())
        try:
            with hop.sending():
                try:
                    response = await handler(request)
                except ClientConnectorError:
                    if not await asyncio.to_thread(hop.wait):
                        raise
                    response = await handler(request)
        except SidecarError:
            raise
        except Exception:
            await asyncio.to_thread(hop.failed)
            raise
        hop.answered(response.status, response.headers)
        if hop.wants_body(response.headers):
            hop.read(response.status, response.headers, await _peek(response))
        return response

    return mark


@functools.cache
def _tls_context(sidecar: control.Sidecar) -> Any:
    """aiohttp reuses a connection only for the same context."""
    return sidecar.new_tls_context()


async def _peek(response: Any) -> bytes:
    stream = response.content
    body: bytes = await stream.read()
    response.content = type(stream)(stream._protocol, len(body) + 1, loop=asyncio.get_running_loop())
    response.content.feed_data(body)
    response.content.feed_eof()
    return body
