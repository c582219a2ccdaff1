"""Whether a batch scores lower than the calibration rows did."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

_BINS = 20
# A million rows would make any shift significant, also one too small to matter.
_SMALLEST_SHIFT = 0.1


@dataclass(frozen=True)
class DriftReference:
    """A one-sided Kolmogorov-Smirnov test on bins, whose counts add up over chunks and workers."""

    edges: np.ndarray
    share_below: np.ndarray
    rows: int

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        if not len(values):
            return cls(np.zeros(0), np.zeros(0), 0)
        edges = np.quantile(values, np.arange(1, _BINS) / _BINS)
        return cls(edges, (values[:, None] < edges).mean(axis=0), len(values))

    def count_below(self, values: np.ndarray) -> np.ndarray:
        return (values[:, None] < self.edges).sum(axis=0)

    def drifted(self, count_below: np.ndarray, rows: int, alpha: float) -> bool:
        if not rows or not self.rows:
            return False
        shift = float(np.max(count_below / rows - self.share_below))
        effective_rows = rows * self.rows / (rows + self.rows)
        return shift >= _SMALLEST_SHIFT and math.exp(-2 * effective_rows * shift**2) <= alpha
