"""What a model gets wrong most often, with the words that point to each class."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.data.labels import Label
from shortlist.eval.judged import Judged
from shortlist.evidence import Evidence

_MOST_PAIRS, _EXAMPLES, _LONGEST_EXAMPLE = 8, 2, 300
_MOST_ROWS_SEARCHED = 2_000

# A stretch of a text, and "true" or "predicted" where it points to that class.
Piece = tuple[str, str]


@dataclass(frozen=True)
class Confusion:
    true: Label | None  # in a multi-label task, None where a label was only added
    predicted: Label | None  # and None where one was only missed
    rows: int
    examples: list[list[Piece]]


def confusions(
    judged: Judged, texts: Sequence[str], evidence: Evidence, held_out: np.ndarray
) -> list[Confusion]:
    """`evidence` numbers the classes as `judged.answers` does, and never saw `held_out` rows."""
    pairs = defaultdict(list)
    wrong = judged.frame.loc[~judged.correct, ["row", "true", "pred"]]
    # In a text that the evidence was learnt from, any rare word points to the true class.
    wrong = wrong.iloc[np.argsort(~wrong["row"].isin(held_out).to_numpy(), kind="stable")]
    for row, true, predicted in wrong.itertuples(index=False):
        for missed in [label for label in true if label not in predicted] or [None]:
            for added in [label for label in predicted if label not in true] or [None]:
                pairs[missed, added].append(texts[row])
    number = judged.answers.classes.number
    return [
        Confusion(
            true,
            predicted,
            len(found),
            [
                _marked(text, evidence, number(true), number(predicted))
                for text in list(dict.fromkeys(found))[:_EXAMPLES]
            ],
        )
        for (true, predicted), found in sorted(pairs.items(), key=lambda p: -len(p[1]))[
            :_MOST_PAIRS
        ]
    ]


def no_evidence_share(
    judged: Judged, texts: Sequence[str], evidence: Evidence, held_out: np.ndarray
) -> float:
    """Of the true labels of `held_out` rows, the share to which no word of the text points."""
    rows, truth = judged.frame["row"].to_numpy(), judged.truth.tocoo()
    pairs = np.flatnonzero(np.isin(rows[truth.row], held_out))
    pairs = np.random.default_rng(0).permutation(pairs)[:_MOST_ROWS_SEARCHED]
    spans = evidence.spans(
        [texts[row] for row in rows[truth.row[pairs]]], truth.col[pairs].tolist()
    )
    return sum(not found for found in spans) / len(spans) if spans else np.nan


def _marked(text: str, evidence: Evidence, true: int, predicted: int) -> list[Piece]:
    text = text if len(text) <= _LONGEST_EXAMPLE else text[:_LONGEST_EXAMPLE] + "…"
    found = zip(("true", "predicted"), evidence.spans([text] * 2, [true, predicted]), strict=True)
    pieces, done = [], 0
    for start, end, kind in sorted((*span, kind) for kind, spans in found for span in spans):
        if start >= done:
            pieces += [(text[done:start], ""), (text[start:end], kind)]
            done = end
    return [*pieces, (text[done:], "")]
