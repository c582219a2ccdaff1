"""Whether an LLM still answers as it did when it was weighed, judged without labels.

A useful LLM mostly picks what the scorer finds plausible. A model swapped in behind the same name
may not, and the old weight would then do harm.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MARGIN = 0.8  # the agreement on new rows may be somewhat lower, with no change of model
_ALARM = 10.0  # in nats: a false alarm takes tens of thousands of questions
_GRID = np.linspace(0, 1, 21)


def _likelihood(agreement: float, prior: np.ndarray, pick: int) -> float:
    """Of the pick, against a random one, if that share of picks follows the scorer's odds."""
    return agreement * len(prior) * float(prior[pick] / max(prior.sum(), 1e-30)) + 1 - agreement


def fit_agreement(priors: Sequence[np.ndarray], picks: Sequence[int]) -> float:
    def fit(agreement: float) -> float:
        ratios = [_likelihood(agreement, *pair) for pair in zip(priors, picks, strict=True)]
        return float(np.log(np.maximum(ratios, 1e-9)).sum())

    return float(max(_GRID, key=fit))


@dataclass
class ChangeDetector:
    """Page's CUSUM test, of picks at random against picks that agree as before."""

    agreement: float
    statistic: float = 0.0

    def alarmed_by(self, prior: np.ndarray, pick: int) -> bool:
        surprise = -np.log(_likelihood(_MARGIN * self.agreement, prior, pick))
        self.statistic = max(0.0, self.statistic + surprise)
        return self.statistic > _ALARM
