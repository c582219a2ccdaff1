"""Hold a hosted model's reply to the choices with a JSON schema, and read the reply back."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

# OpenAI's limits, with room left for the schema's own names.
_MOST_VALUES = 1000
_MOST_CHARACTERS = 119_000
_MANY_VALUES, _MOST_CHARACTERS_OF_MANY = 250, 15_000

_NOT_IN_AN_ENUM = re.compile(r'["\\\x00-\x1f]')
_STAND_INS = {'"': "'", "\\": "/"}

# How servers name the constraint when they refuse it.
SPELLINGS = "response_format|response.?schema|json_schema|schema|enum|structured.outputs?|grammar"


class Constraint:
    """Which sets of choices a server takes as a constraint, as far as is known."""

    def __init__(self) -> None:
        self._fewest_refused = float("inf")

    def allows(self, choices: Sequence[str]) -> bool:
        return 0 < len(choices) < self._fewest_refused

    def give_up(self, llm: str, choices: Sequence[str], over_size: bool) -> str:
        """Stop sending what was refused, and return what to tell the user."""
        self._fewest_refused = min(self._fewest_refused, len(choices) if over_size else 0)
        if over_size:
            return too_many_choices(llm)
        return (
            f"{llm} refused to hold replies to the labels (response_format, tools or "
            "structured_outputs), so the job goes on with free text, which is still checked."
        )


def too_many_choices(llm: str) -> str:
    return (
        f"Some prompts have more labels than {llm} takes in a schema. Those are asked for free "
        "text, which is still checked."
    )


def label_schema(choices: Sequence[str]) -> dict[str, Any] | None:
    """None where the choices are past the limits of an enum."""
    values = list(_aliases(choices))
    most = _MOST_CHARACTERS_OF_MANY if len(values) > _MANY_VALUES else _MOST_CHARACTERS
    if len(values) > _MOST_VALUES or sum(map(len, values)) > most:
        return None
    return {
        "type": "object",
        "properties": {"label": {"type": "string", "enum": values}},
        "required": ["label"],
        "additionalProperties": False,
    }


def read_choice(text: str, choices: Sequence[str]) -> str:
    """The label in a constrained reply, which a server may have sent bare. Else the text as is."""
    if not choices or text in choices:
        return text
    label = text.strip()
    if label.startswith("{") and label not in choices:
        with suppress(ValueError, RecursionError):
            value = json.loads(label).get("label")
            if isinstance(value, str | int | float):
                label = text = str(value)
    return label if label in choices else _aliases(choices).get(label, text)


def _aliases(choices: Sequence[str]) -> dict[str, str]:
    """Each choice under a name that an enum may hold, and that no other choice has."""
    taken, aliases = set(choices), {}
    for choice in dict.fromkeys(choices):
        alias = clean = _NOT_IN_AN_ENUM.sub(lambda m: _STAND_INS.get(m[0], " "), choice)
        number = 1
        while alias != choice and alias in taken:
            number += 1
            alias = f"{clean} ({number})"
        taken.add(alias)
        aliases[alias] = choice
    return aliases
