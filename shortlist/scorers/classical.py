"""The paper's traditional classifiers: bag of words or TF-IDF, with an SVM or a regression."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from shortlist.errors import require_choice
from shortlist.scorers.base import Progress, State, TrainingSet
from shortlist.scorers.baseline import BaselineScorer, Folds, Logits, macro_f1
from shortlist.scorers.linear import LinearModel, fit_one_against_rest
from shortlist.scorers.stems import BagOfStems

_C_VALUES = (1.0, 2.0, 0.5)  # the first wins a tie


class ClassicalScorer(BaselineScorer):
    """One linear model a class, with C and the penalty chosen for each task by macro-F1."""

    kind = "classical"

    def __init__(self, features: str = "bow", learner: str = "svm") -> None:
        require_choice("features", features, ("bow", "tfidf"))
        require_choice("learner", learner, ("svm", "lr"))
        self.features = features
        self.learner = learner

    def margins(self, texts: Sequence[str]) -> list[np.ndarray]:
        """(texts, classes) scores from 0 to 1 for each task, for the paper's min-max rule.

        These are each regression's own probability. An SVM has none, so it gives calibrated ones.
        """
        if self.learner == "lr":
            return [expit(logits) for logits in self.logits(texts)]
        return self.score(texts).probabilities

    def _train(self, data: TrainingSet, folds: Folds, progress: Progress) -> list[Logits]:
        choices = [self._candidates(data.seed)] * len(data.targets)
        n_fits, fits_done = len(data.targets) * (len(choices[0]) + len(folds)), count(1)

        def fit(rows: TrainingSet) -> Iterator[list[LinearModel]]:
            """Each task's model for each of its choices."""
            self._bag = BagOfStems.fit(rows.texts, idf=self.features == "tfidf")
            features = self._bag.transform(rows.texts)
            for learners, target in zip(choices, rows.targets, strict=True):
                models = []
                for each in learners:
                    models.append(fit_one_against_rest(each, features, target.y, len(target.names)))
                    progress("Fitting", next(fits_done), n_fits)
                yield models

        by_fold: list[Logits] = []
        for training, held in folds:
            fitted = list(fit(data.take(training)))
            unseen = self._bag.transform(data.take(held).texts)
            by_fold.append([])
            for task, target in enumerate(data.targets):
                tried = [model.logits(unseen) for model in fitted[task]]
                best = int(np.argmax([macro_f1(logits, target.y[held]) for logits in tried]))
                choices[task] = [choices[task][best]]  # so only the first fold searches
                by_fold[-1].append(tried[best])
        self._models = [model for (model,) in fit(data)]
        return by_fold

    def _candidates(self, seed: int) -> list[Any]:
        if self.learner == "svm":
            return [LinearSVC(C=c, dual=True, tol=0.01, random_state=seed) for c in _C_VALUES]
        return [
            LogisticRegression(C=c, l1_ratio=l1_ratio, solver="liblinear", random_state=seed)
            for l1_ratio in (0, 1)
            for c in _C_VALUES
        ]

    def logits(self, texts: Sequence[str]) -> Logits:
        features = self._bag.transform(texts)
        return [model.logits(features) for model in self._models]

    def state(self) -> State:
        parts = {"bag": self._bag.state(), "models": [model.state() for model in self._models]}
        return self._stored({"features": self.features, "learner": self.learner, **parts})

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = state["model"]
        self = cls(model["features"], model["learner"])
        self._bag = BagOfStems.from_state(model["bag"])
        self._models = [LinearModel.from_state(each) for each in model["models"]]
        return self._restored(state)
