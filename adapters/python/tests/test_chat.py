"""A model's retries, on each framework's usual agent loop. The routes have only `match`, or are Stripe's profile."""

import itertools
import json
import secrets
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import chats
import pytest
from bank import CONFIG, NOTE, REWORDED, by_requests, by_stripe, refund_tool, refunding, send
from processes import KILLED, die, launch

from examples.stage import binary, configure
from idempotency_sidecar import RunIncomplete, current, run

frameworks = pytest.mark.parametrize("name", chats.FRAMEWORKS)
loops = pytest.mark.parametrize("name", chats.FRAMEWORKS + chats.VARIANTS)
clients = pytest.mark.parametrize("pay", [by_requests, by_stripe])


def chat(name, pay=by_requests):
    return chats.load(name)(refund_tool(pay))


def outage():
    raise ConnectionError("The model's provider is down.")


@pytest.mark.parametrize(
    ("name", "pay", "named"),
    [*itertools.product(chats.FRAMEWORKS, [by_requests, by_stripe], [True, False])]
    + [(name, by_requests, True) for name in chats.VARIANTS],
)
def test_an_equal_and_a_reworded_call_are_stopped_and_another_amount_is_sent(bank, name, pay, named):
    with run("job") if named else nullcontext():
        read = chat(name, pay).turn(refunding(), refunding(), refunding(note=REWORDED), refunding(30))
    assert list(map(int, bank.values("amount"))) == [5, 30]
    # These frameworks show the model Stripe's exception. Outside a run, that has all that a note would say.
    noted = named or pay is by_requests or not name.startswith(("on_crewai", "on_autogen", "on_ag2"))
    assert ["sidecar_note" in result for result in read] == [False, noted, noted, False]
    assert "already" in read[1]
    assert "possible-duplicate" in read[2]
    assert "re_1" in read[2] or not named  # outside a run, the sidecar does not show the earlier response


@frameworks
@clients
@pytest.mark.parametrize("fault", ["timeout", "502"])
def test_a_call_after_a_failure_is_one_refund(bank, name, pay, fault):
    timeouts = [0.3] if fault == "timeout" else []

    def refund(amount: int, note: str) -> str:
        """Refunds a part of the charge."""
        try:
            pay(amount, note, *([timeouts.pop()] if timeouts else []))
        except Exception as error:
            return f"Failed with {type(error).__name__}."
        return "Refunded."

    bank.fault = fault
    stays_unknown = fault == "502" and pay is by_requests  # Stripe's profile can settle the call
    with pytest.raises(RunIncomplete) if stays_unknown else nullcontext(), run("job"):
        read = chats.load(name)(refund).turn(refunding(), bank.release.set, refunding(), refunding(note=REWORDED))
    assert len(bank.writes) == 1
    assert fault == "502" or "Failed" in read[0] and "Refunded" in read[1]


@frameworks
@clients
def test_a_turn_that_is_submitted_twice_at_once_is_one_refund(bank, name, pay):
    both = threading.Barrier(2, timeout=60)

    def submit(_):
        with run("job"):
            chat(name, pay).turn(both.wait, refunding(), both.wait)

    with ThreadPoolExecutor() as pool:
        list(pool.map(submit, range(2)))
    assert len(bank.writes) == 1


def one_turn(name, pay, run_id, *script):
    with run(run_id) if run_id else nullcontext():
        chat(name, pay).turn(*script)


@frameworks
@clients
def test_a_turn_that_is_submitted_again_after_a_kill_is_one_refund(bank, name, pay):
    assert launch(one_turn, name, pay, "job", refunding(30), refunding(), die) == KILLED
    assert launch(one_turn, name, pay, "job", refunding(), refunding(note=REWORDED)) == 0
    assert list(map(int, bank.values("amount"))) == [30, 5]


@frameworks
@clients
@pytest.mark.parametrize("how", ["a new run id", "no run", "SIDECAR_RUN"])
def test_a_later_turn_is_another_refund(bank, name, pay, how, monkeypatch):
    if how == "SIDECAR_RUN":
        monkeypatch.setenv("SIDECAR_RUN", secrets.token_hex())
    agent = chat(name, pay)
    for turn in range(2):
        with run(f"turn-{turn}") if how == "a new run id" else nullcontext():
            agent.turn(refunding(), refunding())
        assert len(bank.writes) == turn + 1


@pytest.mark.parametrize(
    "name", chats.FRAMEWORKS + [name for name in chats.VARIANTS if name.endswith(("Async", "Streamed"))]
)
def test_a_turn_that_failed_goes_on_until_it_ends_well(bank, name):
    agent = chat(name)
    with pytest.raises(ConnectionError):
        agent.turn(refunding(), outage)
    agent.turn(refunding())
    assert len(bank.writes) == 1
    agent.turn(refunding())
    assert len(bank.writes) == 2


@frameworks
def test_with_no_run_a_restart_is_a_retry_and_a_threads_later_turn_is_not(bank, name):
    assert launch(one_turn, name, by_requests, None, refunding(), die) == KILLED
    assert launch(one_turn, name, by_requests, None, refunding()) == 0
    assert len(bank.writes) == 1
    if name.startswith(("on_langchain", "on_adk")):  # the sidecar keeps the turn of a thread or a session
        assert launch(one_turn, name, by_requests, None, refunding()) == 0
        assert len(bank.writes) == 2


def two_turns(name, pay, *ending):
    agent = chat(name, pay)
    agent.turn(refunding())
    agent.turn(refunding(), *ending)


@frameworks
def test_a_program_that_starts_over_in_its_run_gets_the_same_turns(bank, name, monkeypatch):
    monkeypatch.setenv("SIDECAR_RUN", "job")
    assert launch(two_turns, name, by_requests, die) == KILLED
    assert launch(two_turns, name, by_requests) == 0
    assert len(bank.writes) == 2


def test_two_turns_under_undo_on_failure_are_two_refunds_each(bank, tmp_path, monkeypatch):
    program = f"""
import sys; sys.path[:0] = {[str(Path(path).resolve()) for path in sys.path]}
import bank, chats, idempotency_sidecar
idempotency_sidecar.install()
for name in chats.FRAMEWORKS:  # each is imported after install()
    for pay in bank.by_requests, bank.by_stripe:
        agent = chats.load(name)(bank.refund_tool(pay))
        for _ in range(2):
            agent.turn(bank.refunding(), bank.refunding())
"""
    monkeypatch.delenv("SIDECAR_URL")
    configure(tmp_path, CONFIG, bank)
    command = [binary(), "run", "--undo-on-failure", "--", sys.executable, "-c", program]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=120)
    assert len(bank.writes) == 4 * len(chats.FRAMEWORKS)


@frameworks
def test_the_calls_of_one_response_are_one_attempt(bank, name):
    with run("job"):
        chat(name).turn([refunding(), refunding(note=REWORDED), refunding(30)])
    assert sorted(bank.values("amount")) == [5, 5, 30]


@frameworks
def test_a_retry_through_another_tool_is_one_refund(bank, name):
    def pay_back() -> str:
        """Pays the customer back."""
        by_requests(5, NOTE)
        return "Paid."

    with run("job"):
        chats.load(name)(refund_tool(by_requests), pay_back).turn(refunding(), ("pay_back", {}))
    assert len(bank.writes) == 1


@loops
def test_on_off_on_ends_on_and_by_post_is_refused(bank, name):
    def switch(method: str, on: bool) -> str:
        """Switches the lamp."""
        return str(send(method, "things/lamp" if method == "PATCH" else "switch", on=on).status_code)

    script = [("switch", {"method": method, "on": on}) for method in ("PATCH", "POST") for on in (True, False, True)]
    with run("job"):
        read = chats.load(name)(switch).turn(*script)
    assert bank.values("on") == [True, False, True, True, False]
    assert ["possible-duplicate" in result for result in read] == [False] * 5 + [True]


@frameworks
def test_a_replay_to_another_password_names_the_field(bank, name):
    def add_user() -> str:
        """Adds Ada, with a new password."""
        send("POST", "users", name="ada", password=secrets.token_hex())
        return "Added."

    with run("job"):
        read = chats.load(name)(add_user).turn(("add_user", {}), ("add_user", {}))
    assert len(bank.writes) == 1
    assert "body.password" in read[1]


@frameworks
def test_a_tools_own_retry_gets_no_note(bank, name):
    with run("job"):
        read = chat(name, lambda *args: [by_requests(*args) for _ in range(2)]).turn(refunding())
    assert len(bank.writes) == 1
    assert "sidecar_note" not in read[0]


@frameworks
def test_a_json_result_is_still_json_and_the_tool_reads_the_refusal(bank, name):
    def refund(amount: int, note: str) -> str:
        """Refunds a part of the charge."""
        return send("POST", "refunds", charge="ch_7", amount=amount, note=note).text

    with run("job"):
        read = chats.load(name)(refund).turn(refunding(), refunding(), refunding(note=REWORDED))
    first, replayed, refused = map(json.loads, read)
    assert replayed.pop("sidecar_note") and replayed == first
    assert "sidecar_note" not in refused  # the result has all that a note would say
    assert json.loads(refused.get("result") if "adk" in name else json.dumps(refused))["code"] == "possible-duplicate"


@frameworks
def test_the_headers_for_another_client_have_the_scope_and_the_attempt(bank, name):
    headers = []
    with run("job"):
        chat(name, lambda *_: headers.append(current().headers())).turn(refunding(), refunding())
    for header, values in (("Sidecar-Scope", 1), ("Sidecar-Invocation", 1), ("Sidecar-Attempt", 2)):
        assert len({each[header] for each in headers}) == values
