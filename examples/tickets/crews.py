"""Two crews that repeat a write. To run only them, give a help desk's URL: python -m examples.tickets.crews URL"""

import sys
from typing import Any

import requests
from crewai import Agent, Crew, Task
from crewai.tasks.task_output import TaskOutput
from crewai.tools import BaseTool, tool

from examples.stage.crew_model import finish, saying, use
from idempotency_sidecar import run


def write_and_raise(url: str) -> None:
    """The tool's write works and its next line does not, so CrewAI runs it again and again."""

    def add_note(text: str) -> str:
        """Adds a note to the customer's file."""
        note = requests.post(f"{url}/desk/notes", json={"text": text}, timeout=60).json()
        return str(note["number"])  # a bug: the field is "id"

    _kick_off(tool(add_note), [use("add_note", text="Called about order 7."), finish("It failed.")])


def reword(url: str) -> None:
    """A guardrail rejects the first answer, so the task is done again, in other words."""

    def open_ticket(order: str, title: str) -> str:
        """Opens a ticket about an order, and gives its id."""
        response = requests.post(f"{url}/desk/tickets", json={"order": order, "title": title}, timeout=60)
        response.raise_for_status()
        return str(response.json()["id"])

    def polite(output: TaskOutput) -> tuple[bool, Any]:
        return (True, output.raw) if "sorry" in output.raw else (False, "Apologise to the customer.")

    script = [
        use("open_ticket", order="7", title="The customer's parcel is late"),
        finish("A ticket is open."),
        use("open_ticket", order="7", title="Late parcel for the customer"),
        finish("We are sorry. A ticket is open."),
    ]
    _kick_off(tool(open_ticket), script, guardrail=polite)


def _kick_off(only_tool: BaseTool, script: list[str], **settings: Any) -> None:
    agent = Agent(role="Support", goal="Help", backstory="You staff the desk.", llm=saying(script), tools=[only_tool])
    task = Task(description="Order 7 is late.", expected_output="A reply.", agent=agent, **settings)
    Crew(agents=[agent], tasks=[task]).kickoff()


if __name__ == "__main__":
    with run("order-7"):
        write_and_raise(sys.argv[1])
        reword(sys.argv[1])
