import asyncio

import chats
import pytest
from bank import NOTE, REWORDED
from crewai import Agent, Crew, Task
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.flow import Flow, start
from crewai.flow.human_feedback import human_feedback
from crewai.tools import tool

from examples.stage.crew_model import finish, saying, use
from idempotency_sidecar import errors, run, step


def task(function, script, description="Help.", **settings):
    agent = Agent(role="Clerk", goal="Help", backstory="A clerk.", llm=saying(script), tools=[tool(function)])
    return Task(description=description, expected_output="A reply.", agent=agent, **settings)


def crew(*tasks):
    return Crew(agents=[task.agent for task in tasks], tasks=list(tasks))


@pytest.fixture
def buying(shop):
    def buy(item: str) -> str:
        """Buys an item."""
        return shop.post(item=item).text

    return lambda description, **settings: task(buy, [use("buy", item="tea"), finish("Done.")], description, **settings)


def test_a_tool_that_writes_and_raises_is_one_effect(shop):
    outcomes = []

    def buy(item: str) -> str:
        """Buys an item."""
        outcomes.append(shop.post(item=item).headers["Sidecar-Outcome"])
        raise RuntimeError("after the write")

    with run("trip"):
        crew(task(buy, [use("buy", item="tea"), finish("It failed.")])).kickoff()
    assert (outcomes, shop.count()) == (["executed"] + ["replayed"] * 5, 1)


def test_a_reworded_call_after_a_guardrail_is_one_effect(shop):
    tickets = []

    def open_ticket(title: str) -> str:
        """Opens a ticket."""
        tickets.append(shop.post(order=7, title=title).status_code)
        return "Opened."

    script = [use("open_ticket", title=NOTE), finish("no"), use("open_ticket", title=REWORDED), finish("yes")]
    with run("trip"):
        crew(task(open_ticket, script, guardrail=lambda output: (output.raw == "yes", "Again."))).kickoff()
    assert (tickets, shop.count()) == ([201, 409], 1)


@pytest.mark.parametrize("how", ["kickoff", "kickoff_async", "akickoff", "async_execution"])
def test_two_tasks_are_two_effects_and_a_second_kickoff_none(shop, buying, how):
    with run("trip"):
        for _ in range(2):
            both = crew(buying("One.", async_execution=how == "async_execution"), buying("Two."))
            asyncio.run(getattr(both, how)()) if how in ("kickoff_async", "akickoff") else both.kickoff()
    assert (shop.count(), len(shop.run("trip")["effects"])) == (2, 2)


@pytest.mark.parametrize(("steps", "effects"), [("aa", 1), ("ab", 2)])
def test_other_inputs_make_no_other_step_unless_the_caller_says_so(shop, buying, steps, effects):
    with run("trip"):
        for guest, name in enumerate(steps):
            with step(name):
                crew(buying("Buy tea for guest {guest}.")).kickoff({"guest": guest})
    assert shop.count() == effects


def test_a_flow_that_waits_for_feedback_stays_open(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path))

    class Later:
        def request_feedback(self, context, flow):
            raise HumanFeedbackPending(context=context)

    class Buying(Flow):
        @start()
        @human_feedback(message="Well?", provider=Later())
        def buy(self):
            return shop.post().text

    with run("trip"):
        assert isinstance(Buying().kickoff(), HumanFeedbackPending)
    assert (shop.run("trip")["state"], shop.count()) == ("open", 1)


@pytest.mark.parametrize(("read", "state", "mails"), [(list, "committed", 1), (bool, "open", 0)])
@pytest.mark.parametrize("kind", ["crew", "flow"])
def test_only_a_stream_that_was_read_to_its_end_commits(shop, buying, kind, read, state, mails):
    class Buying(Flow):
        @start()
        def buy(self):
            return shop.post().text

    streaming = crew(buying("One.")) if kind == "crew" else Buying()
    streaming.stream = True
    with run("trip") as saga:
        shop.post("mails")
        read(iter(streaming.kickoff()))
    assert (saga.state, shop.count("mails")) == (state, mails)


def test_a_crew_inside_a_tool_has_the_tools_step_too(shop, buying):
    def delegate() -> str:
        """Has another crew buy tea."""
        return crew(buying("Buy tea.")).kickoff().raw

    with run("trip"):
        for _ in range(2):
            crew(*(task(delegate, [use("delegate"), finish("Done.")], text) for text in ("One.", "Two."))).kickoff()
    assert shop.count() == 2


@pytest.mark.parametrize("name", ["on_crewai.Native", "on_crewai.Text"])
@pytest.mark.parametrize("raises", [True, False])
def test_a_crew_stops_at_once_for_an_approval_and_is_resumed(shop, name, raises):
    tries = []

    def post(collection: str) -> str:
        """Adds to a collection."""
        tries.append(collection)
        response = shop.post(collection)
        if raises:
            response.raise_for_status()
        return response.text

    def job():
        with run("trip"):
            chats.load(name)(post).turn(*(("post", {"collection": each}) for each in ("orders", "coupons", "mails")))

    for _ in range(2):  # the second time is too early
        with pytest.raises(errors.ApprovalPending) as pending:
            job()
    assert tries == ["orders", "coupons"] * 2
    assert (shop.run("trip")["state"], shop.count(), shop.count("coupons")) == ("open", 1, 0)
    shop.sidecar.command("effects", "approve", pending.value.effect, "--reason", "Fine.")
    job()
    assert shop.run("trip")["state"] == "committed"
    assert [shop.count(each) for each in ("orders", "coupons", "mails")] == [1, 1, 1]


@pytest.mark.parametrize("how", ["kickoff", "kickoff_async", "akickoff", "agent", "flow"])
def test_no_model_is_asked_again_while_a_call_waits(shop, how):
    def compensate() -> str:
        """Gives a coupon."""
        return shop.post("coupons").text

    first = task(compensate, [use("compensate")])  # a second question would exhaust the script
    both = crew(first, task(compensate, [], "Next."))

    class Helping(Flow):
        @start()
        def help(self):
            return both.kickoff()

    kickoffs = {
        "kickoff": both.kickoff,
        "agent": lambda: first.agent.kickoff("Help."),
        "flow": lambda: Helping().kickoff(),
    }
    with pytest.raises(errors.ApprovalPending), run("trip") as saga:
        kickoffs[how]() if how in kickoffs else asyncio.run(getattr(both, how)())
    assert (saga.state, shop.count("coupons")) == ("open", 0)


def test_a_denied_call_leaves_the_resumed_crews_run_incomplete(shop):
    def post(collection: str) -> str:
        """Adds to a collection."""
        shop.post(collection).raise_for_status()
        return "Added."

    def job():
        with run("trip"):
            crew(
                task(post, [use("post", collection="orders"), use("post", collection="coupons"), finish("Done.")])
            ).kickoff()

    with pytest.raises(errors.ApprovalPending) as pending:
        job()
    shop.sidecar.command("effects", "deny", pending.value.effect, "--reason", "No.")
    with pytest.raises(errors.RunIncomplete, match="approval-denied"):
        job()
    assert (shop.run("trip")["state"], shop.count(), shop.count("coupons")) == ("open", 1, 0)
