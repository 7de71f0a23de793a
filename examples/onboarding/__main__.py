"""Staff onboarding: a long-lived worker, a real Gitea and a real Mailpit, and all that can go wrong between them.

Run it with: examples/run onboarding
worker.py and sidecar.yaml are what you would write. This file plays the queue, makes the trouble, and counts.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from examples.stage import Services, Sidecar, binary

from .network import Network
from .servers import start_gitea, start_mailpit

here = Path(__file__).parent
Job = dict[str, Any]


class Worker:
    """worker.py as a process under `sidecar run`."""

    def __init__(self) -> None:
        command = [binary(), "run", "--listen", sidecar.url.removeprefix("http://"), sys.executable, here / "worker.py"]
        self._process = subprocess.Popen(
            list(map(str, command)),
            cwd=sidecar.folder,
            env=os.environ | {"GITEA_URL": network.url, "GITEA_TOKEN": gitea.token, "MAIL_URL": mailpit.url},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
        )
        stack.enter_context(self._process)
        stack.callback(self.kill)

    def give(self, *jobs: Job) -> None:
        print(*map(json.dumps, jobs), sep="\n", file=self._process.stdin, flush=True)

    def do(self, *jobs: Job) -> str:
        """Gives it the jobs, and says how they ended."""
        self.give(*jobs)
        assert self._process.stdout
        lines = [self._process.stdout.readline() for _ in jobs]
        if not all(lines):
            raise SystemExit(f"The worker has died:\n{Path(log.name).read_text()}")
        results = [json.loads(line) for line in lines]
        left = [f"not undone: {left['reason']}" for result in results for left in result["not_undone"]]
        return ", ".join([result["ending"] for result in results] + left)

    def kill(self) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def hire(user: str, *teams: str, id: str = "") -> Job:
    return {"id": id or f"hire-{user}", "task": "onboard", "user": user, "teams": ["staff", *teams]}


def add_team(name: str) -> None:
    gitea.call("POST", "/orgs/acme/teams", name=name, permission="read", units=["repo.code"])


def has_checklist(repository: str) -> bool:
    return any(file["name"] == "CHECKLIST.md" for file in gitea.call("GET", f"/repos/{repository}/contents"))


def count(title: str, ending: str, *users: str) -> None:
    """Prints what Gitea and Mailpit themselves hold for these users, and the POSTs since the last count."""
    teams, repositories = gitea.call("GET", "/orgs/acme/teams"), gitea.call("GET", "/repos/search")["data"]
    owners = {
        "user": [user["login"] for user in gitea.call("GET", "/admin/users")],
        "membership": [user["login"] for team in teams for user in gitea.call("GET", f"/teams/{team['id']}/members")],
        "repository": [repository["owner"]["login"] for repository in repositories],
        "file": [repository["owner"]["login"] for repository in repositories if has_checklist(repository["full_name"])],
        "mail": [mail["To"][0]["Address"].split("@")[0] for mail in mailpit.call("GET", "/messages")["messages"]],
    }
    counts = ", ".join(f"{sum(name in users for name in names)} {thing}" for thing, names in owners.items())
    print(f"{title}: {ending}\n  {counts}; Gitea got {len(network.posts)} POST")
    network.posts.clear()


def start_three(first: str, second: str, third: str) -> list[Job]:
    """Returns once Gitea has made one's account, one's repository and one's file, with each answer still on its way."""
    jobs = [hire(first), hire(second), hire(third)]
    network.hold(f"{first}@example.com", f"/users/{second}/repos", f"/repos/{third}/notes/contents")
    worker.give(*jobs)
    network.wait_until_held(3)
    return jobs


with contextlib.ExitStack() as stack:
    gitea, mailpit = stack.enter_context(start_gitea()), stack.enter_context(start_mailpit())
    network = stack.enter_context(Network(gitea.url))
    config = (here / "sidecar.yaml").read_text()
    config = config.replace("http://127.0.0.1:3000", network.url).replace("http://127.0.0.1:8025", mailpit.url)
    sidecar = stack.enter_context(Sidecar(config, stack.enter_context(Services())))
    log = stack.enter_context((sidecar.folder / "worker.log").open("w"))
    gitea.call("POST", "/orgs", username="acme")
    add_team("staff")
    worker = Worker()

    count("Nothing goes wrong", worker.do(hire("ada")), "ada")
    count("The queue delivers that job again", worker.do(hire("ada")), "ada")
    count("Another job asks for the same username", worker.do(hire("ada", id="hire-another-ada")), "ada")

    count("A tool raises, since a team is missing", worker.do(hire("bob", "sales")), "bob")
    add_team("sales")
    count("The job is tried again under its id", worker.do(hire("bob", "sales")), "bob")

    network.lose("cy@example.com")
    count("Gitea makes the account, and its answer is lost", worker.do(hire("cy")), "cy")
    count("The job is tried again", worker.do(hire("cy")), "cy")

    network.lose("/repos/dee/notes/contents")
    count("The answer for the file is lost", worker.do(hire("dee", "legal")), "dee")
    count("The job is tried again, and a tool raises", worker.do(hire("dee", "legal")), "dee")

    jobs = start_three("eve", "fay", "gus")
    worker.kill()
    network.release()
    worker = Worker()
    count("kill -9 of the worker with three jobs running", worker.do(*jobs), "eve", "fay", "gus")

    jobs = start_three("hal", "ida", "jo")
    worker.kill()
    sidecar.kill()
    network.release()
    sidecar.__enter__()  # it starts again, on the same ledger
    worker = Worker()
    count("kill -9 of the worker and the sidecar", worker.do(*jobs), "hal", "ida", "jo")

    count("Ada leaves", worker.do({"id": "leave-ada", "task": "offboard", "user": "ada"}), "ada")
    count("Ada is hired again", worker.do(hire("ada", id="rehire-ada")), "ada")
