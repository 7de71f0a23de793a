"""Tells the sidecar's own error responses from an upstream's, and raises them as exceptions."""

import io
import json
from typing import Any
from urllib.error import HTTPError

from .errors import NotSent, OutcomeUnknown, PossibleDuplicate, Refusal, RunIncomplete

# An upstream's own errors are marked `rejected` or `unknown` too, and can be problem details with a `code`.
_OWN_CODE = {"rejected": NotSent.code, "unknown": OutcomeUnknown.code}


def raise_for_refusal(response: Any) -> None:
    """Raises the Refusal that a response of requests or httpx, or urllib's HTTPError, stands for, if any."""
    if not _may_be_refusal(response.headers):
        return
    if isinstance(response, HTTPError):
        status, body = response.code, response.read()
        vars(response)["read"] = io.BytesIO(body).read  # the caller may still want to read the body
    else:
        status, body = response.status_code, response.read() if hasattr(response, "read") else response.content
    _raise(status, response.headers, body)


async def araise_for_refusal(response: Any) -> None:
    """The async version of raise_for_refusal, for aiohttp and for httpx's AsyncClient."""
    if not _may_be_refusal(response.headers):
        return
    if hasattr(response, "aread"):
        _raise(response.status_code, response.headers, await response.aread())
    else:
        _raise(response.status, response.headers, await response.read())


def parse(status: int, headers: Any, body: bytes) -> Refusal | None:
    """Reads problem details. A code that is newer than this package gives a plain Refusal."""
    try:
        problem = json.loads(body)
        code, detail = str(problem["code"]), str(problem["detail"])
    except (ValueError, TypeError, KeyError):
        return None
    kind = next((kind for kind in Refusal.__subclasses__() if kind.code == code), Refusal)
    wait = headers.get("Retry-After", "")
    refusal = kind(detail, status, problem.get("effect"), float(wait) if wait.isdecimal() else None)
    refusal.code = code
    if isinstance(refusal, PossibleDuplicate) and isinstance(problem.get("differences"), list):
        refusal.differences = problem["differences"]
    if isinstance(refusal, PossibleDuplicate) and isinstance(problem.get("result"), dict):
        refusal.result = problem["result"]
    if isinstance(refusal, RunIncomplete) and isinstance(problem.get("calls"), list):
        refusal.calls = problem["calls"]
    return refusal


def _may_be_refusal(headers: Any) -> bool:
    own = headers.get("Sidecar-Outcome") in ("refused", *_OWN_CODE)
    return own and bool(headers.get("Content-Type") == "application/problem+json")


def _raise(status: int, headers: Any, body: bytes) -> None:
    refusal = parse(status, headers, body)
    if refusal and refusal.code == _OWN_CODE.get(headers["Sidecar-Outcome"], refusal.code):
        raise refusal
