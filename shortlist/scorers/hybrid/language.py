"""Which encoder suits the language of the training texts."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

ENGLISH_ENCODER = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_SAMPLE, _GROUP, _CHARS = 300, 5, 300  # one short text says too little, so a few are read together
_SURE = 0.6
_MANY = 0.25
_NO_LANGUAGE = "zxx"
_ENGLISH_WORD = re.compile(r"\b(the|and|with|from|that|this|you|what|how|of|to|my)\b")


def other_languages(texts: Sequence[str], seed: int) -> list[str]:
    """The codes of the languages besides English, commonest first, if many texts are in them."""
    rows = np.random.default_rng(seed).permutation(len(texts))[:_SAMPLE]
    sample = [texts[row][:_CHARS].lower() for row in rows]
    # Plain English is known without the identifier, which takes most of a second to load.
    unsure = [text for text in sample if not _ENGLISH_WORD.search(text)]
    if len(unsure) < _MANY * len(sample):
        return []
    found: Counter[str] = Counter()
    for start in range(0, len(unsure), _GROUP):
        group = unsure[start : start + _GROUP]
        language, probability = _identifier().classify(" ".join(group).encode(errors="replace"))
        if probability > _SURE and language not in ("en", _NO_LANGUAGE):
            found[language] += len(group)
    if found.total() < _MANY * len(sample):
        return []
    return [code for code, n in found.most_common() if n >= _MANY * max(found.values())]


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
