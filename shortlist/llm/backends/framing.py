"""Turn a prompt and its choices into the tokens that an embedded model reads."""

from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from shortlist.errors import ShortlistError

ARROW = "->"
_SLOT = "SHORTLIST_PROMPT"


class Framed(NamedTuple):
    # Everything up to the reply.
    tokens: list[int]
    # How many of them are the chat template's opening and the prompt's first line.
    opening: int
    # Whether the reply goes on within a line, and so starts with a space.
    within_line: bool


def read_tokenizer(folder: Path, *, specials_are_text: bool) -> Tokenizer:
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:
        raise ShortlistError(
            f"The model in {folder} needs a readable tokenizer.json: {error}."
        ) from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = specials_are_text
    return tokenizer


def split_query(prompt: str) -> tuple[str, str]:
    """The instructions and shots, and the last line if it is a text waiting for its label."""
    body, _, query = prompt.rstrip().rpartition("\n")
    return (body.rstrip(), query) if body and query.endswith(ARROW) else (prompt, "")


class Framing:
    """The chat template is tokenised apart from the prompt, which so stays plain text."""

    def __init__(self, folder: Path, chat_tokenizer: Any) -> None:
        self._text = read_tokenizer(folder, specials_are_text=True)
        markup = read_tokenizer(folder, specials_are_text=False)
        marked = markup.encode("a")
        self._start = marked.ids[: marked.special_tokens_mask.index(0)]
        self._turn: tuple[list[int], list[int]] | None = None
        if chat_tokenizer.chat_template:
            rendered = chat_tokenizer.apply_chat_template(
                [{"role": "user", "content": _SLOT}],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
                # Some templates print today's date, which would change replies by the day.
                date_string="1 Jan 2025",
            )
            before, after = (
                markup.encode(part, add_special_tokens=False).ids for part in rendered.split(_SLOT)
            )
            self._turn = before, after
        self.choice = lru_cache(maxsize=20_000)(self._choice)

    def prompt(self, prompt: str, form: str) -> Framed:
        if form == "completion" or self._turn is None:
            body = prompt.rstrip() if prompt.rstrip().endswith(ARROW) else prompt.rstrip(" ")
            before, after, within_line = self._start, [], not body.endswith("\n")
        else:
            # The assistant's turn opens with the query, so that a label is the natural next word.
            body, query = split_query(prompt)
            before, after = self._turn[0], self._turn[1] + self._encode(query)
            within_line = bool(query)
        encoding = self._text.encode(body, add_special_tokens=False)
        first_break = body.find("\n")
        first_line = sum(end <= first_break for _, end in encoding.offsets)
        return Framed(before + encoding.ids + after, len(before) + first_line, within_line)

    def decode(self, tokens: list[int]) -> str:
        return self._text.decode(tokens)

    def line_breaks(self) -> list[int]:
        """Every token that starts with a line break."""
        pieces = self._text.decode_batch([[id_] for id_ in range(self._text.get_vocab_size())])
        return [id_ for id_, piece in enumerate(pieces) if piece.startswith(("\n", "\r"))]

    def _choice(self, choice: str, within_line: bool) -> tuple[int, ...]:
        # Tokenised after what comes before it, as some tokenisers mark the start of a text.
        lead, text = (ARROW, f" {choice}") if within_line else ("\n", choice)
        before, joined = self._encode(lead), self._encode(lead + text)
        return tuple(
            joined[len(before) :] if joined[: len(before)] == before else self._encode(text)
        )

    def _encode(self, text: str) -> list[int]:
        return self._text.encode(text, add_special_tokens=False).ids
