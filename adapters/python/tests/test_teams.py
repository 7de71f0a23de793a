"""Agents with tokens of their own, and a pause."""

import subprocess
import sys

import pytest

from examples.stage import Services, Sidecar
from idempotency_sidecar import run

TOKENS = {"support": "support-token-0123456789", "billing": "billing-token-0123456789"}
CONFIG = "access:\n  agents:\n" + "".join(f"    - {{name: {name}, token: {token}}}\n" for name, token in TOKENS.items())

# Both agents have a function of one name, and a run of one id. A line of input makes the run fail.
AGENT = """
import sys
from idempotency_sidecar import effect, run

def release(result, owner):
    print("undoes", owner, flush=True)

@effect(name="hold", undo=release)
def hold(owner):
    print("holds", owner, flush=True)

try:
    with run("job") as job:
        hold(sys.argv[1])
        input()
        raise LookupError
except LookupError:
    print(job.id, job.state, flush=True)
"""


def test_an_undo_goes_only_to_a_process_of_its_own_agent(monkeypatch):
    with Services() as services, Sidecar(CONFIG, services):
        agents = {}
        for name, token in TOKENS.items():  # the newest process would get the undo
            monkeypatch.setenv("SIDECAR_PROXY_TOKEN", token)
            command = [sys.executable, "-c", AGENT, name]
            agents[name] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            assert agents[name].stdout.readline() == f"holds {name}\n"
        for name, agent in agents.items():
            assert agent.communicate("\n", timeout=60)[0] == f"undoes {name}\njob undone\n"


def test_a_pause_leaves_the_run_open_and_its_next_try_finishes_it(shop):
    def work():
        with run("trip") as trip:
            shop.post(item="tea").raise_for_status()
            if not paused:
                paused.append(shop.sidecar.command("pause"))
            shop.post(item="cake").raise_for_status()
        return trip.state

    paused = []
    with pytest.raises(OSError, match="503"):
        work()
    assert (shop.run("trip")["state"], shop.count()) == ("open", 1)
    shop.sidecar.command("resume")
    assert (work(), shop.count()) == ("committed", 2)
