"""One linear model a class, against the rest."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, vstack
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning

from shortlist.scorers.base import Stored, stored

# Dropping weights this small keeps a model of thousands of classes sparse.
_SMALLEST_WEIGHT = 1e-3


@dataclass(frozen=True)
class LinearModel(Stored):
    weights: csr_matrix = stored("weights")  # (features, classes)
    intercepts: np.ndarray = stored("intercepts")  # (classes,) -inf for a class with no example

    def logits(self, features: csr_matrix) -> np.ndarray:
        return (features @ self.weights).toarray() + self.intercepts


def fit_one_against_rest(
    learner: Any, features: csr_matrix, y: np.ndarray, n_classes: int
) -> LinearModel:
    """Fit a binary scikit-learn `learner` for each class. `y` is as in `Target`."""
    if y.ndim == 1:
        features, y = features[y >= 0], y[y >= 0]
    weights = [csr_matrix((1, features.shape[1]), dtype=np.float32)] * n_classes
    intercepts = np.full(n_classes, -np.inf)
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        config_context(assume_finite=True, skip_parameter_validation=True),
    ):
        for label in range(n_classes):
            positive = y[:, label] if y.ndim == 2 else y == label
            if not positive.any():
                continue
            if positive.all():
                intercepts[label] = np.log(len(positive) + 1)  # the odds by Laplace's rule
                continue
            learner.fit(features, positive)
            kept = np.where(np.abs(learner.coef_) >= _SMALLEST_WEIGHT, learner.coef_, 0)
            weights[label] = csr_matrix(kept, dtype=np.float32)
            intercepts[label] = learner.intercept_[0]
    return LinearModel(vstack(weights).T.tocsr(), intercepts)
