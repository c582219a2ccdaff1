"""The slow work of a review: which rows come next, and what is shown with them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.data.dataset import Dataset
from shortlist.model.model import Model
from shortlist.model.training import refit
from shortlist.pipeline.pipeline import Pipeline
from shortlist.scorers.base import EmbeddingCache, Progress, no_progress
from shortlist.teaching.decisions import Labels
from shortlist.teaching.learning import Learner
from shortlist.teaching.queue import Answers, Queue
from shortlist.teaching.selection import doubts, most_teaching
from shortlist.teaching.suggestions import Suggestion, suggest

# A round looks at this many rows, so that it takes no longer in a larger file.
WINDOW = 4_000
_ROWS_A_WINDOW = 300  # once the queue has taken so many, another window is drawn
_CACHE_BYTES = 500_000_000
_MOST_ALIKE = 5
_ALIKE = 0.75


@dataclass(frozen=True)
class Plan:
    answers: Answers  # those that it was made for
    rows: list[int]  # the most useful first, random rows among them
    last: bool  # it holds all rows that the queue has not yet wanted
    suggestions: dict[int, dict[str, Suggestion]]
    alike: dict[int, list[int]]


class RoundPlanner:
    """The model is the one that the review began with. Each round learns all answers anew."""

    def __init__(self, model: Model, queue: Queue, cache: EmbeddingCache | None = None) -> None:
        self.model, self.queue, self._cache = model, queue, cache or EmbeddingCache(_CACHE_BYTES)

    def plan(self, answers: Answers, chosen: Dataset, count: int, page: bool) -> Plan:
        """`count` rows, after learning the `chosen`. Only the `page` needs words and like rows."""
        if self.queue.second_look:
            return _in_order(self._refit(chosen), self.queue, answers, count)
        self._learner = Learner(self.model, self._window(answers, count), chosen, cache=self._cache)
        return _by_use(self._learner, self.queue, answers, count, page)

    def predictions(self) -> dict[int, Labels]:
        """The random rows' labels after the latest round, as the output would have them."""
        rows, pipeline = self.queue.random, Pipeline(self._cached(self._learner.taught()))
        found: dict[int, Labels] = {row: {} for row in rows}
        for own in pipeline.replace(max_error=None).run([self.queue.texts[r] for r in rows]).tasks:
            for row, cell in zip(rows, own.task.decode(own.predictions, own.scored), strict=True):
                found[row][own.task.name] = cell if own.task.multi_label else [cell]
        return found

    def taught(self, answers: Answers, corrections: Dataset, progress: Progress) -> Model:
        if self.queue.second_look:
            return self._refit(corrections, progress)
        learner = Learner(self.model, self._window(answers), corrections, progress, self._cache)
        return self._cached(learner.taught())

    def _window(self, answers: Answers, count: int = 0) -> list[str]:
        """The unlabelled texts to learn from: all, or a sample in which repeats are likelier."""
        queue = self.queue
        rng = np.random.default_rng([self.model.seed, len(answers.wanted) // _ROWS_A_WINDOW])
        lots = rng.exponential(size=len(queue.texts)) / np.maximum(queue.copies, 1)
        rows = np.setdiff1d(queue.rows, list(answers.chosen))
        rows = np.sort(rows[np.argsort(lots[rows])[: max(WINDOW, 2 * count)]])
        return [queue.texts[row] for row in rows]

    def _refit(self, given: Dataset, progress: Progress = no_progress) -> Model:
        if not len(given):
            return self.model
        return refit(self.model, given.take([]), None, given, self._cache, progress)

    def _cached(self, model: Model) -> Model:
        model.scorer.scorer.cache = self._cache
        return model


def _in_order(model: Model, queue: Queue, answers: Answers, count: int) -> Plan:
    unwanted = np.setdiff1d(queue.rows, list(answers.wanted)).tolist()
    rows = unwanted[:count]
    suggestions = suggest(model, [queue.texts[row] for row in rows], words=False)
    return Plan(answers, rows, rows == unwanted, dict(zip(rows, suggestions, strict=True)), {})


def _by_use(learner: Learner, queue: Queue, answers: Answers, count: int, page: bool) -> Plan:
    """Rows are chosen as if none were random, or the accuracy estimate would be biased."""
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
