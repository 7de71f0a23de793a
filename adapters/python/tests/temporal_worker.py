"""An ordinary Temporal worker, in one file with its workflow. It takes the server's address and a task queue."""

import asyncio
import importlib
import json
import multiprocessing
import os
import signal
import sys
import urllib.request  # the sandbox imports its own copy
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.worker import SharedStateManager, Worker

from idempotency_sidecar import install, run

install()  # the sandbox runs this again


def post(note):
    body = json.dumps({"charge": "ch_7", "amount": 5, "note": note}).encode()
    url = f"{os.environ['SIDECAR_URL']}/bank/refunds"
    try:
        return urllib.request.urlopen(urllib.request.Request(url, body, {"Content-Type": "application/json"})).headers
    except urllib.error.HTTPError as error:
        return error.headers


@activity.defn
def refund(order: dict) -> str:
    """`notes` has a note for each try. The first try ends as `fate` says, after its write."""
    attempt, answers = activity.info().attempt, []
    note = order["notes"][min(attempt, len(order["notes"])) - 1]
    with run(order["run"]) if "run" in order else nullcontext():
        if order.get("by_agent"):
            agent = importlib.import_module("chats.on_pydantic_ai").Agent

            def pay() -> str:
                """Pays."""
                answers.append(post(note))
                return "Paid."

            agent(pay).turn(("pay", {}))
        else:
            answers.append(post(note))
    if attempt == 1 and order.get("fate") == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if attempt == 1 and order.get("fate") == "fails":
        raise ConnectionError
    return f"try {attempt}: {answers[0]['Sidecar-Code'] or answers[0]['Sidecar-Outcome']}"


@activity.defn
async def refund_async(order: dict) -> str:
    return refund(order)


@workflow.defn
class Refunds:
    @workflow.run
    async def run(self, orders: list[dict]) -> list[str]:
        return [
            await workflow.execute_activity(
                refund_async if order.get("async") else refund,
                order,
                # Temporal learns of a worker's death only from this timeout.
                start_to_close_timeout=timedelta(seconds=5 if order.get("fate") == "killed" else 100),
                retry_policy=RetryPolicy(initial_interval=timedelta(milliseconds=10), maximum_attempts=5),
            )
            for order in orders
        ]


async def main(address, queue):
    pool = {"activity_executor": ThreadPoolExecutor(100)}
    if queue == "processes":
        manager = SharedStateManager.create_from_multiprocessing(multiprocessing.Manager())
        pool = {"activity_executor": ProcessPoolExecutor(1), "shared_state_manager": manager}
    client = await Client.connect(address)
    await Worker(
        client,
        task_queue=queue,
        workflows=[Refunds],
        activities=[refund, refund_async],
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),  # a dead worker holds its workflow that long
        **pool,
    ).run()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
