"""The payment API of the tutorial. Like many real ones, it carries out every request that it gets."""

import itertools
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

charges: dict[str, dict[str, Any]] = {}
ids = itertools.count(1)


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(200, "".join(f"{charge['order']}: ${charge['amount']}\n" for charge in charges.values()))

    def do_POST(self) -> None:
        charge = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        charge["id"] = f"ch_{next(ids)}"
        charges[charge["id"]] = charge
        self.reply(201, json.dumps(charge), "application/json")

    def do_DELETE(self) -> None:
        found = charges.pop(self.path.removeprefix("/charges/"), None)
        self.reply(200 if found else 404, "")

    def reply(self, status: int, body: str, content_type: str = "text/plain") -> None:
        content = body.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_: Any) -> None:
        pass


HTTPServer(("127.0.0.1", int(sys.argv[1])), Shop).serve_forever()
