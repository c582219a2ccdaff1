"""The slow work of a review: which rows come next, and what is shown with them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.model.model import Model
from shortlist.teaching.learning import Learner
from shortlist.teaching.queue import Answers, Queue
from shortlist.teaching.selection import doubts, most_teaching
from shortlist.teaching.suggestions import Suggestion, suggest

# A round looks at this many rows, so that it takes no longer in a larger file.
WINDOW = 4_000
_ROWS_A_WINDOW = 300  # once the queue has taken so many, another window is drawn
_MOST_ALIKE = 5
_ALIKE = 0.75


@dataclass(frozen=True)
class Plan:
    model: Model
    answers: Answers  # those that it was made for
    rows: list[int]  # the most useful first, random rows among them
    last: bool  # it holds all rows that the queue has not yet wanted
    suggestions: dict[int, dict[str, Suggestion]]
    alike: dict[int, list[int]]


def window(queue: Queue, answers: Answers, seed: int, count: int = 0) -> np.ndarray:
    """The rows to learn from without a label: all, or a sample in which repeats are likelier."""
    rng = np.random.default_rng([seed, len(answers.wanted) // _ROWS_A_WINDOW])
    lots = rng.exponential(size=len(queue.texts)) / np.maximum(queue.copies, 1)
    rows = np.setdiff1d(queue.rows, list(answers.chosen))
    return np.sort(rows[np.argsort(lots[rows])[: max(WINDOW, 2 * count)]])


def plan_in_order(model: Model, queue: Queue, answers: Answers, count: int) -> Plan:
    unwanted = np.setdiff1d(queue.rows, list(answers.wanted)).tolist()
    rows = unwanted[:count]
    suggestions = suggest(model, [queue.texts[row] for row in rows], words=False)
    return Plan(
        model, answers, rows, rows == unwanted, dict(zip(rows, suggestions, strict=True)), {}
    )


def plan(learner: Learner, queue: Queue, answers: Answers, count: int, page: bool) -> Plan:
    """`count` rows. Only the `page` needs telling words and similar rows.

    They are chosen as if no row were random, or the accuracy estimate would be biased.
    """
    model, unwanted = learner.model, set(queue.rows.tolist()) - answers.wanted
    # Each of the learner's texts has a place, and a row if it is in the file and still unwanted.
    row_at = np.array(
        [row if row in unwanted else -1 for row in map(queue.row, learner.texts)], int
    )
    picks = np.zeros(0, dtype=np.intp)
    if (is_open := row_at >= 0).any():
        doubt = doubts(learner.probabilities, model.options.multi_label)
        doubt *= np.where(is_open, np.sqrt(queue.copies[row_at]), np.nan)  # repeats are mended too
        answered, similarity = np.flatnonzero(~learner.unlabelled), learner.neighbourhood.similarity
        picks = most_teaching(doubt, count, similarity, answered, model.seed + len(answers.wanted))
    rows = row_at[picks].tolist()
    improved = [own[picks] for own in learner.probabilities]
    suggestions = suggest(model, [queue.texts[row] for row in rows], page, improved)
    # What the learner left out, such as the model's own calibration rows, comes last.
    others = sorted(unwanted - set(rows))[: count - len(rows)] if len(rows) < count else []
    suggestions += suggest(model, [queue.texts[row] for row in others], words=False)
    alike = _alike(learner, picks, np.flatnonzero(is_open)) if page and rows else []
    return Plan(
        model,
        answers,
        rows + others,
        len(rows + others) == len(unwanted),
        dict(zip(rows + others, suggestions, strict=True)),
        {row: row_at[places].tolist() for row, places in zip(rows, alike, strict=False)},
    )


def _alike(learner: Learner, picks: np.ndarray, places: np.ndarray) -> Sequence[np.ndarray]:
    """For each pick, the closest of `places` that have its likeliest classes."""
    labels = np.column_stack([own.argmax(axis=1) for own in learner.probabilities])
    texts = ([learner.texts[place] for place in own] for own in (picks, places))
    found = []
    for pick, closeness in zip(picks, learner.model.scorer.scorer.similarity(*texts), strict=True):
        same = (labels[places] == labels[pick]).all(axis=1) & (places != pick)
        close = np.flatnonzero(same & (closeness >= _ALIKE))
        found.append(places[close[np.argsort(-closeness[close])[:_MOST_ALIKE]]])
    return found
