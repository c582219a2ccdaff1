"""One round of a review's slow work: learn from the answers, and plan the next rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shortlist.data.corrections import KnownTexts
from shortlist.model.model import Model, batches
from shortlist.pipeline.pipeline import Pipeline
from shortlist.teaching.decisions import Labels
from shortlist.teaching.queue import Answers, Queue
from shortlist.teaching.selection import doubts, most_teaching
from shortlist.teaching.suggestions import Suggestion, suggest

# A round scores at most this many rows, so that it takes no longer in a larger file.
WINDOW = 4_000
_MOST_ALIKE = 5
_ALIKE = 0.75


@dataclass(frozen=True)
class Plan:
    model: Model
    rows: list[int]  # the most useful first, random rows among them
    last: bool  # it holds all rows that the queue has not yet wanted
    suggestions: dict[int, dict[str, Suggestion]]
    alike: dict[int, list[int]]
    predictions: dict[int, Labels]  # for the random rows
    doubtful: np.ndarray  # rows worth scoring again in the next round


def plan(
    model: Model, queue: Queue, answers: Answers, count: int, previous: Plan | None, page: bool
) -> Plan:
    """`count` rows. Only the `page` needs telling words, similar rows and random rows' labels.

    Rows are chosen as if none were random, or the accuracy estimate would be biased.
    """
    texts, rng = queue.texts, np.random.default_rng([model.seed, len(answers.wanted)])
    unwanted = np.setdiff1d(queue.rows, list(answers.wanted))
    if queue.second_look:
        window = unwanted[:count]
    else:
        # Half of a large file's window is kept, and half drawn anew, with repeats likelier.
        lots = rng.exponential(size=len(unwanted)) / queue.copies[unwanted]
        lots[np.isin(unwanted, previous.doubtful if previous else [])] = 0
        window = np.sort(unwanted[np.argsort(lots)[: max(WINDOW, 2 * count)]])
    doubt, labels = _doubts(model, [texts[row] for row in window])
    doubt *= np.sqrt(queue.copies[window])  # an answer mends all of a text's repeats
    compared = np.concatenate([window, np.array(list(answers.chosen), dtype=np.intp)])

    def similarity(some: np.ndarray, others: np.ndarray) -> np.ndarray:
        one, other = ([texts[row] for row in compared[own]] for own in (some, others))
        return model.scorer.scorer.similarity(one, other)

    picks = np.arange(len(window))
    if not queue.second_look:
        answered = np.arange(len(window), len(compared))
        padded = np.concatenate([doubt, np.zeros(len(answered))])
        picks = most_teaching(padded, count, similarity, answered, int(rng.integers(2**31)))
    rows, alike = window[picks].tolist(), {}
    if page and rows and not queue.second_look:
        for pick, closeness in zip(picks, similarity(picks, np.arange(len(window))), strict=True):
            closeness[pick] = 0
            close = np.flatnonzero((closeness >= _ALIKE) & (labels == labels[pick]).all(axis=1))
            closest = close[np.argsort(-closeness[close])[:_MOST_ALIKE]]
            alike[int(window[pick])] = window[closest].tolist()
    return Plan(
        model,
        rows,
        len(rows) == len(unwanted),
        dict(zip(rows, suggest(model, [texts[row] for row in rows], page), strict=True)),
        alike,
        _predictions(model, texts, queue.random if page else []),
        window[np.argsort(-doubt)[: WINDOW // 2]],
    )


def _doubts(model: Model, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Also each text's likeliest classes, (texts, tasks)."""
    doubt, labels = [], []
    for part in batches(texts):
        probabilities = model.score(part, look_up=False).probabilities
        doubt.append(doubts(probabilities, model.options.multi_label))
        labels.append(np.column_stack([own.argmax(axis=1) for own in probabilities]))
    return np.concatenate(doubt), np.vstack(labels)


def _predictions(model: Model, texts: Sequence[str], rows: list[int]) -> dict[int, Labels]:
    """As in the output, but without looking up what a person has said."""
    nothing = model.calibration_rows.take([])
    pipeline = Pipeline(replace(model, known=KnownTexts(nothing, nothing))).replace(max_error=None)
    found: dict[int, Labels] = {row: {} for row in rows}
    for own in pipeline.run([texts[row] for row in rows]).tasks if rows else ():
        for row, cell in zip(rows, own.task.decode(own.predictions, own.scored), strict=True):
            found[row][own.task.name] = cell if own.task.multi_label else [cell]
    return found
