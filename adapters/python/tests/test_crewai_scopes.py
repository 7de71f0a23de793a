"""Which executions of a CrewAI tool or flow method are one scope. test_chat.py has the agent loop."""

import asyncio
import secrets

import pytest
from bank import NOTE, REWORDED, by_requests, by_stripe, refund_tool, refunding, send
from chats.on_crewai import Native, Text
from crewai import Crew, Task
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.flow import Flow, listen, or_, router, start
from crewai.flow.human_feedback import human_feedback
from processes import KILLED, die, launch

from examples.stage.crew_model import ScriptedModel, finish, use
from idempotency_sidecar import run


def crew(agent, *others, **settings):
    return Crew(
        agents=[agent, *others], tasks=[Task(description="Help.", expected_output="A.", agent=agent, **settings)]
    )


def test_each_run_of_a_tool_that_raises_is_an_attempt(bank):
    errors = [ConnectionError(), ConnectionError()]

    def pay(amount, note):
        by_stripe(amount, note)
        if errors:
            raise errors.pop()

    with run("job"):
        assert Text(refund_tool(pay)).turn(refunding()) == ["Refunded."]
    assert len(bank.writes) == 1


def test_a_tool_that_raises_and_makes_up_another_password_is_refused_and_mails_none(bank):
    errors, mailed = [ConnectionError()], []

    def add_user() -> str:
        """Adds Ada, and mails her a new password."""
        password = secrets.token_hex()
        send("POST", "accounts", name="ada", password=password).raise_for_status()
        if errors:
            raise errors.pop()
        mailed.append(password)
        return "Added."

    with run("job"):
        read = Text(add_user).turn(("add_user", {}))
    assert (len(bank.writes), mailed) == (1, [])
    assert "possible-duplicate" in read[0]


def test_a_replay_to_another_password_tells_the_tool_and_the_model(bank):
    differences = []

    def add_user() -> str:
        """Adds Ada, with a new password."""
        response = send("POST", "users", name="ada", password=secrets.token_hex())
        differences.append(response.headers.get("Sidecar-Differences"))
        if len(differences) == 1:
            raise ConnectionError
        return "Added."

    with run("job"):
        read = Text(add_user).turn(("add_user", {}))
    assert (differences, len(bank.writes)) == ([None, "body.password"], 1)
    assert "body.password" in read[0]


@pytest.mark.parametrize("how", ["guardrail", "error"])
def test_a_task_that_is_tried_again_is_one_scope_with_no_run(bank, how):
    def outage():
        raise ConnectionError

    chat, verdicts = Native(refund_tool(by_requests)), iter([how == "error", True])
    agent = chat.agent()
    agent.max_retry_limit = 1
    chat.submit = crew(agent, guardrail=lambda output: (next(verdicts), "Again.")).kickoff
    chat.turn(refunding(), outage if how == "error" else [], refunding(note=REWORDED))
    assert len(bank.writes) == 1


def test_work_that_a_model_delegates_in_other_words_is_one_scope(bank):
    chat = Native(refund_tool(by_requests))
    chat.submit = crew(chat.agent("Boss", allow_delegation=True), chat.agent("Clerk")).kickoff
    ask = [("delegate_work_to_coworker", {"task": t, "context": "", "coworker": "Clerk"}) for t in ("Pay.", "Refund.")]
    with run("job"):
        chat.turn(ask[0], refunding(), [], ask[1], refunding(), [], refunding())
    assert len(bank.writes) == 1


def test_each_input_of_kickoff_for_each_is_a_scope(bank):
    agent = Text(refund_tool(by_requests)).agent()
    agent.llm = ScriptedModel(
        model="scripted", reply=lambda seen: finish("Done.") if "Refunded." in seen else use("refund", **refunding()[1])
    )
    with run("job"):
        crew(agent).kickoff_for_each([{}, {}])
        asyncio.run(crew(agent).kickoff_for_each_async([{}, {}]))
    assert len(bank.writes) == 2


def loop_in_a_process(dies_at):
    class Looping(Flow):
        @start()
        def begin(self):
            self.state["visits"] = 0

        @listen(or_(begin, "again"))
        def visit(self):
            by_stripe(5, NOTE)
            self.state["visits"] += 1
            if self.state["visits"] == dies_at:
                die()

        @router(visit)
        def decide(self):
            return "again" if self.state["visits"] < 3 else "done"

        @listen("done")
        def last(self):
            by_stripe(5, NOTE)

    with run("job"):
        Looping().kickoff()


def test_each_visit_of_a_flows_method_is_one_write_across_a_kill(bank):
    assert [launch(loop_in_a_process, dies_at) for dies_at in (2, None)] == [KILLED, 0]
    assert len(bank.writes) == 4


def test_visits_are_counted_across_a_wait_for_feedback(bank, tmp_path, monkeypatch):
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path))

    class Later:
        def request_feedback(self, context, flow):
            raise HumanFeedbackPending(context=context)

    class Revising(Flow):
        @start()
        def begin(self):
            pass

        @listen(or_(begin, "again"))
        @human_feedback(message="Well?", provider=Later())
        def visit(self):
            by_requests(5, NOTE)

        @router(visit)
        def decide(self):
            return "again"

    with run("job"):
        pending = Revising().kickoff()
        for _ in range(2):
            pending = Revising.from_pending(pending.context.flow_id).resume("Again.")
    assert len(bank.writes) == 3
