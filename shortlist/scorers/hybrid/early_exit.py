"""The n-grams' own answer, for texts where it is so sure that the encoder would add nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shortlist.data.dataset import Origin
from shortlist.scorers.base import HeldOut, Scores, Stored, TrainingSet, stored
from shortlist.scorers.hybrid.columns import Columns
from shortlist.scorers.hybrid.examples import Examples
from shortlist.scorers.hybrid.ngrams import gather
from shortlist.scorers.hybrid.reranker import Reranker, TaskRanker
from shortlist.scorers.hybrid.signals import Signals

_THRESHOLDS = (0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99)
_MOST_LOST = 0.0005  # of a task's accuracy
_MAX_COVERAGE = 0.95  # beyond it, sets must reach the rare texts that are sure and wrong
_MIN_ROWS = 2_000  # fewer cannot show so small a loss
_MIN_SHARE = 0.3  # of the rows; below it, scoring the others twice takes most of the gain
_UNFAMILIAR_SHARE = 0.05  # only the encoder can tell whether these texts are new in meaning


@dataclass(frozen=True)
class EarlyExit(Stored):
    """A text exits if it is sure in every task and close to an example. Only the text decides."""

    rankers: list[TaskRanker] = stored("rankers", TaskRanker)
    threshold: float = stored("threshold")  # of the top probability
    min_similarity: float = stored("min_similarity")
    bend: float = stored("bend")  # see `_rescaled`

    @staticmethod
    def suits(data: TrainingSet) -> bool:
        """Class lists and machines' labels need the encoder where held rows cannot show it."""
        by_people = data.origins is None or bool((data.origins < Origin.LLM).all())
        plain = not any(target.listed or target.multi_label for target in data.targets)
        return by_people and plain and data.coverage <= _MAX_COVERAGE

    @classmethod
    def fit(
        cls,
        columns: Columns,
        examples: Examples,
        signals: Sequence[Signals],
        full: HeldOut,
        rng: np.random.Generator,
    ) -> tuple[Self | None, HeldOut]:
        """The lowest threshold that keeps the held examples' accuracy, and their scores with it.

        `signals` and `full` have a row for each of them, left out and with the encoder.
        """
        held, truths = examples.held, [labels[examples.held] for labels in examples.labels]
        fewest = min(labelled[held].sum() for labelled in examples.labelled)
        if fewest < _MIN_ROWS or len(columns.features) > 1:
            return None, full

        def right(scores: Sequence[np.ndarray]) -> np.ndarray:
            pairs = zip(truths, scores, strict=True)
            return np.array([y[np.arange(len(held)), own.argmax(axis=1)] for y, own in pairs])

        # Far fewer rows are sure than are right, so hard tasks are spared the work.
        if right([own.ridge[0] for own in signals]).min(axis=0).mean() < 2 * _MIN_SHARE:
            return None, full
        quick, nearest = _left_out(columns, examples, signals)
        reranker, probabilities = Reranker.fit(quick, examples.labels, held, rng)
        rule = cls(reranker.tasks, 1, float(np.quantile(nearest, _UNFAMILIAR_SHARE)), 0)
        lost, chosen = right(full.probabilities) - right(probabilities), None
        for threshold in reversed(_THRESHOLDS):
            exits = replace(rule, threshold=threshold)._exits(probabilities, nearest)
            if lost[:, exits].sum(axis=1).max() > _MOST_LOST * fewest:
                break
            chosen = (threshold, exits) if exits.mean() >= _MIN_SHARE else None
        if chosen is None:
            return None, full
        threshold, exits = chosen
        curve, gap = (nearest * (1 - nearest))[exits], (full.nearest - nearest)[exits]
        bend = float(np.clip(curve @ gap / max(curve @ curve, 1e-6), -1, 1))
        pairs = zip(probabilities, full.probabilities, strict=True)
        return replace(rule, threshold=threshold, bend=bend), HeldOut(
            full.rows,
            [np.where(exits[:, None], own, theirs) for own, theirs in pairs],
            np.where(exits, _rescaled(nearest, bend), full.nearest),
        )

    def score(self, columns: Columns, texts: Sequence[str]) -> tuple[Scores, np.ndarray]:
        """The n-grams' scores, and the rows that still need the encoder."""
        lexical, reranker = _without_encoder(columns), Reranker(self.rankers)
        [features], [encoded] = lexical.features, lexical.encode(texts, None)

        def score_chunk(rows: slice) -> list[np.ndarray]:
            signals, similarity = features.signals(encoded, rows, np.zeros(0, int))
            found = reranker.probabilities(signals)
            exits = self._exits(found, similarity.max(axis=1))
            return [exits, _rescaled(similarity, self.bend), *found]

        exits, similarity, *probabilities = gather(score_chunk, encoded.texts)
        return Scores(probabilities, similarity), np.flatnonzero(~exits)

    def _exits(self, probabilities: Sequence[np.ndarray], nearest: np.ndarray) -> np.ndarray:
        least_sure = np.min([own.max(axis=1) for own in probabilities], axis=0)
        exits: np.ndarray = (least_sure >= self.threshold) & (nearest >= self.min_similarity)
        return exits


def _rescaled(similarity: np.ndarray, bend: float) -> np.ndarray:
    """N-gram cosines on the scale of both views. It keeps 0, 1 and the order of examples."""
    result = similarity * -bend
    result += 1 + bend
    result *= similarity
    return result


def _without_encoder(columns: Columns) -> Columns:
    [features] = columns.features
    return replace(columns, features=[replace(features, encoder=None, ridges=features.ridges[:1])])


def _left_out(
    columns: Columns, examples: Examples, signals: Sequence[Signals]
) -> tuple[list[Signals], np.ndarray]:
    """The held examples' signals and top similarity by n-grams alone."""
    lexical, held = _without_encoder(columns), examples.held
    [features], in_pool = lexical.features, examples.of_rows[examples.pool]
    encoded = lexical.encode([examples.texts[number] for number in held], None)[0]

    def compare(rows: slice) -> list[np.ndarray]:
        similarity = features.similarity(encoded, rows, features.pool)
        similarity[held[rows, None] == in_pool] = 0
        return [similarity.max(axis=1), *(own.nearest(similarity) for own in features.layouts)]

    nearest, *by_class = gather(compare, encoded.texts)
    # Of the four likenesses to a name, the first two are those of n-grams.
    return [
        Signals(own.ridge[:1], closest, [a for n, a in enumerate(own.names) if n % 4 < 2])
        for own, closest in zip(signals, by_class, strict=True)
    ], nearest
