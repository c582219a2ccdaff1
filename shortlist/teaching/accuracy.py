"""How many of a file's unanswered texts the model labels rightly, judged from random rows."""

from dataclasses import dataclass

import numpy as np

CONFIDENCE = 0.95
FEWEST_ROWS = 10


@dataclass(frozen=True)
class Accuracy:
    estimate: float
    low: float
    high: float
    random_rows: int


def remaining_accuracy(
    right: int, wrong: int, unsure: int, remaining: int, unknown: int = 0
) -> Accuracy | None:
    """An exact interval for the texts that were not drawn; None while it would say nothing.

    Of a uniform draw, the model has so many `right` and `wrong`; the person skipped `unsure` ones,
    which each bound takes at their worst. `remaining` texts could have been drawn, and were not.
    Of `unknown` further ones the draw says nothing, so they too are taken at their worst.
    """
    total = remaining + unknown + unsure
    if right + wrong < FEWEST_ROWS or not total:
        return None
    fewest = _fewest_successes(right, wrong + unsure, remaining)
    most = total - _fewest_successes(wrong, right + unsure, remaining)
    expected = remaining * right / (right + wrong) + (unknown + unsure) / 2
    likely = min(max(expected, fewest), most)
    return Accuracy(likely / total, fewest / total, most / total, right + wrong)


def _fewest_successes(successes: int, failures: int, further: int) -> int:
    """The lower bound for `further` trials: a quantile of BetaBinomial(successes, failures + 1).

    It inverts the hypergeometric test, as Clopper and Pearson's bound inverts the binomial.
    """
    if not successes:
        return 0
    x = np.arange(further, dtype=np.float64)
    ratios = (further - x) * (x + successes) / ((x + 1) * (further - x + failures))
    logs = np.concatenate([[0.0], np.cumsum(np.log(ratios))])
    below = np.cumsum(np.exp(logs - logs.max()))
    return int(np.searchsorted(below, below[-1] * (1 - CONFIDENCE) / 2, side="right"))
