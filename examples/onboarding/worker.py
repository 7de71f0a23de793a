"""A long-lived worker that onboards and offboards staff, three jobs at a time.

It reads one job a line from standard input, and writes how each has ended.
Its queue should deliver a job again unless that ends as committed or closed.
If there is such a job, the exit status is 1.
Start it with: sidecar run -- python worker.py
"""

import base64
import hmac
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import requests

from idempotency_sidecar import run
from idempotency_sidecar.errors import RunClosed

GITEA, TOKEN = os.environ.get("GITEA_URL", "http://127.0.0.1:3000"), os.environ["GITEA_TOKEN"]
MAIL = os.environ.get("MAIL_URL", "http://127.0.0.1:8025")


def gitea(method: str, path: str, **body: Any) -> requests.Response:
    headers = {"Authorization": f"token {TOKEN}"}
    response = requests.request(method, f"{GITEA}/api/v1{path}", json=body or None, headers=headers, timeout=60)
    if (method, response.status_code) != ("DELETE", 404):
        response.raise_for_status()
    return response


def send_mail(to: str, subject: str, text: str) -> None:
    mail: dict[str, Any] = {
        "From": {"Email": "it@example.com"},
        "To": [{"Email": to}],
        "Subject": subject,
        "Text": text,
    }
    requests.post(f"{MAIL}/api/v1/send", json=mail, timeout=60).raise_for_status()


def join_team(user: str, name: str) -> None:
    for team in gitea("GET", "/orgs/acme/teams").json():
        if team["name"] == name:
            gitea("PUT", f"/teams/{team['id']}/members/{user}")
            return
    raise LookupError(f"there is no team {name}")


def onboard(job: dict[str, Any]) -> None:
    user, email = job["user"], f"{job['user']}@example.com"
    password = hmac.digest(TOKEN.encode(), job["id"].encode(), "sha256").hex()[:20]  # the same on every try
    gitea("POST", "/admin/users", username=user, email=email, password=password, must_change_password=True)
    send_mail(email, "Welcome", f"Your first password is {password}.")  # it is sent when the run commits
    gitea("POST", f"/admin/users/{user}/repos", name="notes", private=True, auto_init=True)
    checklist = base64.b64encode(b"- [ ] Change your password\n").decode()
    gitea("POST", f"/repos/{user}/notes/contents/CHECKLIST.md", content=checklist, message="Add the checklist")
    for team in job["teams"]:
        join_team(user, team)


def offboard(job: dict[str, Any]) -> None:
    gitea("DELETE", f"/admin/users/{job['user']}?purge=true")


def work(job: dict[str, Any]) -> bool:
    """Reports whether the queue is done with the job."""
    attempt = run(job["id"], restart=True)  # a job that failed and was undone begins anew
    try:
        with attempt:
            {"onboard": onboard, "offboard": offboard}[job["task"]](job)
        ending = attempt.state
    except RunClosed:  # it is committed already, or it is in a person's hands
        ending = "committed" if attempt.state == "committed" else "closed"
    except Exception as error:
        ending = f"{attempt.state} after {type(error).__name__}"
    sys.stdout.write(json.dumps({"id": job["id"], "ending": ending, "not_undone": attempt.not_undone}) + "\n")
    sys.stdout.flush()
    return ending in ("committed", "closed")


if __name__ == "__main__":
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(work, json.loads(line)) for line in sys.stdin]
    sys.exit(0 if all(job.result() for job in jobs) else 1)
