"""The pytest fixture `sidecar`, used in the test's own process."""

import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import requests

from examples.stage import Services
from idempotency_sidecar import SidecarError, effect, run
from idempotency_sidecar.errors import OutcomeUnknown

CONFIG = """
store: {url: "postgres://nobody@127.0.0.1:1/never-opened"}
upstreams:
  my-shop: {url: "https://shop.invalid"}
routes:
  - name: order
    match: POST /orders
    lookup:
      request: GET /orders?item=${request.body.item}
      found: size(lookup.body.items) > 0
      result: lookup.body.items[0]
      status: 201
    undo: {request: "DELETE /orders/${response.body.id}"}
  - name: refund
    match: POST /refunds
    approval: {when: "true"}
"""
CLIENT = httpx.Client()  # as a program's module has one, from before any sidecar


@pytest.fixture
def services():
    with Services() as services:
        yield services


@pytest.fixture
def sidecar_config(tmp_path):
    (tmp_path / "sidecar.yaml").write_text(CONFIG)
    return tmp_path / "sidecar.yaml"


@pytest.fixture
def sidecar_upstreams(services):
    return {"my-shop": services.url}


@pytest.mark.parametrize(
    ("fault", "status", "made", "retry"),
    [("lost", 502, 1, "recovered"), ("502", 502, 1, "recovered"), ("429", 429, 0, "executed")],
)
def test_a_fault_strikes_once_on_a_fresh_ledger(sidecar, services, fault, status, made, retry):
    sidecar.fault("order", fault)
    with run("the-same-id-in-each-test"):
        first = CLIENT.post(f"{services.url}/orders", json={"item": "tea"})
        assert (first.status_code, len(services.find("/orders"))) == (status, made)
        assert CLIENT.post(f"{services.url}/orders", json={"item": "tea"}).headers["Sidecar-Outcome"] == retry

    assert len(services.find("/orders")) == 1
    assert sidecar.run("the-same-id-in-each-test")["state"] == "committed"
    assert [listed["id"] for listed in sidecar.runs(state="committed")] == ["the-same-id-in-each-test"]


@pytest.mark.parametrize(("decide", "status", "made"), [("approve", 201, 1), ("deny", 403, 0)])
def test_a_test_decides_an_approval(sidecar, services, decide, status, made):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(requests.post, f"{services.url}/refunds", json={"amount": 5}, timeout=60)
        assert getattr(sidecar, decide)("refund")["route"] == "refund"
        assert (call.result().status_code, len(services.find("/refunds"))) == (status, made)


def test_kill_ends_a_program_after_its_write_and_the_next_launch_gets_the_response(sidecar, services):
    code = f"import requests; print(requests.post('{services.url}/orders', json={{'item': 'tea'}}).json()['id'])"
    sidecar.fault("order", "kill")
    killed = sidecar.launch("--run", "job", sys.executable, "-c", code)
    assert (killed.returncode, killed.stdout) == (-9, "")
    assert sidecar.launch("--run", "job", sys.executable, "-c", code).stdout == "1\n"
    assert len(services.find("/orders")) == 1


def test_a_fault_strikes_a_function(sidecar):
    calls = []

    @effect(name="note")
    def note(text):
        calls.append(text)

    sidecar.fault("function:note", "lost")
    for _ in range(2):
        with pytest.raises(OutcomeUnknown):
            note("hello")
    assert calls == ["hello"]


def test_mistakes_are_named(sidecar):
    with pytest.raises(SidecarError, match='no route named "ordr"'):
        sidecar.fault("ordr", "lost")
    with pytest.raises(SidecarError, match="must be one of"):
        sidecar.fault("order", "fire")
    with pytest.raises(SidecarError, match="No call on route 'refund' waits"):
        sidecar.approve("refund", timeout=0)


def test_a_fault_that_never_strikes_and_a_misspelt_upstream_fail_their_tests(pytester):
    pytester.makefile(".yaml", sidecar=CONFIG)
    pytester.makepyfile("""
        import pytest

        def test_unused(sidecar):
            sidecar.fault("order", "502")

        @pytest.mark.parametrize("sidecar_upstreams", [{"shop": "http://127.0.0.1:1"}])
        def test_misspelt(sidecar):
            pass
    """)
    result = pytester.runpytest_subprocess("-p", "idempotency_sidecar.pytest_plugin")
    result.assert_outcomes(passed=1, errors=2)
    result.stdout.fnmatch_lines(["*the fault '502' never struck*", "*no upstream 'shop'. It has: my-shop*"])
