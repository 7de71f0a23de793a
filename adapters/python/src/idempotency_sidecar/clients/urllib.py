"""urllib, where its handlers open a connection."""

import copy
import functools
import io
from collections.abc import Callable, Collection
from typing import Any

from ..control import Address
from ..patching import wrap_method
from .hop import Hop


def patch(module: Any, also: Collection[Address]) -> None:
    wrap_method(module.AbstractHTTPHandler, "do_open", lambda send, _, *a, **kw: _open(send, also, *a, **kw))


def attach(opener: Any, also: Collection[Address]) -> None:
    for handler in opener.handlers:
        if hasattr(handler, "do_open"):
            handler.do_open = functools.partial(_open, handler.do_open, also)


def _open(send: Callable[..., Any], also: Collection[Address], http_class: Any, req: Any, **kwargs: Any) -> Any:
    proxied = req.has_proxy() or req._tunnel_host  # then `host` is the proxy's
    hop = Hop(req.get_method(), req.full_url, req.header_items(), req.host if proxied else None, also)
    marked = copy.copy(req)  # the caller may send its request again, in another step
    marked.unredirected_hdrs = dict(req.unredirected_hdrs)
    for name, value in hop.headers.items():
        if not req.has_header(name.capitalize()):
            marked.add_unredirected_header(name, value)
    try:
        response = send(http_class, marked, **kwargs)
    except OSError:
        hop.failed()
        raise
    hop.answered(response.status, response.headers)
    if hop.wants_body(response.headers):
        body = response.read()
        response.fp, response.length, response.chunked = io.BufferedReader(io.BytesIO(body)), len(body), False
        hop.read(response.status, response.headers, body)
    return response
