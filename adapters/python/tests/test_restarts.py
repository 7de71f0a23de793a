"""Plain code that is killed and started again, and code that repeats a call on purpose."""

import os
import subprocess
import sys
from contextlib import nullcontext

import pytest
from bank import CONFIG, NOTE, REWORDED, by_requests, by_stripe, send
from processes import KILLED, die, launch

from examples.stage import binary, configure
from idempotency_sidecar import PossibleDuplicate, raise_for_refusal, repeat, run

PRODUCTS = ["kettle", "lamp", "sofa", "bicycle", "printer", "mattress", "toaster", "guitar", "camera", "desk"]


def announce(stop_after):
    with run("job"):
        for number, product in enumerate(PRODUCTS, 1):
            text = f"Good news, the {product} is back in stock and ships today."
            send("POST", "messages", channel="sales", text=text).raise_for_status()
            if number == stop_after:
                die()


def test_ten_messages_from_one_template_are_ten_across_a_kill(bank):
    assert [launch(announce, 5), launch(announce, None)] == [KILLED, 0]
    assert [text.split()[3] for text in bank.values("text")] == PRODUCTS


def pay_and_ship(pay, block, dies):
    with run("job") if block else nullcontext():
        pay(5, NOTE)
        pay(30, NOTE)
        for status in ("shipped", "delivered"):
            send("PATCH", "things/parcel", status=status).raise_for_status()
        if dies:
            die()


@pytest.mark.parametrize("pay", [by_requests, by_stripe])
@pytest.mark.parametrize("block", [True, False])
def test_a_restart_goes_through_its_writes_again_and_sends_none(bank, pay, block, monkeypatch):
    if not block:
        monkeypatch.setenv("SIDECAR_RUN", "job")
    assert [launch(pay_and_ship, pay, block, dies) for dies in (True, False)] == [KILLED, 0]
    assert [str(write.get("amount") or write["status"]) for write in bank.writes] == ["5", "30", "shipped", "delivered"]


def test_a_relaunch_under_sidecar_run_sends_nothing_again(bank, tmp_path, monkeypatch):
    program = f"""
import os, sys, requests, idempotency_sidecar
idempotency_sidecar.install()
for status in "shipped", "delivered":
    requests.patch("{bank.url}/things/parcel", json={{"status": status}}).raise_for_status()
os._exit(9)
"""
    monkeypatch.delenv("SIDECAR_URL")
    configure(tmp_path, CONFIG.replace("  stripe:", "  # stripe:"), bank)
    command = [binary(), "run", "--run", "job", "--", sys.executable, "-c", program]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    assert [subprocess.run(command, cwd=tmp_path, env=env, timeout=120).returncode for _ in range(2)] == [9, 9]
    assert bank.values("status") == ["shipped", "delivered"]


def test_on_off_on_from_code_ends_on(bank):
    with run("job"):
        for on in (True, False, True):
            send("PATCH", "things/lamp", on=on).raise_for_status()
    assert bank.values("on") == [True, False, True]


def refund(note=NOTE):
    response = send("POST", "refunds", amount=5, note=note)
    raise_for_refusal(response)
    return response.headers["Sidecar-Effect"]


def test_a_repeat_on_purpose_is_one_more_effect_however_often_it_is_retried(bank):
    with run("job"):
        first = refund()
        with run("job"), pytest.raises(PossibleDuplicate) as raised:  # each entry is an attempt
            refund(REWORDED)
        assert (raised.value.effect, raised.value.result["status"]) == (first, 200)
        assert "re_1" in raised.value.result["body"]
        with repeat(raised.value.effect):
            assert refund(REWORDED) == refund(REWORDED) != first
    assert len(bank.writes) == 2


def test_a_persons_consent_lets_one_repeat_through_and_the_summary_lists_both(bank):
    assert "no actions" in run("job").summary()
    with run("job") as job:
        job.allow_repeat(refund())
        refund()
        refund()
        assert job.summary().count("/refunds") == 2
    assert len(bank.writes) == 2


def test_the_summary_shows_a_result_only_to_the_calls_credentials(bank):
    with run("job") as job:
        by_stripe(5, NOTE)
    assert "re_1" not in job.summary()
    assert "re_1" in job.summary({"Authorization": "Bearer sk_test_12345"})


@pytest.mark.parametrize("effect", ["", None, 7])
def test_a_repeat_needs_an_id(effect):
    with pytest.raises(ValueError, match="effect's id"), repeat(effect):
        pytest.fail("the block ran")
