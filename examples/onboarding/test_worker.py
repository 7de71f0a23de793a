"""Tests of the worker, with the `sidecar` fixture and a real Gitea and Mailpit.

Run them with: examples/run onboarding tests
"""

import json
import sys
from pathlib import Path

import pytest

from examples.onboarding.servers import start_gitea, start_mailpit


@pytest.fixture(scope="module")
def gitea():
    with start_gitea() as server:
        server.call("POST", "/orgs", username="acme")
        server.call("POST", "/orgs/acme/teams", name="staff", permission="read", units=["repo.code"])
        yield server


@pytest.fixture(scope="module")
def mailpit():
    with start_mailpit() as server:
        yield server


@pytest.fixture
def sidecar_upstreams(gitea, mailpit):
    return {"gitea": f"{gitea.url}/api/v1", "mail": f"{mailpit.url}/api/v1"}


@pytest.fixture
def hire(sidecar, gitea, mailpit):
    """Delivers a job to a new worker, and returns the worker's exit status."""

    def deliver(user, teams=("staff",)):
        job = {"id": f"hire-{user}", "task": "onboard", "user": user, "teams": teams}
        env = {"GITEA_URL": gitea.url, "GITEA_TOKEN": gitea.token, "MAIL_URL": mailpit.url}
        worker = Path(__file__).with_name("worker.py")
        return sidecar.launch(sys.executable, worker, input=json.dumps(job), env=env).returncode

    return deliver


@pytest.fixture
def count(gitea, mailpit):
    """Counts a user's accounts, checklist commits and mails, at Gitea and Mailpit themselves."""

    def of(user):
        accounts = [account for account in gitea.call("GET", "/admin/users") if account["login"] == user]
        commits = gitea.call("GET", f"/repos/{user}/notes/commits") if accounts else []
        mails = mailpit.call("GET", "/messages")["messages"]
        return (
            len(accounts),
            sum("checklist" in commit["commit"]["message"] for commit in commits),
            sum(mail["To"][0]["Address"] == f"{user}@example.com" for mail in mails),
        )

    return of


@pytest.mark.parametrize(
    ("route", "fault"),
    [("create-user", "lost"), ("create-repository", "502"), ("add-file", "429"), ("add-file", "kill")],
)
def test_a_job_that_meets_a_fault_is_done_once_by_its_next_delivery(sidecar, hire, count, route, fault):
    user = f"{route}-{fault}"
    sidecar.fault(route, fault)

    assert hire(user) != 0
    assert hire(user) == 0

    assert sidecar.run(f"hire-{user}")["state"] == "committed"
    assert count(user) == (1, 1, 1)


def test_a_job_that_fails_leaves_nothing(sidecar, hire, count):
    assert hire("bob", teams=["staff", "missing"]) != 0

    run = sidecar.run("hire-bob")
    assert (run["state"], run["not_undone"]) == ("undone", [])
    assert count("bob") == (0, 0, 0)
