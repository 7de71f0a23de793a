"""An agent of the OpenAI Agents SDK that knows nothing of the sidecar."""

import asyncio
import os

import aiohttp
from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
from openai import AsyncOpenAI


@function_tool
async def refund(order: int) -> str:
    """Refunds an order."""
    url, headers = f"{os.environ['SHOP']}/orders/{order}/refunds", {"X-Shop-Key": os.environ["SHOP_KEY"]}
    async with aiohttp.ClientSession() as session, session.post(url, json={"amount": 40}, headers=headers) as response:
        response.raise_for_status()
    return "Refunded."


async def main():
    agent = Agent(name="support", model=OpenAIChatCompletionsModel("m", AsyncOpenAI()), tools=[refund])
    result = Runner.run_streamed(agent, "Give order 1042 its money back.")
    async for _ in result.stream_events():
        pass
    print(result.final_output)


asyncio.run(main())
