"""A block commits only a complete run, and a run that failed can be tried again."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from bank import send
from conftest import CONFIG

from examples.stage import Services, binary, configure
from idempotency_sidecar import RunIncomplete, errors, raise_for_refusal, run


def test_a_charge_that_got_502_leaves_the_run_open_and_the_mail_unsent(bank):
    bank.fault = "502"
    with pytest.raises(RunIncomplete) as raised, run("job") as job:
        charge = send("POST", "refunds", amount=5)
        send("POST", "mails", text="Confirmed")
    [call] = pickle.loads(pickle.dumps(raised.value)).calls
    assert (call["effect"], call["route"]) == (charge.headers["Sidecar-Effect"], "refund")
    assert (job.state, bank.state("job"), len(bank.writes)) == ("open", "open", 1)
    assert "unknown" in job.left_open
    job.commit(partial=True)
    assert (job.state, len(bank.writes)) == ("committed", 2)


def test_a_partial_block_commits_with_an_unknown_call(bank):
    bank.fault = "502"
    with run("job", partial=True) as job:
        for _ in range(2):
            send("POST", "refunds", amount=5)
        send("POST", "mails", text="Confirmed")
    assert (job.state, len(bank.writes)) == ("committed", 2)


@pytest.mark.parametrize(
    ("handle", "raised"),
    [(bool, RunIncomplete), (raise_for_refusal, errors.OutcomeUnknown), (lambda r: r.raise_for_status(), OSError)],
)
def test_outcome_unknown_leaves_the_run_open_whether_it_is_ignored_or_raised(bank, handle, raised):
    bank.fault = "502"
    with pytest.raises(raised), run("job"):
        send("POST", "refunds", amount=5)
        handle(send("POST", "refunds", amount=5))
    assert (bank.state("job"), len(bank.writes)) == ("open", 1)


def test_a_denied_refund_keeps_its_mail_from_being_sent(shop):
    with pytest.raises(RunIncomplete, match="refund"), run("trip"):
        effect = shop.post("refunds", amount=500).headers["Sidecar-Effect"]
        shop.sidecar.command("effects", "deny", effect, "--reason", "Too much.")
        shop.post("refunds", amount=500)
        shop.post("mails")
    assert (shop.run("trip")["state"], shop.count("mails")) == ("open", 0)


def test_a_block_whose_call_got_run_closed_raises(shop):
    with run("trip"):
        shop.post()
    with run("trip") as replayed:
        shop.post()
    with pytest.raises(errors.RunClosed), run("trip"):
        shop.post(item="more")
    assert (replayed.state, shop.count()) == ("committed", 1)


@pytest.mark.parametrize(
    ("error", "state", "orders"),
    [(ConnectionError(), "open", 1), (KeyError(), "undone", 0), (ExceptionGroup("tasks", [KeyError()]), "undone", 0)],
)
def test_only_an_exception_that_abort_on_names_aborts(shop, error, state, orders):
    with pytest.raises(type(error)), run("trip", abort_on=LookupError):
        shop.post()
        raise error
    assert (shop.run("trip")["state"], shop.count()) == (state, orders)


def test_abort_on_takes_only_exception_classes():
    with pytest.raises(ValueError, match="abort_on"):
        run("trip", abort_on=[KeyError])


def test_a_failed_job_is_done_once_when_it_is_restarted(shop):
    def work():
        shop.post().raise_for_status()
        shop.post("tickets", order=7).raise_for_status()  # it has no undo
        shop.post("mails").raise_for_status()

    with pytest.raises(ZeroDivisionError), run("job", restart=True):
        work()
        raise ZeroDivisionError
    assert shop.count() == 0
    with run("job", restart=True) as job:
        work()
    assert (job.state, shop.count(), shop.count("tickets"), shop.count("mails")) == ("committed", 1, 1, 1)
    again = run("job", restart=True)
    with pytest.raises(errors.RunClosed), again:
        pytest.fail("the block ran")
    assert again.state == "committed"


def test_a_job_that_is_still_being_undone_does_not_start_and_says_so(shop):
    with pytest.raises(ZeroDivisionError), run("job", wait=0):
        shop.post().raise_for_status()
        shop.services.__exit__()  # the undo cannot connect
        raise ZeroDivisionError
    again = run("job", restart=True, wait=0)
    with pytest.raises(errors.InFlight), again:
        pytest.fail("the block ran")
    assert again.state == "undoing"


@pytest.mark.parametrize(("ending", "orders"), [("sys.exit(1)", 0), ("raise ConnectionError", 1)])
def test_undo_on_failure_spares_only_a_run_that_was_left_open_on_purpose(tmp_path, monkeypatch, ending, orders):
    program = f"""
import sys; sys.path[:0] = {[str(Path(path).resolve()) for path in sys.path]}
import os, requests
from idempotency_sidecar import install, run
install()
with run("own", abort_on=KeyError):
    requests.post(os.environ["SIDECAR_URL"] + "/shop/orders", json={{}}).raise_for_status()
    print("ordered")
    {ending}
"""
    monkeypatch.delenv("SIDECAR_URL", raising=False)
    with Services() as services:
        configure(tmp_path, CONFIG, services)
        command = [binary(), "run", "--undo-on-failure", "--", sys.executable, "-c", program]
        ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False)
        assert (ended.returncode, ended.stdout, len(services.find("/shop/orders"))) == (1, "ordered\n", orders)
