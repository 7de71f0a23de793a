"""Tells a model that a write in its tool call was replayed or refused, whatever the tool's code did with the answer."""

import json
from collections.abc import Hashable, Sequence

from .errors import PossibleDuplicate

FIELD = "sidecar_note"


class Notes:
    """What the sidecar said to the writes of one tool call."""

    def __init__(self) -> None:
        self.refused = False  # whether the last write got `possible-duplicate`
        self._by_effect: dict[str | None, str] = {}
        self._own: set[Hashable] = set()  # the effects that this tool call made, and its requests that got no answer

    def sent(self, effect: str | None) -> None:
        self.refused = False
        self._own.add(effect)

    def lost(self, request: Hashable) -> None:
        self.refused = False
        self._own.add(request)

    def replayed(self, request: Hashable, effect: str | None, differences: Sequence[str] = ()) -> None:
        """Says nothing of a tool's or an SDK's retry of its own call, unless the retry had other values."""
        self.refused = False
        note = "This was already done by an earlier call, and was not done again. The tool got the earlier result."
        if differences:
            fields = ", ".join(differences)
            self._by_effect[effect] = f"{note} These fields differed, and only their earlier values apply: {fields}."
        elif effect not in self._own and request not in self._own:
            self._by_effect[effect] = note

    def possible_duplicate(self, refusal: PossibleDuplicate) -> None:
        self.refused = True
        note = f"Refused as possible-duplicate. {refusal.detail}"
        if refusal.result:
            note += f" The earlier call's response: {refusal.result['status']} {refusal.result.get('body', '')}"
        self._by_effect[refusal.effect] = note

    def adopt(self, inner: "Notes") -> None:
        self._by_effect.update(inner._by_effect)

    def text(self) -> str:
        return " ".join(dict.fromkeys([*self._by_effect.values()]))

    def added_to(self, result: str) -> str:
        """Returns a tool's result with the note. A JSON object or array is still JSON afterwards."""
        note = self.text()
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
        return f"{result}\n\n{self.paragraph()}"

    def paragraph(self) -> str:
        return f"{FIELD}: {self.text()}"


def failure(error: Exception) -> str:
    """Stands for the result of a tool that raised on a refusal. The message is left out, as it can quote a URL."""
    return f"The tool raised {type(error).__name__}."
