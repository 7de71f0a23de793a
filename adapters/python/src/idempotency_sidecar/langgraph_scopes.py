"""LangGraph's scopes and attempts.

A node's scope is its name, its visit since the graph's input, and its Send branch. LangGraph's own task ids and
step numbers will not do: they change with a resubmission, and with the number of times that a model calls its tools.
"""

import json
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from . import context, langchain_tools
from .frames import Frame, new_id
from .patching import wrap_function, wrap_method

_KEY = "__pregel_idempotency_sidecar"  # LangGraph leaves keys with this prefix out of what it shows of a config


def hook() -> None:
    from langgraph.pregel import _loop, _runner

    wrap_method(_loop.SyncPregelLoop, "__enter__", _enter)
    wrap_method(_loop.SyncPregelLoop, "__exit__", _exit)
    wrap_method(_loop.AsyncPregelLoop, "__aenter__", _aenter)
    wrap_method(_loop.AsyncPregelLoop, "__aexit__", _aexit)
    wrap_method(_loop.PregelLoop, "_first", _first)
    wrap_method(_loop.PregelLoop, "_put_checkpoint", _put_checkpoint)
    wrap_method(_loop.PregelLoop, "accept_push", _accept_push)
    for name in ("run_with_retry", "arun_with_retry"):
        wrap_function(_runner, name, _run_task)


class _Graph:
    """One invocation of a graph or a subgraph. What a resume needs of it is saved in each checkpoint."""

    def __init__(self, loop: Any) -> None:
        outer, thread = context.frame.get(), loop.config["configurable"].get("thread_id")
        self.frame, self.turn = context.invocation(None if thread is None else str(thread), can_name_run=True)
        if loop.is_nested:
            self.frame = replace(self.frame, invocation=outer.invocation or self.frame.invocation)
            if (number := outer.count("graph")) > 1:
                self.frame = self.frame.visiting("graph", number)
        self.id = new_id()
        self.visits: Counter[str] = Counter()
        self.invocation = self.frame.invocation
        self.handed_off = False  # from then on a model chooses the next node, and its loops are not the code's
        self.calls: dict[str, Frame] = {}  # the functional API's tasks that are about to run

    def load(self, checkpoint: Any, resumes: bool) -> None:
        for text in checkpoint["versions_seen"].get(_KEY, ()):
            saved = json.loads(text)
            self.visits, self.handed_off = Counter(saved["visits"]), saved["handed_off"]
            self.invocation = saved["invocation"]
            if resumes and self.turn:
                self.turn.resume(saved["turn"])

    def start_over(self) -> None:
        self.visits, self.invocation, self.handed_off = Counter(), self.frame.invocation, False

    def save(self, checkpoint: Any) -> None:
        """Uses `versions_seen`, which survives update_state and is not part of the graph's state or its metadata."""
        saved = {"visits": self.visits, "invocation": self.invocation, "handed_off": self.handed_off}
        text = json.dumps(saved | {"turn": self.turn.bookmark() if self.turn else None})
        checkpoint["versions_seen"][_KEY] = {text: 0}  # LangGraph takes any other value for a node that has run

    def frame_of(self, task: Any) -> Frame:
        if task.id in self.calls:
            return self.calls.pop(task.id)
        outer = replace(self.frame, invocation=self.invocation)
        if langchain_tools.has_tool_calls(task.input):  # the Sends of one response are in one step
            return outer.responding(f"{self.id}-{task.config['metadata']['langgraph_step']}")
        branch = task.path[1] if isinstance(task.path[1], int) else 0
        inner = outer.visiting(task.name, self.visits[task.name] + 1, branch)
        return replace(inner, tool_scope=outer.tool_scope) if self.handed_off and not branch else inner


class _Node:
    """Stands in for a task's runnable, which LangGraph invokes once for each try."""

    def __init__(self, graph: _Graph, task: Any) -> None:
        self._graph, self._task, self._frame = graph, task, graph.frame_of(task)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._task.proc, name)

    def invoke(self, *args: Any) -> Any:
        with self._attempt():
            return self._task.proc.invoke(*args)

    async def ainvoke(self, *args: Any) -> Any:
        with self._attempt():
            return await self._task.proc.ainvoke(*args)

    async def astream(self, *args: Any) -> AsyncIterator[Any]:
        with self._attempt():
            async for chunk in self._task.proc.astream(*args):
                yield chunk

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        from langgraph.errors import ParentCommand

        frame = self._frame
        running: AbstractContextManager[object]
        if frame.response:
            self._frame = frame.responding()  # for a retry
            running = langchain_tools.dispatching(frame, self._task.writes)
        else:
            running = context.entered(frame.attempting())
        try:
            with running:
                yield
        except ParentCommand as command:
            if frame.response or hasattr(command, _KEY):
                setattr(command, _KEY, True)  # the parent graph sees this exception next
                self._graph.handed_off = True
            raise


def _graph(config: Any) -> _Graph:
    graph: _Graph = config["configurable"][_KEY]
    return graph


def _attach(loop: Any) -> _Graph:
    """Puts the graph in the loop's config, which each of its tasks inherits."""
    settings, outer = loop.config["configurable"], context.frame.get()
    if loop.is_nested and not outer.invocation and _KEY in settings:  # a node's own thread, given only the config
        outer = settings[_KEY].frame.named(settings["checkpoint_ns"])
    with context.entered(outer):
        graph = settings[_KEY] = _Graph(loop)
    return graph


def _enter(enter: Any, loop: Any) -> Any:
    if turn := _attach(loop).turn:
        turn.begin()
    return enter()


async def _aenter(enter: Any, loop: Any) -> Any:
    if turn := _attach(loop).turn:
        await turn.abegin()
    return await enter()


def _exit(leave: Any, loop: Any, kind: Any, *rest: Any) -> Any:
    suppressed = leave(kind, *rest)
    if kind is None and loop.status == "done" and (turn := _graph(loop.config).turn):
        turn.end()
    return suppressed


async def _aexit(leave: Any, loop: Any, kind: Any, *rest: Any) -> Any:
    suppressed = await leave(kind, *rest)
    if kind is None and loop.status == "done" and (turn := _graph(loop.config).turn):
        await turn.aend()
    return suppressed


def _first(first: Any, loop: Any, /, **kwargs: Any) -> Any:
    from langgraph.types import Command

    resumes = loop.input is None or isinstance(loop.input, Command) and loop.input.resume is not None
    _graph(loop.config).load(loop.checkpoint, resumes)
    return first(**kwargs)


def _put_checkpoint(put: Any, loop: Any, metadata: Any) -> Any:
    graph = _graph(loop.config)
    if metadata is not loop.checkpoint_metadata:  # durability="exit" puts the last checkpoint again
        if metadata["source"] == "input":
            graph.start_over()
        elif metadata["source"] == "loop":
            graph.visits.update({task.name for task in loop.tasks.values()})
        graph.save(loop.checkpoint)
    return put(metadata)


def _accept_push(accept: Any, loop: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Numbers a @task among those of its name. LangGraph's own count goes on when the caller is retried."""
    task, caller = accept(*args, **kwargs), context.frame.get()
    if task:
        positional, named = task.input
        dispatches = any(map(langchain_tools.has_tool_calls, (*positional, *named.values())))
        frame = caller.responding() if dispatches else caller.visiting(task.name, caller.count(task.name))
        _graph(loop.config).calls[task.id] = frame if dispatches else replace(frame, response=None)
    return task


def _run_task(run: Any, task: Any, /, *args: Any, **kwargs: Any) -> Any:
    graph = task.config["configurable"].get(_KEY)  # none if the graph began before install()
    return run(replace(task, proc=_Node(graph, task)) if graph else task, *args, **kwargs)
