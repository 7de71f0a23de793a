"""unchanged.py SCENARIO CLIENT URL...: clients that ignore the proxy variables, the certificate variables, or both."""

import asyncio
import contextlib
import http.client
import json
import os
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

BODY = {"amount": 5}
HEADERS = {"Content-Type": "application/json"}


def with_http_client(url: str) -> Any:
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    with contextlib.closing(kind(parts.netloc)) as connection:
        connection.request("POST", parts.path, json.dumps(BODY), HEADERS)
        return json.load(connection.getresponse())


def with_urllib(url: str) -> Any:
    from urllib import request

    opener = request.build_opener(request.ProxyHandler({}))
    return json.load(opener.open(request.Request(url, json.dumps(BODY).encode(), HEADERS)))


def with_urllib3(url: str) -> Any:
    import urllib3

    return urllib3.request("POST", url, json=BODY).json()


def with_requests(url: str) -> Any:
    import requests

    session = requests.Session()
    session.trust_env = False
    return session.post(url, json=BODY).json()


def with_requests_and_certifi(url: str) -> Any:
    import certifi
    import requests

    return requests.post(url, json=BODY, verify=certifi.where()).json()


def with_httpx(url: str) -> Any:
    import httpx

    with httpx.Client(trust_env=False) as client:
        return client.post(url, json=BODY).json()


def with_httpx_transport(url: str) -> Any:
    import httpx

    async def post() -> Any:
        async with httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(retries=1)) as client:
            return (await client.post(url, json=BODY)).json()

    return asyncio.run(post())


def with_aiohttp(url: str) -> Any:
    import aiohttp

    async def post() -> Any:
        async with aiohttp.ClientSession() as session, session.post(url, json=BODY) as answer:
            return await answer.json(content_type=None)

    return asyncio.run(post())


def with_openai(url: str) -> Any:
    import openai

    base, _, path = url.rpartition("/")
    return json.loads(openai.OpenAI(api_key="test", base_url=base).post(path, body=BODY, cast_to=str))


def raw_request(url: str) -> bytes:
    parts = urlsplit(url)
    method = parts.fragment or "POST"
    return f"{method} {parts.path} HTTP/1.1\r\nHost: {parts.netloc}\r\nConnection: close\r\n\r\n".encode()


def with_socket(url: str) -> Any:
    parts = urlsplit(url)
    sock = socket.create_connection((parts.hostname, parts.port))
    if parts.scheme == "https":
        sock = ssl.create_default_context().wrap_socket(sock, server_hostname=parts.hostname)
    with sock:
        sock.sendall(raw_request(url))
        return json.loads(sock.makefile("rb").read().rpartition(b"\r\n\r\n")[2])


def with_streams(url: str) -> Any:
    async def post() -> Any:
        parts = urlsplit(url)
        reader, writer = await asyncio.open_connection(parts.hostname, parts.port, ssl=parts.scheme == "https")
        writer.write(raw_request(url))
        return json.loads((await reader.read()).rpartition(b"\r\n\r\n")[2])

    return asyncio.run(post())


def plain(post: Callable[[str], Any], *urls: str) -> None:
    """Knows nothing of the sidecar."""
    for url in urls:
        try:
            print(post(url)["id"])
        except Exception as error:
            print("distrusted" if "CERTIFICATE_VERIFY_FAILED" in str(error) else type(error).__name__)


def runs(post: Callable[[str], Any], *urls: str) -> None:
    """Posts twice to each URL in each of two runs, from a pool's thread, and aborts the second run."""
    from idempotency_sidecar import run

    with ThreadPoolExecutor(1) as pool:
        with run("kept"):
            pool.submit(plain, post, *urls, *urls).result()
        with run("undone") as undone:
            pool.submit(plain, post, *urls, *urls).result()
            undone.abort()


def restart(_: object, url: str) -> None:
    """Makes a call with each client, and ends a run, while the sidecar is away. Files say how far each side is."""
    from idempotency_sidecar import run, step

    def post(client: Callable[[str], Any], target: str) -> None:
        with step(f"{client.__name__} {target[:5]}"):
            client(target)

    async def main() -> None:
        async with run("undone") as undone, run("kept"):
            Path("ready").touch()
            while not Path("away").exists():
                await asyncio.sleep(0.01)
            clients = with_urllib3, with_requests, with_httpx, with_httpx_transport, with_aiohttp
            targets = url, os.environ["SIDECAR_URL"] + "/api/charges"
            threads = [threading.Thread(target=post, args=(c, target)) for c in clients for target in targets]
            threads.append(threading.Thread(target=undone.abort))
            for thread in threads:
                thread.start()
            waiting = asyncio.create_task(post_on_this_loop())
            await asyncio.sleep(0.5)
            Path("loop-is-free").touch()  # the test starts the sidecar only after this
            await waiting
            for thread in threads:
                thread.join()
        print(undone.state)

    async def post_on_this_loop() -> None:
        import aiohttp

        async with aiohttp.ClientSession() as session, session.post(url, json=BODY) as answer:
            answer.raise_for_status()

    asyncio.run(main())


scenario, client, *arguments = sys.argv[1:]
globals()[scenario](globals().get(f"with_{client}"), *arguments)
