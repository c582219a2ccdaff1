"""Which rows train and which calibrate. No other place gives a row its role.

The unit is a group of repeats, counted once. Groups are drawn uniformly: keeping rare classes for
training would hide the unseen labels that new rows will have.
"""

from dataclasses import dataclass

import numpy as np

from shortlist.data.dataset import Dataset, Origin
from shortlist.errors import ShortlistError

CALIBRATION_SHARE = 0.15
MAX_CALIBRATION_ROWS = 2_000


@dataclass(frozen=True)
class Roles:
    """Row numbers. A row in neither list repeats a calibration row, and lies idle."""

    training: np.ndarray
    calibration: np.ndarray  # one row of each group; oldest first, if they have dates
    groups: np.ndarray  # of all rows

    def __post_init__(self) -> None:
        held = self.groups[self.calibration]
        if len(np.unique(held)) < len(held) or np.isin(self.groups[self.training], held).any():
            raise AssertionError("A group of repeats has two roles.")


def one_of_each_group(groups: np.ndarray, rows: np.ndarray, seed: int) -> np.ndarray:
    """One of `rows` for each group among them, drawn at random. They keep their order."""
    order = np.random.default_rng(seed).permutation(len(rows))
    return rows[np.sort(order[np.unique(groups[rows[order]], return_index=True)[1]])]


def split(
    rows: Dataset,
    groups: np.ndarray,
    seed: int,
    *,
    share: float = CALIBRATION_SHARE,
    offered: np.ndarray | None = None,
    dates: np.ndarray | None = None,
) -> Roles:
    """Hold out that share of the sampled groups: at random, or the newest by `dates`.

    `offered` marks rows that the user set aside, which are then held out instead. One that repeats
    another sampled row lies idle, since it is no new text. A correction never decides a role: in a
    held group it does not train, and the group stays held. A review's random rows are held too.
    """
    sampled = rows.origins == Origin.SAMPLE
    if offered is not None:
        trained_on = np.isin(groups, groups[sampled & ~offered])
        held = one_of_each_group(groups, np.flatnonzero(offered & ~trained_on), seed)
        if offered.any() and not len(held):
            raise ShortlistError(
                "All calibration texts are also training texts, so the sets would cover new rows "
                "far less often than stated. Calibrate on rows that the model is not fitted on."
            )
    else:
        offered = np.zeros(len(rows), dtype=bool)
        held = np.random.default_rng(seed).permutation(
            one_of_each_group(groups, np.flatnonzero(sampled), seed)
        )
        if dates is not None:  # a group is as old as its first row
            first_seen = np.full(len(rows), np.datetime64("9999", "s"))
            np.minimum.at(first_seen, groups[: len(dates)], dates)
            held = held[np.argsort(first_seen[groups[held]], kind="stable")]
        held = held[len(held) - min(MAX_CALIBRATION_ROWS, round(share * len(held))) :]
    drawn = np.flatnonzero((rows.origins == Origin.DRAWN) & ~np.isin(groups, groups[sampled]))
    held = np.concatenate([held, one_of_each_group(groups, drawn, seed)])
    return Roles(np.flatnonzero(~offered & ~np.isin(groups, groups[held])), held, groups)


def cross_folds(rows: Dataset, groups: np.ndarray, seed: int, count: int) -> list[Roles]:
    """For cross-conformal sets: each sampled group calibrates in exactly one of the folds."""
    units = one_of_each_group(groups, np.flatnonzero(rows.origins == Origin.SAMPLE), seed)
    folds = np.random.default_rng(seed).permutation(len(units)) % count
    return [
        Roles(np.flatnonzero(~np.isin(groups, groups[held])), held, groups)
        for held in (units[folds == fold] for fold in range(min(count, len(units))))
    ]
