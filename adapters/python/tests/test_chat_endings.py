"""How a run or a turn ends when a tool's write fails, on each framework's usual agent loop."""

import logging

import chats
import pytest
from bank import by_requests, refund_tool, refunding, send

from idempotency_sidecar import RunIncomplete, current, run

swallowing = pytest.mark.parametrize("name", chats.SWALLOWING)
frameworks = pytest.mark.parametrize("name", chats.FRAMEWORKS)
threads = pytest.mark.parametrize(
    "name", [name for name in chats.FRAMEWORKS if name.startswith(("on_langchain", "on_adk"))]
)


def write(path: str, status: int) -> str:
    """Writes something."""
    send("POST", path, **({"reject": status} if status else {"made": path})).raise_for_status()
    return "Written."


def writing(path, status=0):
    return "write", {"path": path, "status": status}


@swallowing
@pytest.mark.parametrize("status", [403, 409])
def test_a_swallowed_exception_leaves_the_run_incomplete(bank, name, status):
    with pytest.raises(RunIncomplete) as raised, run("job"):
        chats.load(name)(write).turn(writing("accounts"), writing("messages", status), writing("mails"))
    assert [(call["route"], call["status"]) for call in raised.value.calls] == [("message", status)]
    assert (bank.state("job"), bank.values("made")) == ("open", ["accounts"])


@swallowing
def test_a_swallowed_exception_needs_no_deferred_effect_to_count(bank, name):
    with pytest.raises(RunIncomplete, match="403"), run("job"):
        chats.load(name)(write).turn(writing("messages", 403), writing("accounts"))
    with run("job", partial=True) as job:
        chats.load(name)(write).turn(writing("messages", 403), writing("accounts"))
    assert (job.state, bank.values("made")) == ("committed", ["accounts"])


@swallowing
def test_a_call_that_the_model_corrects_commits(bank, name):
    with run("job") as job:
        chats.load(name)(write).turn(
            writing("accounts"), writing("messages", 422), writing("messages"), writing("mails")
        )
    assert (job.state, bank.values("made")) == ("committed", ["accounts", "messages", "mails"])


@swallowing
def test_a_failed_call_with_no_other_effect_commits(bank, name):
    with run("job") as job:
        chats.load(name)(write).turn(writing("messages", 403))
    assert (job.state, bank.writes) == ("committed", [])


@swallowing
@pytest.mark.parametrize("status", [404, 409])
def test_a_tool_that_handles_its_rejection_commits(bank, name, status):
    def ensure() -> str:
        """Makes the message, unless it exists."""
        return str(send("POST", "messages", reject=status).status_code)

    with run("job") as job:
        chats.load(name)(write, ensure).turn(writing("accounts"), ("ensure", {}), writing("mails"))
    assert (job.state, bank.values("made")) == ("committed", ["accounts", "mails"])


@frameworks
def test_the_model_is_told_of_an_unknown_outcome_and_goes_on(bank, name):
    def pay(amount, note):
        response = send("POST", "refunds", amount=amount)
        if response.status_code == 409:
            response.raise_for_status()

    bank.fault = "502"
    with pytest.raises(RunIncomplete), run("job"):
        first, second = chats.load(name)(refund_tool(pay)).turn(refunding(), refunding())
    assert "sidecar_note" in first and "may have taken effect" in first
    assert "sidecar_note" in second and "outcome-unknown" in second
    assert (bank.state("job"), len(bank.writes)) == ("open", 1)


@frameworks
def test_a_note_is_left_out_if_the_result_has_its_sentences(bank, name):
    def refund(amount: int, note: str) -> str:
        """Refunds a part of the charge."""
        return send("POST", "refunds", amount=amount).text

    bank.fault = "502"
    read = chats.load(name)(refund).turn(refunding(), refunding())
    assert "outcome-unknown" in read[1]
    assert ["sidecar_note" in result for result in read] == [True, False]


@threads
def test_a_chats_deferred_mail_is_sent_when_its_turn_ends(bank, name):
    agent, during = chats.load(name)(write), []
    for turn in range(2):
        agent.turn(writing("mails"), lambda: during.append(len(bank.writes)))
        assert len(bank.writes) == turn + 1
    assert (during, bank.state("chat")) == ([0, 1], "open")


@threads
def test_only_a_run_that_a_framework_named_has_a_turn(bank, name):
    turns = []

    def pay(*args):
        turns.append(current().headers().get("Sidecar-Turn"))
        by_requests(*args)

    agent = chats.load(name)(refund_tool(pay))
    agent.turn(refunding())
    agent.turn(refunding())
    with run("job"):
        agent.turn(refunding())
    assert turns == ["0", "1", None]


@threads
def test_a_turn_with_a_failed_call_keeps_its_mail_and_says_so(bank, name, caplog):
    agent = chats.load(name)(write, refund_tool(lambda *_: send("POST", "refunds", reject=403)))
    agent.turn(refunding(), writing("mails"))
    [error] = [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]
    assert "run-incomplete" in error and "refund" in error
    agent.turn(writing("accounts"))
    assert bank.values("made") == ["accounts"]


@threads
def test_a_refund_with_an_unknown_outcome_is_not_sent_again_in_the_next_turn(bank, name):
    agent = chats.load(name)(refund_tool(lambda amount, _: send("POST", "refunds", amount=amount)))
    bank.fault = "502"
    agent.turn(refunding())
    [result] = agent.turn(refunding())
    assert len(bank.writes) == 1
    assert "outcome-unknown" in result
