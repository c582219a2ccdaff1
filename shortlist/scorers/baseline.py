"""Scorers made from anything that gives logits. They share calibration, shots and similarity."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np
from sklearn.metrics import f1_score

from shortlist.scorers.base import (
    HeldOut,
    Progress,
    Scorer,
    Scores,
    State,
    TrainingSet,
    no_progress,
)
from shortlist.scorers.passages import Passages
from shortlist.scorers.scaling import Scaling, fit_scaling
from shortlist.scorers.similarity import WordIndex, choose_pool, count_words
from shortlist.scorers.words import VERSION

Logits = list[np.ndarray]  # a (texts, classes) array a task; -inf for a class with no example
Folds = list[tuple[np.ndarray, np.ndarray]]  # the rows to train on, and those to score

_ENOUGH_ROWS = 1_000
_MAX_FOLD_ROWS = 3_000


class BaselineScorer(Scorer):
    """For a scorer of your own, write `learn` and `logits`."""

    _n_folds = 5

    def learn(self, data: TrainingSet) -> None:
        """Train on `data.texts` and `data.targets`. Copies of the scorer also learn each fold."""
        raise NotImplementedError

    @abstractmethod
    def logits(self, texts: Sequence[str]) -> Logits: ...

    def fit(self, data: TrainingSet, progress: Progress = no_progress) -> HeldOut:
        folds, self.passages = _folds(data, self._n_folds), Passages.of_columns(data)
        by_fold = self._train(data, folds, progress)
        rows = np.concatenate([held for _, held in folds[: len(by_fold)]])
        logits = [np.vstack(parts) for parts in zip(*by_fold, strict=True)]
        self._scalings = list(map(self._fit_scaling, logits, [t.y[rows] for t in data.targets]))
        self.pool = choose_pool([target.y for target in data.targets], data.seed)
        self._index = WordIndex(count_words(data.take(self.pool).texts, VERSION), VERSION)
        nearest = self._index.nearest(data.take(rows), data.groups[self.pool])
        order = np.argsort(rows)
        return HeldOut(rows[order], [own[order] for own in self._scaled(logits)], nearest[order])

    def _train(self, data: TrainingSet, folds: Folds, progress: Progress) -> list[Logits]:
        """Learn all rows, and give the held-out logits of each fold, or of the first ones."""
        untrained, by_fold = copy.deepcopy(self), list[Logits]()
        self.learn(data)
        for training, held in folds:
            progress("Fitting", len(by_fold) + 1, len(folds) + 1)
            by_fold.append([np.full((len(held), len(t.names)), -np.inf) for t in data.targets])
            # If all the rows were enough to learn from and these are too few, nothing is learnt.
            with suppress(ValueError):
                trial = copy.deepcopy(untrained)
                trial.learn(data.take(training))
                by_fold[-1] = trial.logits(data.take(held).texts) if len(held) else by_fold[-1]
        self.logits(data.texts[:1])  # some learners, such as k neighbours, only object here
        progress("Fitting", len(folds) + 1, len(folds) + 1)
        return by_fold

    def _fit_scaling(self, logits: np.ndarray, y: np.ndarray) -> Scaling:
        return fit_scaling(logits, y)

    def _scaled(self, logits: Logits) -> list[np.ndarray]:
        return list(map(Scaling.probabilities, self._scalings, logits))

    def score(self, texts: Sequence[str]) -> Scores:
        return Scores(self._scaled(self.logits(texts)), self._index.to_pool(texts))

    def similarity(self, texts: Sequence[str], others: Sequence[str]) -> np.ndarray:
        return self._index.between(texts, others)

    def _stored(self, model: State) -> State:
        """The state, given that of the subclass's own model."""
        scalings = [scaling.state() for scaling in self._scalings]
        shots = {"pool": self.pool, "passages": [column.state() for column in self.passages]}
        return {"model": model, "calibrations": scalings, **shots, **self._index.state()}

    def _restored(self, state: State) -> Self:
        self._scalings = [Scaling.from_state(scaling) for scaling in state["calibrations"]]
        self.pool, self._index = state["pool"], WordIndex.from_state(state)
        self.passages = [Passages.from_state(column) for column in state.get("passages", ())]
        return self


def _folds(data: TrainingSet, n_folds: int) -> Folds:
    """Disjoint random folds of the rows that tune. No duplicate of a fold's rows trains for it.

    Each fold costs a fit, so there are only as many as it takes to hold out enough rows.
    """
    tuning = data.tuning_rows()
    distinct, group = np.unique(data.groups[tuning], return_inverse=True)
    n_folds = max(n_folds, len(tuning) // _MAX_FOLD_ROWS)
    fold_of_row = np.random.default_rng(data.seed).permutation(len(distinct))[group] % n_folds
    folds = [tuning[fold_of_row == 0]]
    while len(folds) < min(n_folds, len(distinct)) and sum(map(len, folds)) < _ENOUGH_ROWS:
        folds.append(tuning[fold_of_row == len(folds)])
    return [(np.flatnonzero(~np.isin(data.groups, data.groups[held])), held) for held in folds]


def macro_f1(logits: np.ndarray, y: np.ndarray) -> float:
    """Of the top class or, for multi-label `y`, of the labels with a positive logit."""
    truth, predicted = (y, logits > 0) if y.ndim == 2 else (y[y >= 0], logits[y >= 0].argmax(1))
    return float(f1_score(truth, predicted, average="macro", zero_division=0)) if len(truth) else 0
