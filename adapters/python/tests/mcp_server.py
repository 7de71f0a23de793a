"""An MCP server on stdio that needs no SDK. Its one tool posts its arguments to the URL in the command."""

import json
import sys
from urllib.request import urlopen

for line in sys.stdin:
    message = json.loads(line)
    if message["method"] == "initialize":
        version, server = message["params"]["protocolVersion"], {"name": "shop", "version": "1"}
        result = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": server}
    elif message["method"] == "tools/call":
        with urlopen(sys.argv[1], json.dumps(message["params"]["arguments"]).encode()) as answer:
            result = {"content": [{"type": "text", "text": answer.read().decode()}]}
    else:
        result = {"tools": [{"name": "place_order", "inputSchema": {"type": "object"}}]}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
