"""Each test has the real binary, and services that count what reaches them."""

import pytest
import requests
from bank import CONFIG as BANK_CONFIG
from bank import Bank

from examples.stage import Services, Sidecar
from idempotency_sidecar import control, install

CONFIG = """
upstreams:
  shop: {url: "http://127.0.0.1:9000/shop"}
routes:
  - name: order
    match: POST /orders
    undo:
      request: DELETE /orders/${response.body.id}
  - name: ticket
    match: POST /tickets
    key: [request.body.order]
    on_change: replay
  - name: coupon
    match: POST /coupons
    wait: 10ms
    approval: {when: "true"}
  - name: refund
    match: POST /refunds
    wait: 10ms
    approval: {when: "request.body.amount > 100"}
  - name: mail
    match: POST /mails
    defer: true
  - name: lease
    match: POST /leases
    undo:
      request: DELETE /leases/${response.body.absent}
"""


class Shop:
    def __init__(self, services, sidecar):
        self.services, self.sidecar, self.url = services, sidecar, sidecar.url + "/shop"

    def post(self, collection="orders", **body):
        return requests.post(f"{self.url}/{collection}", json=body or {"item": "tea"}, timeout=60)

    def count(self, collection="orders"):
        return len(self.services.find(f"/shop/{collection}"))

    def run(self, id):
        return requests.get(f"{self.sidecar.url}/_sidecar/runs/{id}", timeout=60).json()


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    """A sidecar that a test kills does not come back."""
    monkeypatch.setattr(control, "PATIENCE", 0.3)


@pytest.fixture
def shop():
    install()
    with Services() as services, Sidecar(CONFIG, services) as sidecar:
        yield Shop(services, sidecar)


@pytest.fixture
def bank():
    install()
    with Bank() as bank, Sidecar(BANK_CONFIG, bank) as bank.sidecar:
        yield bank
        bank.release.set()
