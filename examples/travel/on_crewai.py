"""The travel saga as a crew. CrewAI itself runs a tool again when it raises, and then tells only the model."""

from crewai import Agent, Crew, Task
from crewai.tools import tool

from examples.stage.crew_model import ScriptedModel, finish, use
from idempotency_sidecar import run

from . import steps


def plan(trip: str) -> None:
    script = iter(
        [
            use("check_policy", amount=8500),
            use("freeze_budget", trip=trip, amount=8500),
            use("book_hotel", trip=trip),
            use("send_mail", trip=trip),
            finish("Booked."),
        ]
    )
    agent = Agent(
        role="Travel agent",
        goal="Book trips",
        backstory="You book trips within the policy.",
        llm=ScriptedModel(model="scripted", reply=lambda seen: finish("Full.") if "no room" in seen else next(script)),
        tools=[tool(f) for f in (steps.check_policy, steps.freeze_budget, steps.book_hotel, steps.send_mail)],
    )
    task = Task(description="Book the trip {trip}.", expected_output="Booked, or why not.", agent=agent)
    with run(trip):
        Crew(agents=[agent], tasks=[task]).kickoff({"trip": trip})
