"""The server and the client of internal/testing/testbed/shop, on the official Python SDK.

shop.py serve LOG [PORT]
shop.py order REVISION RUN (URL | COMMAND...)
"""

import asyncio
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.server import MCPServer


def serve(log, port=None):
    server = MCPServer("shop", log_level="ERROR")

    def add(line):
        with open(log, "a") as file:
            print(line, file=file)
        return len(Path(log).read_text().splitlines())

    @server.tool()
    def place_order(item: str) -> dict[str, int]:
        return {"id": add(f"order {item}")}

    @server.tool()
    def cancel_order(id: int) -> None:
        add(f"cancel {id}")

    server.run("streamable-http", port=int(port)) if port else server.run()


async def order(revision, run, command, *args):
    from idempotency_sidecar import install

    install()
    server = StdioServerParameters(command=command, args=list(args), env=dict(os.environ)) if args else command
    os.environ["SIDECAR_RUN"] = run  # only now, so that the bridge learns it from the package alone
    async with Client(server, mode="legacy" if revision < "2026" else "auto") as client:
        assert client.protocol_version == revision, client.protocol_version
        for _ in range(2):
            result = await client.call_tool("place_order", {"item": "book"})
            print(result.meta["idempotency-sidecar/outcome"], result.structured_content["id"])


serve(*sys.argv[2:]) if sys.argv[1] == "serve" else asyncio.run(order(*sys.argv[2:]))
