"""The paper's traditional classifiers: bag of words or TF-IDF, with an SVM or a regression."""

from collections.abc import Sequence
from itertools import count
from typing import Any, Self

import numpy as np
from scipy.special import expit

from shortlist.errors import require_choice
from shortlist.scorers.base import Progress, State, Target, TrainingSet
from shortlist.scorers.baseline import BaselineScorer, HeldOutLogits
from shortlist.scorers.linear import LinearModel, fit_one_against_rest
from shortlist.scorers.stems import BagOfStems
from shortlist.scorers.tuning import held_out_folds, macro_f1, other_rows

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
            return [expit(logits) for logits in self._logits(texts)]
        return self.score(texts).probabilities

    def _train(self, data: TrainingSet, progress: Progress) -> HeldOutLogits:
        folds = held_out_folds(data.groups, data.seed)
        candidates = self._candidates(data.seed)
        n_fits = len(data.targets) * (len(candidates) + len(folds))
        fits_done = count(1)

        def fit(learner: Any, features: Any, target: Target, rows: Any) -> LinearModel:
            model = fit_one_against_rest(learner, features, target.y[rows], len(target.names))
            progress("Fitting", next(fits_done), n_fits)
            return model

        choices = [candidates] * len(data.targets)
        held_out: list[list[np.ndarray]] = [[] for _ in data.targets]
        for fold in folds:
            rows = other_rows(fold, len(data.texts))
            texts = [data.texts[row] for row in rows]
            bag = BagOfStems.fit(texts, idf=self.features == "tfidf")
            seen, unseen = bag.transform(texts), bag.transform([data.texts[row] for row in fold])
            for task, target in enumerate(data.targets):
                tried = [fit(each, seen, target, rows).logits(unseen) for each in choices[task]]
                best = int(np.argmax([macro_f1(logits, target.y[fold]) for logits in tried]))
                choices[task] = [choices[task][best]]  # so only the first fold searches
                held_out[task].append(tried[best])

        self._bag = BagOfStems.fit(data.texts, idf=self.features == "tfidf")
        features = self._bag.transform(data.texts)
        self._models = [
            fit(learner, features, target, slice(None))
            for (learner,), target in zip(choices, data.targets, strict=True)
        ]
        return np.concatenate(folds), [np.vstack(parts) for parts in held_out]

    def _candidates(self, seed: int) -> list[Any]:
        from sklearn.linear_model import LogisticRegression
        from sklearn.svm import LinearSVC

        if self.learner == "svm":
            return [LinearSVC(C=c, dual=True, tol=0.01, random_state=seed) for c in _C_VALUES]
        return [
            LogisticRegression(C=c, l1_ratio=l1_ratio, solver="liblinear", random_state=seed)
            for l1_ratio in (0, 1)
            for c in _C_VALUES
        ]

    def _logits(self, texts: Sequence[str]) -> list[np.ndarray]:
        features = self._bag.transform(texts)
        return [model.logits(features) for model in self._models]

    def _model_state(self) -> State:
        return {
            "features": self.features,
            "learner": self.learner,
            "bag": self._bag.state(),
            "models": [dict(vars(model)) for model in self._models],
        }

    @classmethod
    def _from_model_state(cls, state: State) -> Self:
        scorer = cls(state["features"], state["learner"])
        scorer._bag = BagOfStems(**state["bag"])
        scorer._models = [LinearModel(**fields) for fields in state["models"]]
        return scorer
