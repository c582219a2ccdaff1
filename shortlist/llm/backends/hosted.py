"""What all models behind an API share: keys, a schema for the reply, and refused parameters."""

import ipaddress
import json
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from shortlist.errors import JobStopped, ShortlistError, option_name
from shortlist.llm.backends.base import (
    AskAgain,
    Backend,
    Call,
    Field,
    Question,
    Reply,
    RequestFailed,
    hide,
)
from shortlist.llm.backends.errors import BAD_GENERATION, ServerError
from shortlist.llm.options import CAP_PARAMETERS, LLMOptions, check_url, private_parameters
from shortlist.prompting.parse import unfenced, unwrap

# OpenAI's limits, with room left for the schema's own names.
_MOST_VALUES = 1000
_MOST_CHARACTERS = 119_000
_MANY_VALUES, _MOST_CHARACTERS_OF_MANY = 250, 15_000
_NOT_IN_AN_ENUM = re.compile(r'["\\\x00-\x1f]')
_STAND_INS = {'"': "'", "\\": "/"}

# Stands for the constraint among the parameters sent. It is how servers name that in a refusal.
CONSTRAINT = (
    "response_format|response.?schema|json_schema|schema|enum|structured.outputs?|grammar"
    "|tools?|tool_choice|output.format|output_config"
)
_TOO_MANY_CHOICES = (
    "Some prompts have more labels than {} takes in a schema. Those are asked for free text, "
    "which is still checked."
)
_FREE_TEXT = (
    "{} refused to hold replies to the labels (response_format, tools or structured_outputs), so "
    "the job goes on with free text, which is still checked."
)
_UNSUPPORTED = "support|unknown|unrecogni|available|permitted|must be one of"
# A constraint that has never worked is given up once it has failed on this many questions.
_DOUBTS = 3
# No server's window is smaller. A lower count of prompt tokens is a stand-in, not a measure.
_SMALLEST_WINDOW = 2000
# About the most that a token holds: two East Asian letters, a word, three digits, or some signs.
_PIECE = re.compile(r"[\u3000-\ud7ff]{1,2}|[^\W\d]+|\d{1,3}|[^\w\s]+")
_BROKEN_OFF = re.compile("abort|error|cancel|insufficient|unloaded")
_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_length"}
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


def is_loopback(url: str) -> bool:
    """Whether the server is on this machine, so that no proxy has any business in between."""
    host = (urlsplit(url).hostname or "").rstrip(".")
    with suppress(ValueError):
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
        return address.is_loopback or address.is_unspecified
    return host.rpartition(".")[2] == "localhost"


class Credentials:
    """The key for one server, read from the environment at once and checked when first needed."""

    def __init__(
        self, kind: str, url: str, api_key_env: str | None, option: str = "api_key_env"
    ) -> None:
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
        option = option_name(option)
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
    persistent = remote = built_in = True
    _is_ollama = False
    # Whether the server takes maxItems, without which a small model may repeat a label for ever.
    _bounds_lists = False

    def __init__(self, name: str, options: LLMOptions, **defaults: Any) -> None:
        self.name, self.options = name, options
        self.structured = options.form == "chat"
        # Left out, the temperature is 1.0 on most servers. None leaves a parameter out.
        wanted = {"temperature": 0, **defaults, **(options.request or {})}
        self._wanted = {name: value for name, value in wanted.items() if value is not None}
        self._refused: set[str] = set()
        self._fewest_refused_choices = float("inf")
        self._most_held_choices = 0
        self._doubted: set[Question] = set()
        self._keys = [key for item in private_parameters(wanted).items() for key in _keys_in(*item)]

    def refusals(self) -> dict[str, Any]:
        """What the server has refused so far, as JSON values for another process to take."""
        given_up = len(self._doubted) >= _DOUBTS and not self._most_held_choices
        fewest = 0 if given_up else self._fewest_refused_choices
        return {"parameters": sorted(self._refused), "choices": fewest}

    def take_refusals(self, refusals: dict[str, Any]) -> None:
        self._refused.update(refusals.get("parameters", ()))
        self._fewest_refused_choices = refusals.get("choices", self._fewest_refused_choices)

    def _can_hold(self, question: Question) -> bool:
        doubted = question in self._doubted or len(self._doubted) >= _DOUBTS
        fits = 0 < len(question.labels) < self._fewest_refused_choices
        return fits and (self._most_held_choices > 0 or not doubted)

    def _schema(self, question: Question, call: Call) -> dict[str, Any] | None:
        """None where the choices are past the limits of enums."""
        fields = _by_alias(question.fields or [Field("label", question.choices)])
        enums = {name: list(aliases(field.choices)) for name, field in fields.items()}
        sizes = [(len(values), sum(map(len, values))) for values in enums.values()]
        if (
            sum(count for count, _ in sizes) > _MOST_VALUES
            or sum(size for _, size in sizes) > _MOST_CHARACTERS
            or any(n > _MANY_VALUES and size > _MOST_CHARACTERS_OF_MANY for n, size in sizes)
        ):
            call.note(_TOO_MANY_CHOICES.format(self.name))
            return None
        properties: dict[str, Any] = {}
        for name, values in enums.items():
            properties[name] = one = {"type": "string", "enum": values}
            if fields[name].several:
                bound = {"maxItems": len(values)} if self._bounds_lists else {}
                properties[name] = {"type": "array", "items": one, **bound}
        return {
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }

    def _refusal(
        self, error: ServerError, sent: Collection[str], question: Question, call: Call
    ) -> Reply | None:
        """The row's failure, if it is one. Raise AskAgain if the job can do without the cause."""
        if CONSTRAINT in sent and error.says(BAD_GENERATION):
            self._doubt(question, call)
            if not self._can_hold(replace(question, prompt="")):
                raise AskAgain
            free = option_name("reply", "free")
            call.note(f"Some replies of {self.name} broke the schema. With {free}, none is sent.")
            return Reply(failure="server_error")
        if failure := error.row_failure():
            return Reply(failure=failure)
        caps = dict.fromkeys(CAP_PARAMETERS, "|".join(CAP_PARAMETERS))
        spellings = {CONSTRAINT: CONSTRAINT, **caps}
        name = error.refused_parameter({n: spellings.get(n) or re.escape(n) for n in sent})
        if name == CONSTRAINT:
            self._constraint_refused(error, question, call)
        elif name:
            if name not in self._refused:
                self._refused.add(name)
                other = self._cap_name() if name in caps else None
                way = f"with {other} in its place" if other else "without it"
                call.note(f"{self.name} refused the parameter {name}, so the job goes on {way}.")
            raise AskAgain
        return None

    def _constraint_refused(self, error: ServerError, question: Question, call: Call) -> None:
        """Raise AskAgain, unless other rows have shown that the fault lies with this one."""
        if error.says("enum") and len(question.labels) > self._most_held_choices:
            self._fewest_refused_choices = min(self._fewest_refused_choices, len(question.labels))
            call.note(_TOO_MANY_CHOICES.format(self.name))
        elif error.says(_UNSUPPORTED) and not error.says("enum"):
            self._fewest_refused_choices = 0
            call.note(_FREE_TEXT.format(self.name))
        elif self._most_held_choices:
            return
        else:
            self._doubt(question, call)
        raise AskAgain

    def _doubt(self, question: Question, call: Call) -> None:
        if not self._most_held_choices:
            self._doubted.add(question)
            if len(self._doubted) >= _DOUBTS:
                call.note(_FREE_TEXT.format(self.name))

    def _cap_name(self) -> str | None:
        """Another name under which the token cap can still be sent."""
        return None

    def _reply(
        self, question: Question, held: bool, text: str, reasons: set[str], usage: Any
    ) -> Reply:
        """From the server's text, its reasons for ending, and its usage in OpenAI's terms."""
        tokens = self._tokens(question, text, usage)
        if broke := _BROKEN_OFF.search(" ".join(reasons)):
            raise RequestFailed(f"the reply broke off ({broke[0]})", retry=True, tokens=tokens)
        if held:
            self._most_held_choices = max(self._most_held_choices, len(question.labels))
        text, failure = _read_choice(text, question.choices), ""
        if question.fields:
            text = _read_fields(text, question.fields, self._keys)
        elif text not in question.choices:
            text = hide(text, self._keys)
        if reasons & _FILTERED:
            failure = "refused"
        elif _was_cut(question.prompt, _count(usage, "prompt_tokens"), self._is_ollama):
            failure = "too_long"
        elif reasons & _CUT_OFF:
            failure = "truncated"
        elif not text.strip():
            failure = "empty_reply"
        return Reply(text, None, failure, *tokens)

    def _tokens(self, question: Question, text: str, usage: Any) -> tuple[int, int]:
        """All that is billed. Grok and Gemini leave reasoning out of `completion_tokens`."""
        prompt, reply = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
        reasoning = _count(usage.get("completion_tokens_details") or {}, "reasoning_tokens")
        reply += reasoning if reasoning > reply else 0
        prompt = prompt or self.count_tokens(question.prompt)
        return prompt, max(reply, _count(usage, "total_tokens") - prompt) or self.count_tokens(text)


def _count(usage: Any, name: str) -> int:
    value = usage.get(name)
    return value if isinstance(value, int) and value > 0 else 0


def _was_cut(prompt: str, counted: int, by_ollama: bool) -> bool:
    """Whether the server counted fewer tokens than the prompt can have.

    Ollama says nothing when it cuts a prompt. It keeps half its window and two or three tokens,
    or in older versions the whole window. A count that looks like that needs less further proof.
    """
    halved = min(counted % 256, counted % 500) <= 3
    if counted >= 500 and (halved or by_ollama):
        most_letters = 5 if halved and by_ollama else 7
        fewest = max(len(_PIECE.findall(prompt)), len(prompt) / most_letters)
        return counted < fewest or (by_ollama and counted % 2048 == 0)
    return _SMALLEST_WINDOW <= counted < len(prompt.split())


def _keys_in(name: str, value: Any) -> list[str]:
    """What may be a key in a parameter: a word with a digit, or any where a name suggests one."""
    text = json.dumps(value)
    named = re.search("key|token|secret|auth|passw", name + text, re.IGNORECASE)
    words = re.findall(r'[" ]([^"\s]{8,})"(?!:)', text)
    return [word for word in words if named or re.search(r"\d", word)]


def _read_choice(text: str, choices: Sequence[str]) -> str:
    """The label in a constrained reply, which a server may have sent bare or wrapped."""
    if not choices or text in choices:
        return text
    label = text.strip() if text.strip() in choices else unwrap(text)
    return aliases(choices).get(label, label)


def _read_fields(text: str, fields: Sequence[Field], keys: Sequence[str]) -> str:
    """The JSON object with the real names and labels. Any other reply stays as it is."""
    try:
        found = json.loads(unfenced(text), parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        found = None
    named = _by_alias(fields)
    if not isinstance(found, dict) or found.keys().isdisjoint(named):
        return hide(text, keys)

    def real(value: Any, labels: dict[str, str]) -> str:
        return labels.get(str(value)) or hide(str(value), keys)

    answers: dict[str, Any] = {}
    for name, field in named.items():
        value, labels = found.get(name), aliases(field.choices)
        if isinstance(value, list):
            answers[field.name] = [real(item, labels) for item in value]
        elif value is not None:
            answers[field.name] = real(value, labels)
    return json.dumps(answers, ensure_ascii=False)


def _by_alias(fields: Sequence[Field]) -> dict[str, Field]:
    by_name = {field.name: field for field in fields}
    return {alias: by_name[name] for alias, name in aliases(list(by_name)).items()}


def aliases(choices: Sequence[str]) -> dict[str, str]:
    """Each choice under a name that an enum may hold, and that no other choice has."""
    taken, names = set(choices), {}
    for choice in dict.fromkeys(choices):
        alias = clean = _NOT_IN_AN_ENUM.sub(lambda m: _STAND_INS.get(m[0], " "), choice)
        number = 1
        while alias != choice and alias in taken:
            number += 1
            alias = f"{clean} ({number})"
        taken.add(alias)
        names[alias] = choice
    return names
