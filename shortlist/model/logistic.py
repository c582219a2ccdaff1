"""A tiny logistic regression, for turning a few signals into one calibrated probability."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # loads its submodules when first used
from scipy.special import expit


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    clipped = np.clip(np.asarray(probabilities, dtype=np.float64), 1e-7, 1 - 1e-7)
    return np.log(clipped / (1 - clipped))


@dataclass(frozen=True)
class Logistic:
    weights: np.ndarray  # the intercept is last

    @classmethod
    def fit(cls, signals: np.ndarray, outcomes: np.ndarray, prior: np.ndarray) -> Self:
        """The weights stay near `prior` until the rows say otherwise."""
        design = np.column_stack([signals, np.ones(len(signals))])
        pull = np.append(np.full(signals.shape[1], 1.0), 0.01)

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logits, distance = design @ weights, weights - prior
            value = np.logaddexp(0, logits).sum() - logits @ outcomes + pull @ distance**2 / 2
            return value, design.T @ (expit(logits) - outcomes) + pull * distance

        return cls(scipy.optimize.minimize(loss, prior, jac=True, method="L-BFGS-B").x)

    def __call__(self, signals: np.ndarray) -> np.ndarray:
        return expit((signals * self.weights[:-1]).sum(axis=1) + self.weights[-1])
