"""Refuses a write to an upstream from a client that this package does not know, by the first bytes that it sends.

A read passes, and so does a connection that only checks a port. asyncio encrypts before the socket sees
anything, so there the TLS handshake is refused.
"""

import contextlib
import functools
import re
from collections.abc import Callable
from typing import Any

_MAY_WRITE = re.compile(rb"(?:POST|PUT|PATCH|DELETE) [/h]|PRI \* HTTP/2|\x16\x03...\x01", re.DOTALL)
_MAX_NAMES = 4096
_names: dict[str, str] = {}  # for an IP address, the name that was last resolved to it


def patch(socket: Any, _: object) -> None:
    resolve, connect = socket.getaddrinfo, socket.socket.connect

    @functools.wraps(resolve)
    def getaddrinfo(host: Any, *args: Any, **kwargs: Any) -> Any:
        found = resolve(host, *args, **kwargs)
        for *_, address in found:
            _remember(address[0], host)
        return found

    @functools.wraps(connect)
    def connect_by_name(self: Any, address: Any, /) -> None:
        connect(self, address)
        if peer := _peer(self):
            _remember(peer[0], address[0])

    socket.getaddrinfo, socket.socket.connect = getaddrinfo, connect_by_name
    socket.socket.send, socket.socket.sendall = _checked(socket.socket.send), _checked(socket.socket.sendall)


def patch_ssl(ssl: Any, _: object) -> None:
    ssl.SSLSocket.send, ssl.SSLSocket.write = _checked(ssl.SSLSocket.send), _checked(ssl.SSLSocket.write)


def _remember(ip: str, name: object) -> None:
    name = name.decode("latin-1") if isinstance(name, bytes) else name
    if isinstance(name, str) and name != ip:
        if len(_names) >= _MAX_NAMES:
            _names.clear()
        _names[ip] = name


def _checked(send: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(send)
    def checked(self: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(data, bytes | bytearray | memoryview) and _MAY_WRITE.match(data):
            _refuse_an_upstream(self)
        return send(self, data, *args, **kwargs)

    return checked


def _peer(sock: Any) -> tuple[str, int] | None:
    with contextlib.suppress(OSError):
        peer = sock.getpeername()
        if isinstance(peer, tuple) and isinstance(peer[0], str) and isinstance(peer[1], int):
            return peer[0], peer[1]
    return None


def _refuse_an_upstream(sock: Any) -> None:
    from .. import control
    from . import hop

    peer, sidecar = _peer(sock), control.find()
    if not peer or hop.taken.get() or sidecar.is_at(peer):
        return
    ip, port = peer
    for host in (getattr(sock, "server_hostname", None) or _names.get(ip, ip), ip):
        if sidecar.is_upstream((host, port)):
            raise hop.going_around("request", (host, port))
