"""What became of the writes of a block, as far as its end depends on them."""

from collections.abc import Hashable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from .errors import ApprovalPending, Call, InFlight, Locked, OutcomeUnknown, Paused, PossibleDuplicate, RunClosed

_WAITS = (ApprovalPending.code, InFlight.code, Locked.code, Paused.code)
_EXPECTED_REJECTIONS = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.GONE)


def is_within(path: str | None, savepoint: str) -> bool:
    return f"{path}/".startswith(f"{savepoint}/") if path else False


@dataclass(frozen=True)
class Answer:
    """What the sidecar said to one write. An MCP tool's answer has no status."""

    run: str | None
    request: Hashable
    outcome: str | None
    effect: str | None = None
    code: str | None = None
    status: int = 0
    savepoint: str | None = None

    @property
    def waits(self) -> bool:
        return self.code in _WAITS

    @property
    def is_unknown(self) -> bool:
        return self.outcome == "unknown" or self.code == OutcomeUnknown.code

    @property
    def succeeded(self) -> bool:
        return self.outcome not in ("refused", "rejected", "unknown") and self.status < HTTPStatus.BAD_REQUEST

    @property
    def failed(self) -> bool:
        return not self.succeeded and not self.waits and self.code != PossibleDuplicate.code

    @property
    def is_expected_rejection(self) -> bool:
        return not self.code and self.status in _EXPECTED_REJECTIONS


class Writes:
    """The answers of one block that can keep its run from ending."""

    def __init__(self) -> None:
        self.run_closed = False
        self.unknown: dict[Hashable, Answer] = {}  # the calls that were last told `outcome-unknown`
        self._raised: dict[Answer, BaseException | None] = {}  # the failed writes of tools that then raised

    def answered(self, answer: Answer) -> None:
        self.run_closed = self.run_closed or answer.code == RunClosed.code
        if answer.code == OutcomeUnknown.code:
            self.unknown[answer.effect or answer.request] = answer
        elif answer.outcome != "refused" and not answer.is_unknown:
            self.unknown.pop(answer.effect, None)
            self.unknown.pop(answer.request, None)
        if answer.succeeded:
            for earlier in [*self._raised]:
                if earlier.request == answer.request and not earlier.effect:
                    self._raised.pop(earlier, None)

    def tool_raised(self, failed: Answer, error: BaseException | None) -> None:
        self._raised[failed] = error

    def reached_the_program(self, error: BaseException) -> None:
        """Forgets a tool's exception that no framework has swallowed."""
        for answer, raised in [*self._raised.items()]:
            if raised is error:
                self._raised.pop(answer, None)

    def rolled_back(self, savepoint: str) -> None:
        """Forgets the writes that the rollback has taken over."""
        for call, answer in [*self.unknown.items()]:
            if is_within(answer.savepoint, savepoint):
                self.unknown.pop(call, None)
        for answer in [*self._raised]:
            if is_within(answer.savepoint, savepoint):
                self._raised.pop(answer, None)

    def need_review(self) -> bool:
        return bool(self.unknown or self._raised)

    def unfinished(self, report: dict[str, Any]) -> list[Call]:
        """Lists the calls that make the run incomplete, given the sidecar's report of the run."""
        effects = _own_effects(report)
        standing = {effect["id"] for effect in effects if _stands(effect)}
        routes = {effect["id"]: effect["route"] for effect in effects}
        calls = [
            _call(answer, routes.get(answer.effect, ""), "its outcome is unknown")
            for answer in [*self.unknown.values()]
            if answer.effect not in standing
        ]
        if standing:  # with no other effect, nothing is half done
            calls += [call for answer in [*self._raised] for call in _not_made_up_for(answer, report)]
        return list({call.get("effect") or str(call): call for call in reversed(calls)}.values())[::-1]


def _own_effects(report: dict[str, Any]) -> list[dict[str, Any]]:
    return [effect for effect in report["effects"] if not effect.get("rolled_back_by")]


def _stands(effect: dict[str, Any]) -> bool:
    return effect["state"] in ("done", "running", "deferred") and effect.get("status", 0) < HTTPStatus.BAD_REQUEST


def _not_made_up_for(answer: Answer, report: dict[str, Any]) -> list[Call]:
    """A later success on a write's route makes up for its failure."""
    reason = f"it got {answer.code or answer.status or 'an error'}, and its tool's exception went only to the model"
    effects = _own_effects(report)
    for position, effect in enumerate(effects):
        if effect["id"] == answer.effect:
            made_up = any(later["route"] == effect["route"] and _stands(later) for later in effects[position:])
            return [] if made_up else [_call(answer, effect["route"], reason)]
    if answer.status == HTTPStatus.SERVICE_UNAVAILABLE and answer.code:  # the sidecar could not note this refusal
        return [_call(answer, "", reason)]
    return [
        call
        for call in report["failed"]
        if (answer.code and call.get("code") == answer.code) or (answer.effect and call.get("effect") == answer.effect)
    ]


def _call(answer: Answer, route: str, reason: str) -> Call:
    call = Call(route=route, reason=reason)
    if answer.effect:
        call["effect"] = answer.effect
    if answer.code:
        call["code"] = answer.code
    elif answer.status:
        call["status"] = answer.status
    return call
