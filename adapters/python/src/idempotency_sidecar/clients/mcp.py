"""Puts a tool call's place in its `_meta`, which reaches the sidecar over either transport."""

import functools
import inspect
import warnings
from typing import Any

from .. import context
from ..errors import OutcomeUnknown, PossibleDuplicate
from ..notes import Notes
from ..writes import Answer

_PREFIX = "idempotency-sidecar/"


def patch(session: Any) -> None:
    call_tool = session.ClientSession.call_tool
    takes_meta = "meta" in inspect.signature(call_tool).parameters

    @functools.wraps(call_tool)
    async def with_meta(*args: Any, **kwargs: Any) -> Any:
        from anyio import to_thread  # mcp brings it

        given = kwargs.get("meta") or {}
        own = _fields(given)
        place = await to_thread.run_sync(context.place_beside, own, own.get("run"))  # it may ask for the turn
        meta = {_PREFIX + name: value for name, value in place.fields().items()}
        if meta and takes_meta:
            kwargs["meta"] = {**meta, **given}
        elif meta:
            warnings.warn("This mcp is too old to tell the sidecar a tool call's run. Upgrade it.", stacklevel=2)
        result = await call_tool(*args, **kwargs)
        said = _fields(getattr(result, "meta", None) or {})
        tool = kwargs["name"] if "name" in kwargs else args[1]
        answer = Answer(own.get("run", place.run), tool, said.get("outcome"), said.get("effect"), said.get("code"))
        context.record(answer)
        if notes := context.frame.get().notes:
            _note(notes, answer, result)
        return result

    session.ClientSession.call_tool = with_meta


def _fields(meta: Any) -> dict[str, Any]:
    return {name.removeprefix(_PREFIX): value for name, value in dict(meta).items() if name.startswith(_PREFIX)}


def _note(notes: Notes, answer: Answer, result: Any) -> None:
    if answer.outcome:
        notes.answered(answer, object())
    for kind in (PossibleDuplicate, OutcomeUnknown):
        if answer.code == kind.code:
            notes.explain(kind(" ".join(getattr(part, "text", "") for part in result.content), effect=answer.effect))
