"""How much of a long text a prompt shows."""

from collections.abc import Iterator

from shortlist.model.model import Model
from shortlist.options import PromptOptions
from shortlist.scorers.passages import shortened

_USUAL_CHARS = 1_000
_SHOT_SHARE = 0.3
_FEWEST_CHARS = 100


def query_texts(model: Model, text: str, options: PromptOptions) -> Iterator[str]:
    """The text to ask about, and then ever shorter ones, for a prompt that does not fit."""
    passages = model.scorer.scorer.passages
    # A model from before there were passages keeps its prompts, and so its weights and replies.
    chars = min(len(text), options.max_text_chars or (_USUAL_CHARS if passages else len(text)))
    yield shortened(text, chars, passages)
    while (chars := chars // 2) >= _FEWEST_CHARS:
        yield shortened(text, chars, passages)


def shot_text(model: Model, row: int, options: PromptOptions) -> str:
    text, passages = model.texts[row], model.scorer.scorer.passages
    if not passages and not options.max_text_chars:
        return text if len(text) <= _USUAL_CHARS else text[:_USUAL_CHARS] + "…"
    chars = _SHOT_SHARE * (options.max_text_chars or _USUAL_CHARS)
    return shortened(text, max(round(chars), _FEWEST_CHARS), passages)
