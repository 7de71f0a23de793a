"""What the package raises: one class for each of the sidecar's refusals, and a few of its own."""

import re
from collections.abc import Iterable
from typing import NotRequired, TypedDict


class SidecarError(Exception):
    """The base class. It is not an OSError, because HTTP clients would wrap or retry that."""


class SidecarDown(SidecarError):
    """The sidecar does not answer. The call was not sent another way."""


class Unguarded(SidecarError):
    """A write was about to go around the sidecar, and was not sent."""


class RunStuck(SidecarError):
    """A commit or an abort cannot go on without a person."""


class NotDone(Exception):
    """An @effect function raises this to say that nothing happened, so that a retry may run it again."""


class Refusal(SidecarError):
    """The sidecar's own error response. `retry_after` is in seconds, or None if a retry cannot help."""

    code = ""

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:  # the code is the class's name in kebab case: `key-reused` for KeyReused
            cls.code = re.sub(r"(?<=.)([A-Z])", r"-\1", cls.__name__).lower()

    def __init__(
        self, detail: str, status: int = 0, effect: str | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.status = status
        self.effect = effect
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


class BadRequest(Refusal):
    """The request is malformed, or one of its headers is."""


class MissingKey(Refusal):
    """The route's key has no value for this call."""


class Unauthorized(Refusal):
    """SIDECAR_PROXY_TOKEN is missing or wrong."""


class NoRoute(Refusal):
    """The write matches no route, and the upstream denies those."""


class NoUpstream(Refusal):
    """The base URL names no upstream."""


class NotFound(Refusal):
    """There is no such run or effect."""


class InFlight(Refusal):
    """The effect is still being sent, or is being undone."""


class Paused(Refusal):
    """An operator has paused new effects. Nothing was sent."""


class Forbidden(Refusal):
    """The token's role may not do this."""


class Locked(Refusal):
    """Another effect holds the route's lock."""


class ApprovalPending(Refusal):
    """Nothing was sent yet. Send the same call again once a person has decided."""


class ApprovalDenied(Refusal):
    """A person denied the call, or nobody approved it in time."""


class LimitReached(Refusal):
    """The run has as many effects as it may."""


class RequirementFailed(Refusal):
    """The call does not meet the route's `require`."""


class OutcomeUnknown(Refusal):
    """The call may have taken effect. Do not send it another way."""


class CredentialsChanged(Refusal):
    """The key was first used with other credentials."""


class Difference(TypedDict):
    """One place where two calls differ, such as `header.accept`. Each value is in quotes, or empty if absent."""

    place: str
    was: str
    now: str
    why: NotRequired[str]


class Result(TypedDict):
    """An earlier call's response: its status, and the start of its body."""

    status: int
    body: NotRequired[str]


class PossibleDuplicate(Refusal):
    """The call may repeat the earlier call that `effect` names, and was not sent.

    `differences` compares the two calls. In a run, `result` is the earlier call's response.
    """

    def __init__(
        self,
        detail: str,
        status: int = 0,
        effect: str | None = None,
        retry_after: float | None = None,
        differences: Iterable[Difference] = (),
        result: Result | None = None,
    ) -> None:
        super().__init__(detail, status, effect, retry_after)
        self.differences = list(differences)
        self.result = result


class KeyReused(Refusal):
    """The key was first used for a different request."""


class RunClosed(Refusal):
    """The run was committed or aborted, or has expired."""


class Call(TypedDict):
    """A call that failed or has not finished. `status` is the upstream's, and `code` is the sidecar's."""

    route: str
    reason: str
    effect: NotRequired[str]
    status: NotRequired[int]
    code: NotRequired[str]


class RunIncomplete(Refusal):
    """The run was not committed, and is still open. `calls` lists the calls that keep it open, if any do."""

    def __init__(
        self,
        detail: str,
        status: int = 0,
        effect: str | None = None,
        retry_after: float | None = None,
        calls: Iterable[Call] = (),
    ) -> None:
        super().__init__(detail, status, effect, retry_after)
        self.calls = list(calls)


class ResultTooLarge(Refusal):
    """The effect happened, and its answer was too large to keep."""


class ResultNotJson(Refusal):
    """The function has run, and its result is not JSON. It is not run again."""


class ResultMismatch(Refusal):
    """The call has been accepted before, and its result does not fit what this retry asks for. It is not sent again."""


class WrongState(Refusal):
    """The decision does not fit the effect or the run as it now is."""


class TooLarge(Refusal):
    """The request is past one of the sidecar's limits."""


class NotSent(Refusal):
    """The upstream could not be reached. Nothing happened."""


class UpstreamFailed(Refusal):
    """A call that is not an effect got no complete response."""


class LedgerUnavailable(Refusal):
    """The ledger cannot be used. Nothing was sent."""


class Overloaded(Refusal):
    """Too many calls are under way. Nothing was sent."""
