"""An upstream that records every write, the routes for it, and the tools that call it."""

import os
import threading

import requests

from examples.stage import Services

CONFIG = """
upstreams:
  bank: {url: "http://127.0.0.1:9000"}
  stripe: {profile: stripe, url: "http://127.0.0.1:9000"}
routes:
  - {name: refund, upstream: bank, match: POST /refunds}
  - {name: message, upstream: bank, match: POST /messages}
  - {name: mail, upstream: bank, match: POST /mails, defer: true}
  - {name: change, upstream: bank, match: "PATCH /things/{id}"}
  - {name: switch, upstream: bank, match: POST /switch}
  - {name: account, upstream: bank, match: POST /accounts}
  - {name: user, upstream: bank, match: POST /users, key: [request.body.name], on_change: replay}
"""

NOTE = "The parcel arrived damaged, so we refund the customer"
REWORDED = "Refunding the customer because the parcel arrived damaged"


class Bank(Services):
    """Under /v1 it honours a key, as Stripe does. `fault` strikes the next write, after it has been made.

    A write with the field `reject` gets that status, and is not made.
    """

    def __init__(self):
        super().__init__()
        self.writes, self.fault, self.release = [], None, threading.Event()
        self._by_key = {}

    def answer(self, method, target, body, headers):
        if method == "GET":
            return 200, {"object": "list", "has_more": False, "data": self._made()}
        key = headers["Idempotency-Key"] if target.startswith("/v1/") else None
        if "reject" in body:
            return body["reject"], {"error": {"message": "No."}}
        with self._lock:
            if key in self._by_key:
                return 200, self._by_key[key]
            self.writes.append(body)
            fault, self.fault, made = self.fault, None, self._made()[-1]
            if key:
                self._by_key[key] = made
        if fault == "timeout":
            self.release.wait(30)
        return (502, {"error": {"message": "Bad gateway."}}) if fault == "502" else (200, made)

    def _made(self):
        return [
            {"id": f"re_{number}", "metadata": {"sidecar_key": write.get("metadata[sidecar_key]")}}
            for number, write in enumerate(self.writes, 1)
        ]

    def state(self, run):
        return requests.get(f"{self.sidecar.url}/_sidecar/runs/{run}", timeout=60).json()["state"]

    def values(self, field):
        return [write[field] for write in self.writes]


def send(method, path, timeout=60, **body):
    return requests.request(method, f"{os.environ['SIDECAR_URL']}/bank/{path}", json=body, timeout=timeout)


def by_requests(amount, note, timeout=60):
    send("POST", "refunds", timeout, charge="ch_7", amount=amount, note=note).raise_for_status()


def by_stripe(amount, note, timeout=None):
    import stripe

    client = stripe.StripeClient(
        "sk_test_12345",
        base_addresses={"api": f"{os.environ['SIDECAR_URL']}/stripe"},
        **({"http_client": stripe.RequestsClient(timeout=timeout), "max_network_retries": 0} if timeout else {}),
    )
    client.v1.refunds.create({"charge": "ch_7", "amount": amount, "metadata": {"note": note}})


def refund_tool(pay):
    def refund(amount: int, note: str) -> str:
        """Refunds a part of the charge."""
        pay(amount, note)  # it raises on a refusal, and drops the response
        return "Refunded."

    return refund


def refunding(amount=5, note=NOTE):
    return "refund", {"amount": amount, "note": note}
