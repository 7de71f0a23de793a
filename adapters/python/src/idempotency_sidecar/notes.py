"""Tells a model that a write in its tool call was replayed, refused or left unknown, whatever the tool did with it."""

import json
import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from .errors import ApprovalPending, OutcomeUnknown, PossibleDuplicate
from .writes import Answer

FIELD = "sidecar_note"

_REPLAYED = "This was already done by an earlier call, and was not done again. The tool got the earlier result."
_UNKNOWN = (
    "The outcome of this call is unknown, and it may have taken effect. Do not send it another way, or with other "
    "values. It is safe to try the same call again."
)


class _Part(NamedTuple):
    """Some sentences of a note. They are left out if the tool's result has `gist`."""

    text: str
    gist: str


class Notes:
    """What the sidecar said to the writes of one tool call."""

    def __init__(self) -> None:
        self.refused = False  # whether the last write got `possible-duplicate` or `outcome-unknown`
        self.failed: list[Answer] = []
        self.awaiting_approval: list[str | None] = []
        self.error: BaseException | None = None  # what the tool raised, where a framework's hooks do not say
        self._by_effect: dict[str | None, list[_Part]] = {}
        self._unknown: dict[str | None, list[_Part]] = {}
        self._own: set[Hashable] = set()  # the effects that this tool call made, and its requests that got no answer

    def answered(self, answer: Answer, request: Hashable, differences: Sequence[str] = ()) -> None:
        self.refused = answer.code in (PossibleDuplicate.code, OutcomeUnknown.code)
        self.failed = [earlier for earlier in self.failed if not earlier.is_expected_rejection]  # the tool went on
        if answer.outcome and answer.failed:  # a write that no route guards has no outcome
            self.failed.append(answer)
        self.awaiting_approval = [effect for effect in self.awaiting_approval if effect != answer.effect]
        if answer.code == ApprovalPending.code:
            self.awaiting_approval.append(answer.effect)
        if answer.is_unknown:
            self._unknown[answer.effect] = [_Part(_UNKNOWN, _UNKNOWN)]
        elif answer.outcome != "refused":
            self._unknown.pop(answer.effect, None)
        if answer.outcome in ("replayed", "recovered"):
            self.replayed(request, answer.effect, differences)
        elif answer.outcome != "refused":  # a refusal can name an effect that another call made
            self._own.add(answer.effect)

    def lost(self, request: Hashable) -> None:
        self.refused = False
        self._own.add(request)

    def replayed(self, request: Hashable, effect: str | None, differences: Sequence[str] = ()) -> None:
        """Says nothing of a tool's or an SDK's retry of its own call, unless the retry had other values."""
        parts = [_Part(_REPLAYED, _REPLAYED)]
        if differences:
            fields = f"These fields differed, and only their earlier values apply: {', '.join(differences)}."
            self._by_effect[effect] = [*parts, _Part(fields, fields)]
        elif effect not in self._own and request not in self._own:
            self._by_effect[effect] = parts

    def said_by_the_sidecar(self, effect: str | None, text: str) -> None:
        """Leaves a replay's note out if the tool passes on the sidecar's own."""
        if effect in self._by_effect:
            self._by_effect[effect] = [part._replace(gist=text) for part in self._by_effect[effect]]

    def explain(self, refusal: PossibleDuplicate | OutcomeUnknown) -> None:
        """Puts a refusal's own words in the note."""
        if isinstance(refusal, OutcomeUnknown):
            self._unknown[refusal.effect] = [
                _Part(f"The sidecar says {refusal.code}. {refusal.detail}", refusal.detail)
            ]
            return
        parts = [_Part(f"Refused as {refusal.code}. {refusal.detail}", refusal.detail)]
        if refusal.result:
            status, body = refusal.result["status"], refusal.result.get("body", "")
            parts.append(_Part(f"The earlier call's response: {status} {body}", body or str(status)))
        self._by_effect[refusal.effect] = parts

    def adopt(self, inner: "Notes") -> None:
        self._by_effect.update(inner._by_effect)
        self._unknown.update(inner._unknown)

    def text(self, result: object = "") -> str:
        """Returns the note, without what the tool's result already says."""
        parts = [part for note in (*self._by_effect.values(), *self._unknown.values()) for part in note]
        said = _letters(str(result)) if parts else ""
        return " ".join(dict.fromkeys(part.text for part in parts if not said or _letters(part.gist) not in said))

    def added_to(self, result: str) -> str:
        """Returns a tool's result with the note. A JSON object or array is still JSON afterwards."""
        note = self.text(result)
        if not note:
            return result
        try:
            value = json.loads(result)
        except (ValueError, RecursionError):
            value = None
        member = f'"{FIELD}": {json.dumps(note, ensure_ascii=False)}'
        if isinstance(value, dict):  # not encoded again, which could change a number
            return result.rstrip()[:-1] + (", " if value else "") + member + "}"
        if isinstance(value, list):
            return f'{{"result": {result}, {member}}}'
        return f"{result}\n\n{FIELD}: {note}"

    def added_to_value(self, result: dict[Any, Any] | list[Any]) -> dict[Any, Any] | list[Any]:
        """Does the same for a result that the framework has yet to encode."""
        note = self.text(result)
        if not note:
            return result
        return {**result, FIELD: note} if isinstance(result, dict) else {"result": result, FIELD: note}

    def paragraph(self, result: object) -> str:
        """Returns the note as a content block's text, or nothing."""
        note = self.text(result)
        return note and f"{FIELD}: {note}"


def _letters(text: str) -> str:
    """Makes a text comparable with its quotation in JSON or in a repr()."""
    return re.sub(r"\\+(u[0-9a-fA-F]{4}|[nrt])|[^A-Za-z0-9]", "", text)


def failure(error: Exception) -> str:
    """Stands for the result of a tool that raised on a refusal. The message is left out, as it can quote a URL."""
    return f"The tool raised {type(error).__name__}."
