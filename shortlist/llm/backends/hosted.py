"""What all models behind an API share: a JSON schema for the reply, and refused parameters."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from shortlist.llm.backends.base import AskAgain, Backend, Call, Question, Reply, hide
from shortlist.llm.backends.errors import ServerError
from shortlist.llm.options import CAP_PARAMETERS, LLMOptions

# OpenAI's limits, with room left for the schema's own names.
_MOST_VALUES = 1000
_MOST_CHARACTERS = 119_000
_MANY_VALUES, _MOST_CHARACTERS_OF_MANY = 250, 15_000
_NOT_IN_AN_ENUM = re.compile(r'["\\\x00-\x1f]')
_STAND_INS = {'"': "'", "\\": "/"}

# Stands for the constraint among the parameters sent. It is how servers name that in a refusal.
CONSTRAINT = (
    "response_format|response.?schema|json_schema|schema|enum|structured.outputs?|grammar"
    "|tools?|tool_choice"
)
_TOO_MANY_CHOICES = (
    "Some prompts have more labels than {} takes in a schema. Those are asked for free text, "
    "which is still checked."
)
# No server's window is smaller. A lower count of prompt tokens is a stand-in, not a measure.
_SMALLEST_WINDOW = 2000
_CUT_OFF = {"length", "max_tokens", "max_output_tokens"}
_FILTERED = {"content_filter", "content_filtered", "refusal", "safety", "prohibited_content"}


class HostedBackend(Backend):
    persistent = remote = True

    def __init__(self, name: str, options: LLMOptions, **defaults: Any) -> None:
        self.name, self.options = name, options
        # Left out, the temperature is 1.0 on most servers. None leaves a parameter out.
        wanted = {"temperature": 0, **defaults, **(options.request or {})}
        self._wanted = {name: value for name, value in wanted.items() if value is not None}
        self._refused: set[str] = set()
        self._fewest_refused_choices = float("inf")
        self._keys: list[str] = []

    def _can_hold(self, choices: Sequence[str]) -> bool:
        return 0 < len(choices) < self._fewest_refused_choices

    def _schema(self, choices: Sequence[str], call: Call) -> dict[str, Any] | None:
        """None where the choices are past the limits of an enum."""
        values = list(_aliases(choices))
        most = _MOST_CHARACTERS_OF_MANY if len(values) > _MANY_VALUES else _MOST_CHARACTERS
        if len(values) > _MOST_VALUES or sum(map(len, values)) > most:
            call.note(_TOO_MANY_CHOICES.format(self.name))
            return None
        return {
            "type": "object",
            "properties": {"label": {"type": "string", "enum": values}},
            "required": ["label"],
            "additionalProperties": False,
        }

    def _mend(
        self, error: ServerError, sent: Collection[str], question: Question, call: Call
    ) -> None:
        """Raise AskAgain if the error names a parameter that the job can do without."""
        caps = dict.fromkeys(CAP_PARAMETERS, "|".join(CAP_PARAMETERS))
        spellings = {CONSTRAINT: CONSTRAINT, **caps}
        name = error.refused_parameter({n: spellings.get(n) or re.escape(n) for n in sent})
        if name is None:
            return
        if name == CONSTRAINT and error.says("enum"):
            self._fewest_refused_choices = min(self._fewest_refused_choices, len(question.choices))
            call.note(_TOO_MANY_CHOICES.format(self.name))
        elif name == CONSTRAINT:
            self._fewest_refused_choices = 0
            call.note(
                f"{self.name} refused to hold replies to the labels (response_format, tools or "
                "structured_outputs), so the job goes on with free text, which is still checked."
            )
        elif name not in self._refused:
            self._refused.add(name)
            other = self._cap_name() if name in caps else None
            way = f"with {other} in its place" if other else "without it"
            call.note(f"{self.name} refused the parameter {name}, so the job goes on {way}.")
        raise AskAgain

    def _cap_name(self) -> str | None:
        """Another name under which the token cap can still be sent."""
        return None

    def _reply(self, question: Question, text: str, reasons: set[str], *tokens: Any) -> Reply:
        """From the server's text, its reasons for ending, and its prompt and reply tokens."""
        prompt_tokens, reply_tokens = (n if isinstance(n, int) and n > 0 else 0 for n in tokens)
        failure = ""
        if reasons & _FILTERED:
            failure = "refused"
        elif _SMALLEST_WINDOW <= prompt_tokens < len(question.prompt.split()):
            # Fewer tokens than words: the server has cut the prompt to fit, as Ollama does.
            failure = "too_long"
        elif reasons & _CUT_OFF:
            failure = "truncated"
        elif not text.strip():
            failure = "empty_reply"
        return Reply(
            _read_choice(hide(text, self._keys), question.choices),
            failure=failure,
            prompt_tokens=prompt_tokens or self.count_tokens(question.prompt),
            reply_tokens=reply_tokens or self.count_tokens(text),
        )


def _read_choice(text: str, choices: Sequence[str]) -> str:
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
