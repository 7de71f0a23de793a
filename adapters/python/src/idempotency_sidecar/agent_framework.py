"""Microsoft Agent Framework. A call of an agent or a workflow has one scope. A request for input keeps the run open."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from . import context
from .invocations import BOOKMARK, Invocation, bookmark_of, calling_tool
from .notes import Notes
from .patching import wrap_function, wrap_method

_NAME = "Agent Framework"


def hook() -> None:
    from agent_framework import AgentMiddlewareLayer, FunctionalWorkflow, RawAgent, Workflow, _tools

    for agent in (AgentMiddlewareLayer, RawAgent):  # middleware can call its agent several times in one turn
        wrap_method(agent, "run", _run_agent)
    for workflow in (Workflow, FunctionalWorkflow):
        wrap_method(workflow, "run", _run_workflow)
    wrap_function(_tools, "_execute_function_calls", _execute_calls)
    wrap_function(_tools, "_execute_single_function_call", _call_tool)


def _run_agent(run: Any, agent: Any, /, messages: Any = None, **kwargs: Any) -> Any:
    from agent_framework import normalize_messages

    invocation, session = Invocation(_NAME, agent.name or agent.id), kwargs.get("session")
    saved = session.state if session and not invocation.is_inner else {}
    background = f"the background response of {agent.id}"
    answered = [background] if (kwargs.get("options") or {}).get("continuation_token") else []
    for message in normalize_messages(messages):
        answered += [_call_id(content) for content in message.contents if _is_answer(content)]
    invocation.resume(answered, saved.get(BOOKMARK) if answered else None)

    def end(response: Any) -> None:
        if response is not None and (response.user_input_requests or response.continuation_token):
            saved[BOOKMARK] = bookmark_of(invocation.frame)
            requests = [_call_id(request) for request in response.user_input_requests]
            invocation.pause(requests or [background], "an agent waits for approval, input or a background response")
        else:
            saved.pop(BOOKMARK, None)
            invocation.succeed()

    return _follow(invocation, functools.partial(run, messages, **kwargs), end)


def _is_answer(content: Any) -> bool:
    return content.type in ("function_approval_response", "function_result")


def _call_id(content: Any) -> str:
    return str((content.function_call or content).call_id)


def _run_workflow(run: Any, workflow: Any, /, *args: Any, **kwargs: Any) -> Any:
    from agent_framework import WorkflowRunState

    name = workflow.graph_signature_hash  # unlike its name and its id, this is the same when it is built again
    invocation = Invocation(_NAME, name)
    if responses := kwargs.get("responses"):
        invocation.resume([name, *(f"{name}/{id}" for id in responses)], getattr(workflow, BOOKMARK, None))

    def end(result: Any) -> None:
        state = result.get_final_state()
        if state == WorkflowRunState.IDLE:
            invocation.succeed()
        elif state == WorkflowRunState.IDLE_WITH_PENDING_REQUESTS:
            setattr(workflow, BOOKMARK, bookmark_of(invocation.frame))
            # The name stands for the requests that an earlier call made, which this result does not list.
            requests = [name, *(f"{name}/{event.request_id}" for event in result.get_request_info_events())]
            invocation.pause(requests, "a workflow waits for a response")
        else:
            invocation.stop(f"ended as {state.value}")

    return _follow(invocation, functools.partial(run, *args, **kwargs), end)


def _follow(invocation: Invocation, start: Callable[[], Any], end: Callable[[Any], None]) -> Any:
    """`start` returns a stream or an awaitable, and the work is done as that is read."""
    from agent_framework import ResponseStream

    with invocation.running():
        work = start()
    if isinstance(work, ResponseStream):
        reading = _Reading(invocation, end)
        return work.with_pull_context_manager(reading.pull).with_result_hook(reading.finalize)

    async def wait() -> Any:
        with invocation.running():
            result = await work
        end(result)
        return result

    return wait()


class _Reading:
    """A stream that was closed early or has failed can still be given a final result, which says nothing."""

    def __init__(self, invocation: Invocation, end: Callable[[Any], None]) -> None:
        self._invocation, self._end, self._is_read = invocation, end, False

    @contextmanager
    def pull(self) -> Iterator[None]:
        try:
            with self._invocation.running():
                yield
        except StopAsyncIteration:
            self._is_read = True
            raise

    def finalize(self, result: Any) -> None:
        if self._is_read:
            self._end(result)


async def _execute_calls(execute: Any, /, **kwargs: Any) -> Any:
    with context.entered(context.frame.get().responding()):
        return await execute(**kwargs)


async def _call_tool(call: Any, /, function_call: Any, **kwargs: Any) -> Any:
    with calling_tool((function_call.function_call or function_call).name) as notes:
        contents, should_terminate = await call(function_call, **kwargs)
    for result in contents:
        if result.type == "function_result":
            if result.exception is not None:
                context.tool_raised(notes)
            _add(notes, result)
    return contents, should_terminate


def _add(notes: Notes, result: Any) -> None:
    """A result has its text twice: as a string and as items. Each model's client reads one of them."""
    from agent_framework import Content

    text, items = str(result.result or ""), result.items or []
    if not notes.text(text):
        return
    result.result = notes.added_to(text)
    if [item.type for item in items] == ["text"]:
        result.items = [Content.from_text(result.result, additional_properties=items[0].additional_properties)]
    else:
        result.items = [*items, Content.from_text(notes.paragraph(text))]
