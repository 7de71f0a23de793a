"""Puts the run and the step in the `_meta` of each tool call, which reaches the sidecar over either transport."""

import functools
import inspect
import warnings
from typing import Any

from ..context import current


def patch(session: Any) -> None:
    call_tool = session.ClientSession.call_tool
    takes_meta = "meta" in inspect.signature(call_tool).parameters

    @functools.wraps(call_tool)
    async def with_meta(*args: Any, **kwargs: Any) -> Any:
        place = current()
        own = {"idempotency-sidecar/run": place.run, "idempotency-sidecar/step": place.step}
        own = {name: value for name, value in own.items() if value}
        if own and takes_meta:
            kwargs["meta"] = {**own, **(kwargs.get("meta") or {})}
        elif own:
            warnings.warn("This mcp is too old to tell the sidecar a tool call's run. Upgrade it.", stacklevel=2)
        return await call_tool(*args, **kwargs)

    session.ClientSession.call_tool = with_meta
