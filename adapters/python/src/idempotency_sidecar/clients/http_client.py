"""http.client, and so urllib, urllib3 and boto3. A request is marked after any signing, which leaves that valid."""

import base64
import functools
import io
import socket
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

from .. import control
from ..control import Address
from ..patching import wrap_method
from .hop import Hop, is_taken


def patch(module: Any, also: Collection[Address]) -> None:
    wrap_method(module.HTTPConnection, "connect", _connect)
    wrap_method(module.HTTPConnection, "endheaders", functools.partial(_end_headers, also))
    wrap_method(module.HTTPConnection, "getresponse", _get_response)
    if hasattr(module, "HTTPSConnection"):  # Python can be built without TLS
        wrap_method(module.HTTPSConnection, "connect", functools.partial(_connect_tls, "_context", {}))


def patch_urllib3(urllib3: Any, _: Collection[Address]) -> None:
    """urllib3 opens its connections itself."""
    roots = {"ca_certs": None, "ca_cert_dir": None, "ca_cert_data": None, "cert_reqs": "CERT_REQUIRED"}
    wrap_method(urllib3.connection.HTTPConnection, "_new_conn", _open_socket)
    wrap_method(urllib3.connection.HTTPSConnection, "connect", functools.partial(_connect_tls, "ssl_context", roots))


def _connect(connect: Callable[[], None], connection: Any) -> None:
    create = connection._create_connection

    def open_socket(*args: Any) -> Any:
        return _open_socket(functools.partial(create, *args), connection)

    with _replaced(connection, {"_create_connection": open_socket}):
        connect()


def _open_socket(open_directly: Callable[[], Any], connection: Any) -> Any:
    if isinstance(connection, control.connection_class()):
        return open_directly()
    sidecar, address = control.find(), (connection.host.lower(), connection.port)
    connection._sidecar_proxy = None if connection._tunnel_host else sidecar.detour(address)
    if connection._sidecar_proxy:
        return _tunnel(connection._sidecar_proxy, address, connection.timeout)
    try:
        return open_directly()
    except Exception:
        if not sidecar.is_at(address):
            raise
        sidecar.wait()
    return open_directly()


def _tunnel(proxy: str, address: Address, timeout: object) -> Any:
    import http.client

    parts = urlsplit(proxy)
    user = base64.b64encode(unquote(f"{parts.username}:{parts.password}").encode()).decode()
    seconds = timeout if timeout is None or isinstance(timeout, int | float) else socket.getdefaulttimeout()
    tunnel = http.client.HTTPConnection(*control.address_of(proxy), timeout=seconds)
    tunnel.set_tunnel(*address, headers={"Proxy-Authorization": f"Basic {user}"})
    tunnel.connect()
    return tunnel.sock


def _connect_tls(context_name: str, settings: dict[str, Any], connect: Callable[[], None], connection: Any) -> None:
    """Trusts the sidecar's CA, and nothing else, on a connection that the sidecar will answer."""
    sidecar = control.find()
    target = address = (connection.host.lower(), connection.port)
    if connection._tunnel_host:
        target = (connection._tunnel_host.strip("[]"), connection._tunnel_port)
    by_sidecar = sidecar.is_at(address) if connection._tunnel_host else sidecar.detour(address)
    if not (sidecar.launch_proxy and by_sidecar and sidecar.intercepts(target)):
        return connect()
    with _replaced(connection, {context_name: sidecar.new_tls_context(), **settings}):
        connect()


@contextmanager
def _replaced(connection: Any, settings: dict[str, Any]) -> Iterator[None]:
    before = {name: getattr(connection, name, None) for name in settings}
    vars(connection).update(settings)
    try:
        yield
    finally:
        vars(connection).update(before)


def _end_headers(
    also: Collection[Address], end: Callable[..., None], connection: Any, /, *args: Any, **kw: Any
) -> None:
    connection._sidecar_hop = None
    if isinstance(connection, control.connection_class()) or not connection._buffer:
        return end(*args, **kw)
    try:
        hop = _hop(connection, also)
    except BaseException:
        connection._buffer.clear()  # or else the connection's next request would begin with this one
        connection.close()
        raise
    if not hop:
        return end(*args, **kw)
    present = {name.lower() for name, _ in _headers(connection)}
    for name, value in hop.headers.items():
        if name.lower() not in present:
            connection.putheader(name, value)
    connection._sidecar_hop = hop
    try:
        end(*args, **kw)
    except OSError:
        hop.failed()
        raise


def _hop(connection: Any, also: Collection[Address]) -> Hop | None:
    method, _, rest = connection._buffer[0].decode("latin-1").partition(" ")
    target, scheme = rest.rpartition(" ")[0], "https" if connection.default_port == 443 else "http"
    peer = _origin(scheme, connection.host, connection.port)
    url, proxy = peer + (target if target.startswith("/") else "/"), None
    if connection._tunnel_host:
        url, proxy = _origin(scheme, connection._tunnel_host, connection._tunnel_port) + url[len(peer) :], peer
    elif target.lower().startswith(("http://", "https://")):
        url, proxy = target, peer
    if is_taken(method, url):
        return None
    if not proxy and connection.sock is None and control.find().detour(control.address_of(url)):
        connection.connect()
    detour = getattr(connection, "_sidecar_proxy", None)  # only the open connection can tell where it leads
    tunnelled = bool(detour or connection._tunnel_host)
    return Hop(method, url, _headers(connection), detour or proxy, also, can_detour=False, tunnelled=tunnelled)


def _origin(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://[{host.strip('[]')}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _headers(connection: Any) -> list[tuple[str, str]]:
    lines = (line.decode("latin-1").partition(": ") for line in connection._buffer[1:])
    return [(name, value) for name, _, value in lines]


def _get_response(get: Callable[[], Any], connection: Any) -> Any:
    hop = vars(connection).pop("_sidecar_hop", None)
    if not hop:
        return get()
    try:
        response = get()
    except OSError:
        hop.failed()
        raise
    note_response(hop, response)
    return response


def note_response(hop: Hop, response: Any) -> None:
    hop.answered(response.status, response.headers)
    if hop.wants_body(response.headers):
        body = response.read()
        response.fp, response.length, response.chunked = io.BufferedReader(io.BytesIO(body)), len(body), False
        hop.read(response.status, response.headers, body)
