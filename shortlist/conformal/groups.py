"""One threshold for each group of calibration rows, and the level that the group can reach."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shortlist.conformal.quantile import level_of, rank_for

# With no calibration row nothing can be promised, and a label enters where it is likelier than not.
_UNCALIBRATED_THRESHOLD = 0.5


@dataclass(frozen=True)
class GroupThreshold:
    threshold: float
    rank: int
    rows: int
    short: bool  # too rare for the coverage asked, so at the highest level that it can reach

    @classmethod
    def fit(cls, scores: np.ndarray, coverage: float, delta: float | None = None) -> Self:
        wanted = rank_for(len(scores), coverage, delta)
        rank = min(wanted, int(np.isfinite(scores).sum()))
        threshold = float(np.sort(scores)[rank - 1]) if rank else _UNCALIBRATED_THRESHOLD
        return cls(threshold, rank, len(scores), rank < wanted)

    def level(self, delta: float | None = None) -> float:
        return level_of(self.rank, self.rows, delta)
