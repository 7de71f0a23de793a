"""One opener of urllib, where its handlers open a connection. install() covers urllib through http.client."""

import copy
import functools
from collections.abc import Callable, Collection
from typing import Any

from ..control import Address
from .hop import Hop
from .http_client import note_response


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
        with hop.sending():
            try:
                response = send(http_class, marked, **kwargs)
            except OSError as error:
                if not (isinstance(getattr(error, "reason", None), ConnectionRefusedError) and hop.wait()):
                    raise
                response = send(http_class, marked, **kwargs)
    except OSError:
        hop.failed()
        raise
    note_response(hop, response)
    return response
