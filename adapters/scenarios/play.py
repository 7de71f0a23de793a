"""Plays one program of scenarios.yaml with the Python package. The arguments are the upstream's URL and the program."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import requests

from idempotency_sidecar import SidecarError, raise_for_refusal, repeat, run, step


class Fatal(Exception):
    pass


class Passing(Exception):
    pass


ERRORS = {"Fatal": Fatal, "Passing": Passing}
effects = []


def post(action):
    response = requests.post(sys.argv[1] + action["post"], json=action.get("body", {}), timeout=60)
    effects.append(response.headers.get("Sidecar-Effect"))
    print(response.headers.get("Sidecar-Code") or response.headers.get("Sidecar-Outcome"))
    if action.get("raise"):
        raise_for_refusal(response)


def in_run(action):
    abort_on = ERRORS.get(action.get("abort_on"), Exception)
    job = run(action["run"], partial="partial" in action, restart="restart" in action, abort_on=abort_on)
    try:
        with job:
            play(action["do"])
    finally:
        print(job.id, job.state)


def play(actions):
    for action in actions:
        if "post" in action:
            post(action)
        elif "run" in action:
            in_run(action)
        elif "step" in action:
            with step(action["step"]):
                play(action["do"])
        elif "repeat" in action:
            with repeat(effects[-1]):
                play(action["repeat"])
        elif "together" in action:
            with ThreadPoolExecutor() as pool:
                list(pool.map(play, [[each] for each in action["together"]]))
        elif "catch" in action:
            try:
                play(action["catch"])
            except (SidecarError, Fatal, Passing) as error:
                print(type(error).__name__)
        else:
            raise ERRORS[action["throw"]]


play(json.loads(sys.argv[2]))
