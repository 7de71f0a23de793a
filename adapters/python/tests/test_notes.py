"""A refusal inside a tool call is noted on every client, and the tool can still read its body."""

import asyncio
import importlib
import json
import sys
import urllib.request

import aiohttp
import pytest
import requests
from bank import NOTE, REWORDED
from langchain_core.tools import tool
from mcp import Client, StdioServerParameters

from examples.stage import Sidecar, binary
from idempotency_sidecar import run
from idempotency_sidecar.notes import Notes


async def post(client, url, headers):
    if client == "requests":
        return requests.post(url, json={}, headers=headers, timeout=60).text
    if client == "requests, raw":
        return requests.post(url, json={}, headers=headers, timeout=60, stream=True).raw.read()
    if client == "urllib":
        try:
            return urllib.request.urlopen(urllib.request.Request(url, b"{}", headers)).read()
        except urllib.error.HTTPError as error:
            return error.read()
    if client.startswith("aiohttp"):
        async with aiohttp.ClientSession() as session, session.post(url, json={}, headers=headers) as response:
            return await (response.content.read() if "stream" in client else response.text())
    httpx = importlib.import_module(client.split(",")[0])
    if "async" in client:
        async with httpx.AsyncClient() as session:
            return (await session.post(url, json={}, headers=headers)).text
    with httpx.stream("POST", url, json={}, headers=headers) as response:
        return b"".join(response.iter_raw())


async def call(function, **arguments):
    return (await tool(function).ainvoke({"type": "tool_call", "name": "any", "args": arguments, "id": "1"})).content


@pytest.mark.parametrize(
    "client", ["requests", "requests, raw", "urllib", "aiohttp", "aiohttp, stream", "httpx", "httpx, async", "httpx2"]
)
def test_the_model_and_the_tool_both_read_a_refusal(shop, client):
    async def order(flavour: str) -> str:
        """Orders."""
        return json.loads(await post(client, shop.url + "/orders", {"X-Flavour": flavour})).get("code", "Ordered.")

    with run("trip"):
        first, second = (asyncio.run(call(order, flavour=flavour)) for flavour in ("mint", "lemon"))
    assert first == "Ordered."
    assert second.startswith("possible-duplicate\n\nsidecar_note: ")
    assert shop.count() == 1


def test_an_mcp_call_has_its_tools_scope_and_attempt(shop):
    program = f"""
import mcp.server, requests
server = mcp.server.MCPServer("shop", log_level="ERROR")
@server.tool()
def place_order(note: str) -> str:
    return requests.post("{shop.services.url}/shop/orders", json={{"note": note}}).text
server.run()
"""
    server = [sys.executable, "-c", program]
    config = "upstreams: {shop: {protocol: mcp}}\nroutes: [{name: order, match: tool place_order}]\n"

    async def main(url):
        guarded = StdioServerParameters(
            command=binary(), args=["mcp", "--upstream", "shop", "--", *server], env={"SIDECAR_URL": url}
        )
        async with Client(guarded) as client, run("trip"):

            async def order(note: str) -> str:
                """Orders."""
                await client.call_tool("place_order", {"note": note})
                return "Ordered."

            async def pass_on(note: str) -> str:
                """Orders, and shows the result."""
                return " ".join(part.text for part in (await client.call_tool("place_order", {"note": note})).content)

            calls = [(order, NOTE), (order, NOTE), (order, REWORDED), (pass_on, NOTE), (pass_on, REWORDED)]
            return [await call(function, note=note) for function, note in calls]

    with Sidecar(config, shop.services) as sidecar:
        first, replayed, refused, *passed_on = asyncio.run(main(sidecar.url))
    assert (first, shop.count()) == ("Ordered.", 1)
    assert "already" in replayed
    assert "possible-duplicate" in refused
    assert all("idempotency sidecar" in result and "sidecar_note" not in result for result in passed_on)


@pytest.mark.parametrize(
    ("result", "kept"),
    [("{}", {}), (' {"n": 1.10}\n', {"n": "1.10"}), ("[1]", {"result": [1]})],
)
def test_json_stays_json(result, kept):
    notes = Notes()
    notes.replayed("request", "effect")
    assert json.loads(notes.added_to(result), parse_float=str) == kept | {"sidecar_note": notes.text()}
