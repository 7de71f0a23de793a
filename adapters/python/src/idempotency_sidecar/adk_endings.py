"""Reads from its events whether an ADK invocation has ended well. A "final" response does not say so."""

from typing import Any
from weakref import WeakValueDictionary

_by_invocation: "WeakValueDictionary[str, Ending]" = WeakValueDictionary()


class Ending:
    """How far one invocation of a runner has come."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._errors: dict[str, str] = {}  # the error code of each node or agent that has not recovered
        self._paused = self._finished = self._looks_finished = False

    def saw(self, event: Any) -> None:
        _by_invocation[event.invocation_id] = self
        self._looks_finished = event.is_final_response()
        if event.partial:
            return
        self._paused = self._paused or bool(event.long_running_tool_ids)
        place = f"{event.node_info.path}|{event.author}"
        if event.error_code:
            self._errors[place] = event.error_code
        elif event.content and event.content.role == "model":  # the agent's model has answered after all
            self._errors.pop(place, None)
        self._finished = self._finished or _is_last(self._root, event)

    def finish(self) -> None:
        self._finished = True

    def fail(self, code: str) -> None:
        self._errors[""] = code

    def retry(self, node_path: str) -> None:
        """Forgets the errors of a node that is tried again, and of the nodes inside it."""
        for place in [*self._errors]:
            if place.startswith((f"{node_path}|", f"{node_path}/")):
                del self._errors[place]

    def is_success(self) -> bool:
        return self._finished and not self._paused and not self._errors

    def failure(self) -> str | None:
        """Says why the run must not be committed. A pause and an unread stream have blockers of their own."""
        if self._errors:
            return f"an ADK invocation had the error {next(iter(self._errors.values()))}"
        if self._looks_finished and not self._finished and not self._paused:
            return "ADK's events were not read until the root agent had ended"
        return None


def node_is_retried(ctx: Any) -> None:
    if ending := _by_invocation.get(ctx.invocation_id):
        ending.retry(ctx.node_path)


def _is_last(root: Any, event: Any) -> bool:
    """Reports whether nothing follows this event. Each agent of a sequence has a "final" response of its own."""
    from google.adk.agents import BaseAgent, LlmAgent, SequentialAgent

    if not event.is_final_response():
        return False
    if not isinstance(root, BaseAgent):
        return any("/" not in path for path in event.node_info.output_for or ())
    agent = root.find_agent(event.author)
    if not isinstance(agent, LlmAgent) or not event.content or event.actions.transfer_to_agent:
        return False
    while agent is not root and agent.parent_agent:
        parent = agent.parent_agent
        transferred = isinstance(parent, LlmAgent) and getattr(agent, "mode", None) in (None, "chat")
        if not transferred and not (isinstance(parent, SequentialAgent) and parent.sub_agents[-1] is agent):
            return False
        agent = parent
    return True
