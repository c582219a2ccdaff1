"""What all models behind an API share: keys, a schema for the reply, and refused parameters."""

import json
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from shortlist.errors import JobStopped, ShortlistError, option_name
from shortlist.llm.backends.base import AskAgain, Backend, Call, Question, Reply, hide
from shortlist.llm.backends.errors import ServerError
from shortlist.llm.options import CAP_PARAMETERS, LLMOptions, check_url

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

OPENAI_URL = "https://api.openai.com/v1"
OPENAI_KEY = "OPENAI_API_KEY"
# The SDK insists on a key, also for a server that wants none.
NO_KEY = "EMPTY"


def openai_home() -> str:
    """The one server that OPENAI_API_KEY is meant for."""
    url = os.environ.get("OPENAI_BASE_URL", "").strip() or OPENAI_URL
    check_url(url, "OPENAI_BASE_URL")
    return url.rstrip("/")


class Credentials:
    """The key for one server, read from the environment at once and checked when first needed."""

    def __init__(self, kind: str, url: str, api_key_env: str | None) -> None:
        self.is_home = kind == "openai" and url == openai_home()
        if api_key_env == OPENAI_KEY and not self.is_home:
            raise ShortlistError(
                f"{OPENAI_KEY} is not sent to {url}. Put that server's key in another variable, "
                "or use openai:MODEL with OPENAI_BASE_URL set to it."
            )
        usual = OPENAI_KEY if self.is_home else "VLLM_API_KEY" if kind == "vllm" else None
        variable = api_key_env or usual
        self._required = api_key_env is not None or url == OPENAI_URL
        self._key = os.environ.get(variable or "", "").strip()
        # What a user gave as a variable's name is quoted only if it looks like one, not like a key.
        option = option_name("api_key_env")
        shown = variable if (variable or "").isupper() else f"that {option} names"
        self.advice = (
            f"{'Check' if self._key else 'Set'} the environment variable {shown}."
            if variable
            else f"No key was sent, since {OPENAI_KEY} is not meant for {url}. Put its key in an "
            f"environment variable, and name that in {option}."
        )

    def key(self) -> str:
        if self._required and not self._key:
            raise JobStopped(f"There is no API key. {self.advice}")
        if not (self._key.isascii() and self._key.isprintable()):
            raise JobStopped(f"The API key holds characters that no key has. {self.advice}")
        return self._key or NO_KEY

    def confine(self, client: Any) -> None:
        """Take from an OpenAI client what it read from the environment for another server."""
        if not self.is_home:
            client.organization = client.project = client.admin_api_key = None
            # OPENAI_CUSTOM_HEADERS, which the SDK has no switch for.
            client._custom_headers = {}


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
