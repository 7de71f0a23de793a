"""Activities under a real Temporal development server, which `temporal` on PATH starts."""

import asyncio
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import pytest
import requests
from bank import NOTE, REWORDED
from temporalio.client import Client


@contextmanager
def started(*command):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TEMPORAL_VERSION_CHECK_DISABLED": "true"}
    process = subprocess.Popen(command, env=env, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="module")
def server():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    address, deadline = f"127.0.0.1:{port}", time.monotonic() + 60
    with started("temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port):
        ready = ["temporal", "operator", "namespace", "describe", "--namespace", "default", "--address", address]
        while subprocess.run(ready, capture_output=True).returncode:
            assert time.monotonic() < deadline, "Temporal did not start"
            time.sleep(0.1)
        yield address


def worker(server, queue):
    return started(sys.executable, Path(__file__).with_name("temporal_worker.py"), server, queue)


async def start(server, queue, id, *orders):
    client = await Client.connect(server)
    return await client.start_workflow("Refunds", orders, id=id, task_queue=queue, run_timeout=timedelta(seconds=100))


def execute(server, queue, id, *orders):
    async def main():
        return await (await start(server, queue, id, *orders)).result()

    return asyncio.run(main())


def effects(bank, run):
    return requests.get(f"{bank.sidecar.url}/_sidecar/runs/{run}", timeout=60).json()["effects"]


def test_an_activity_that_is_killed_after_its_write_makes_one_effect(bank, server):
    async def main():
        handle = await start(server, "kill", "order-7", {"notes": [NOTE], "fate": "killed"})
        with worker(server, "kill") as first:
            assert first.wait(100) == -signal.SIGKILL
        assert len(bank.writes) == 1
        with worker(server, "kill"):
            return await handle.result()

    [result] = asyncio.run(main())
    assert result.endswith("replayed") and not result.startswith("try 1")
    assert len(bank.writes) == 1
    assert len(effects(bank, "order-7")) == 1


@pytest.mark.parametrize("queue", ["threads", "processes"])
def test_a_try_is_an_attempt_and_another_activity_or_execution_is_new_work(bank, server, queue):
    equal, reworded = {"notes": [NOTE], "fate": "fails"}, {"notes": [NOTE, REWORDED], "fate": "fails"}
    with worker(server, queue):
        results = execute(server, queue, queue, equal, reworded, reworded | {"async": True})
        assert results == ["try 2: replayed", "try 2: possible-duplicate", "try 2: possible-duplicate"]
        assert len(bank.writes) == 3
        assert execute(server, queue, queue, equal) == ["try 2: replayed"]
    assert len(bank.writes) == len(effects(bank, queue)) == 4


def test_an_agent_ends_no_turn_and_a_block_outranks_the_workflow(bank, server):
    with worker(server, "mixed"):
        by_agent = {"notes": [NOTE], "fate": "fails", "by_agent": True}
        assert execute(server, "mixed", secrets.token_hex(200), by_agent) == ["try 2: replayed"]
        assert len(bank.writes) == 1
        results = [execute(server, "mixed", id, {"notes": [NOTE], "run": "job"}) for id in ("first", "second")]
    assert results == [["try 1: executed"], ["try 1: replayed"]]
    assert (len(bank.writes), bank.state("job")) == (2, "committed")
