"""CrewAI's client is built on the MCP SDK in some versions, and on a session of its own in later ones."""

import asyncio
import sys
from pathlib import Path

from crewai.mcp import MCPClient
from crewai.mcp.transports.stdio import StdioTransport

from examples.stage import Services, Sidecar, binary
from idempotency_sidecar import run

CONFIG = """
upstreams:
  shop: {protocol: mcp}
routes:
  - {name: order, match: tool place_order}
"""


def test_each_runs_tool_call_is_in_its_run():
    async def main():
        server = [sys.executable, str(Path(__file__).with_name("mcp_server.py")), f"{services.url}/orders"]
        transport = StdioTransport(binary(), ["mcp", "--upstream", "shop", "--", *server], {"SIDECAR_URL": sidecar.url})
        async with MCPClient(transport) as client:
            for name in ("first", "second"):
                async with run(name):
                    for _ in range(2):
                        await client.call_tool("place_order", {"item": "tea"})

    with Services() as services, Sidecar(CONFIG, services) as sidecar:
        asyncio.run(main())
        assert len(services.find("/orders")) == 2
