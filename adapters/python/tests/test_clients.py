"""Each client runs in a process of its own, since install() cannot be taken back."""

import http.client
import json
import os
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme

from examples.stage import Sidecar
from idempotency_sidecar import errors

CALLER = Path(__file__).with_name("caller.py")
CLIENTS = ["requests", "httpx", "httpx-async", "httpx2", "aiohttp", "urllib"]


@pytest.fixture
def stranger(tmp_path):
    """A third party on HTTP and on HTTPS, which notes the Sidecar-* headers of each call."""
    seen = SimpleNamespace(marks=[], certificate=str(tmp_path / "stranger.pem"))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.marks.append([name for name in self.headers if name.lower().startswith("sidecar-")])
            if self.path.startswith("/away"):
                self.send_response(303)
                self.send_header("Location", seen.away)
            else:
                self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_POST

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(seen.certificate)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    plain, secure = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    seen.http, seen.https = f"http://127.0.0.1:{plain.server_port}", f"https://127.0.0.1:{secure.server_port}"
    for server in (plain, secure):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield seen
    for server in (plain, secure):
        server.shutdown()
        server.server_close()


def call(client, how, *urls, env=None):
    command = [sys.executable, CALLER, client, how, *urls]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "NO_PROXY": ""} | (env or {})
    return json.loads(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, timeout=120).stdout)


@pytest.mark.parametrize("how", ["install", "attach"])
@pytest.mark.parametrize("client", CLIENTS)
def test_only_the_sidecar_gets_the_headers(shop, stranger, client, how):
    around = shop.services.url + "/shop/orders"
    results = call(client, how, shop.url + "/orders", stranger.http, around)
    assert results == [201, 200, "Unguarded"]
    assert [(e["route"], e["step"]) for e in shop.run("trip")["effects"]] == [("order", "0")]
    assert shop.count() == 1
    assert stranger.marks == [[]]


@pytest.mark.parametrize("client", CLIENTS)
def test_no_header_goes_into_a_tunnel_to_a_third_party(shop, stranger, client):
    env = {name: shop.sidecar.url for name in ("http_proxy", "https_proxy")}
    env |= {name: stranger.certificate for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")}
    results = call(client, "install", shop.services.url + "/shop/orders", stranger.http, stranger.https, env=env)
    assert results == [201, 200, 200]
    assert [e["step"] for e in shop.run("trip")["effects"]] == ["0"]
    assert stranger.marks == [[], []]


@pytest.mark.parametrize("client", CLIENTS)
def test_an_intercepted_host_is_marked(shop, stranger, client):
    upstream = f"{{url: '{stranger.https}', tls: {{ca: '{stranger.certificate}'}}, unmatched: guard}}"
    with Sidecar(f"upstreams:\n  known: {upstream}\n", shop.services) as shop.sidecar:
        authority = shop.sidecar.folder / "authority.pem"
        authority.write_text(shop.sidecar.command("ca"))
        env = {"https_proxy": shop.sidecar.url, "SSL_CERT_FILE": str(authority), "REQUESTS_CA_BUNDLE": str(authority)}
        assert call(client, "install", stranger.https, stranger.https, env=env) == [200, 200]
        assert [e["step"] for e in shop.run("trip")["effects"]] == ["0", "1"]
    assert stranger.marks == [[], []]


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST.", "127.1", "0.0.0.0"])
def test_no_name_of_loopback_goes_around_the_sidecar(shop, host):
    around = shop.services.url.replace("127.0.0.1", host) + "/shop/orders"
    assert call("requests", "install", around) == ["Unguarded"]
    assert shop.count() == 0


def test_a_tunnel_by_another_name_of_its_host_is_marked(shop, stranger):
    upstream = f"{{url: '{stranger.https}', tls: {{ca: '{stranger.certificate}'}}, unmatched: guard}}"
    with Sidecar(f"upstreams:\n  known: {upstream}\n", shop.services) as shop.sidecar:
        authority = shop.sidecar.folder / "authority.pem"
        authority.write_text(shop.sidecar.command("ca"))
        env = {"https_proxy": shop.sidecar.url, "REQUESTS_CA_BUNDLE": str(authority)}
        assert call("requests", "install", stranger.https.replace("127.0.0.1", "localhost"), env=env) == [200]
        assert [e["step"] for e in shop.run("trip")["effects"]] == ["0"]
    assert stranger.marks == [[]]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_redirect_to_a_third_party_loses_the_headers(shop, stranger, client):
    with Sidecar(f"upstreams:\n  known: {{url: '{stranger.http}/away'}}\n", shop.services) as sidecar:
        stranger.away = stranger.http.replace("127.0.0.1", "localhost")
        assert call(client, "install", sidecar.url + "/known") == [200]
    assert stranger.marks == [[], []]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_sidecar_that_is_down_is_named(shop, client):
    shop.sidecar.kill()
    assert call(client, "install", shop.url + "/orders") == ["SidecarDown"]


def test_an_attached_session_marks_what_an_auth_hook_sends_again(shop):
    again = "lambda first, **kwargs: first.connection.send(first.request.copy(), **kwargs)"
    program = f"""
import requests, idempotency_sidecar as sidecar
with sidecar.run("trip"):
    sidecar.attach(requests.Session()).post("{shop.url}/orders", json={{}}, hooks={{"response": {again}}})
"""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program], env=env, check=True, timeout=120)
    assert shop.count() == 1


def test_run_patches_no_client_of_a_program_that_chose_attach(shop):
    program = f"""
import requests, idempotency_sidecar as sidecar
session = sidecar.attach(requests.Session())
with sidecar.run("trip") as trip:
    session.post("{shop.url}/orders", json={{"item": "attached"}})
    requests.post("{shop.url}/orders", json={{"item": "other"}})
    trip.abort()
"""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program], env=env, check=True, timeout=120)
    assert [order["item"] for order in shop.services.find("/shop/orders")] == ["other"]


def test_a_connection_can_be_used_again_after_a_refused_write(shop):
    connection = http.client.HTTPConnection(shop.services.url.removeprefix("http://"))
    with pytest.raises(errors.Unguarded):
        connection.request("POST", "/shop/orders", "{}")
    connection.request("GET", "/shop/orders")
    assert json.load(connection.getresponse()) == {"items": []}
