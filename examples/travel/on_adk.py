"""The travel saga as an ADK agent. The model is told of each error. It tries again after a 502, or gives up."""

import asyncio
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, Part

from examples.stage.adk_model import ScriptedModel, use
from idempotency_sidecar import run

from . import steps


def tell_the_model(tool: Any, args: Any, tool_context: Any, error: Exception) -> dict[str, str]:
    return {"error": str(error)}


def plan(trip: str) -> None:
    def react_to_an_error(callback_context: Any, llm_request: LlmRequest) -> LlmResponse | None:
        """Stands for what a real model does."""
        last = (llm_request.contents[-1].parts or [Part()])[0].function_response
        if last and "error" in (last.response or {}):
            reply = Part(text="Full.") if "no room" in str(last.response) else use("book_hotel", trip=trip)
            return LlmResponse(content=Content(role="model", parts=[reply]))
        return None

    script = [
        use("check_policy", amount=8500),
        use("freeze_budget", trip=trip, amount=8500),
        use("book_hotel", trip=trip),
        use("send_mail", trip=trip),
        Part(text="Booked."),
    ]
    agent = LlmAgent(
        name="travel_agent",
        model=ScriptedModel(replies=script),
        tools=[steps.check_policy, steps.freeze_budget, steps.book_hotel, steps.send_mail],
        before_model_callback=react_to_an_error,
        on_tool_error_callback=tell_the_model,
    )

    async def book() -> None:
        async with run(trip):
            await InMemoryRunner(agent).run_debug(f"Book the trip {trip}.", quiet=True)

    asyncio.run(book())
