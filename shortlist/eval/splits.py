"""Which rows train, calibrate and test. Every set-up and every task gets the same.

The unit is a group of repeated texts. It has one role: all its rows train, or one of them
calibrates or tests.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shortlist.data.dataset import Dataset
from shortlist.data.split import one_of_each_group
from shortlist.errors import ShortlistError, option_name, require_choice
from shortlist.eval.options import CompareOptions

SPLITS = ("folds", "date", "thesis")
_MIN_TEXTS = 20
_CALIBRATION_SHARE, _NEWEST_SHARE, _THESIS_TEST_SHARE = 0.1, 0.2, 0.1
# Training, validation and calibration. Scorers tune out of fold, so validation rows lie idle.
_THESIS_SHARES = {"60/15/15/10": (60, 15, 15), "20/10/60/10": (20, 10, 60)}


class Fold(NamedTuple):
    kind: str  # folds of one kind have the same test rows between them, so they can be paired
    split: str
    number: int
    training: np.ndarray
    calibration: np.ndarray
    test: np.ndarray


def make_folds(
    dataset: Dataset, groups: np.ndarray, choices: CompareOptions, seed: int
) -> Iterator[Fold]:
    """With a sample, each kind of split tests on that many random rows in all."""
    usable, strata = dataset.usable(), _strata(dataset, choices.stratify)
    if len(units := one_of_each_group(groups, usable, seed)) < _MIN_TEXTS:
        raise ShortlistError(
            f"{len(units)} distinct texts have a label, and a comparison needs at least "
            f"{_MIN_TEXTS}. Label more rows."
        )
    if not 2 <= (folds := choices.folds) <= len(units):
        raise ShortlistError(f"{option_name('folds')} must be from 2 to {len(units)}, not {folds}.")
    usual = ["folds", "thesis"] if dataset.multi_label else ["folds"]
    kinds = choices.split or (usual if dataset.dates is None else ["date"])
    if ("date" in kinds) != (dataset.dates is not None):
        raise ShortlistError("The split 'date' and the rows' dates go together. Give both.")
    for kind in kinds:
        require_choice(option_name("split"), kind, SPLITS)
        if dataset.dates is not None and kind == "date":
            made = [_by_date(usable, groups, dataset.dates, seed)]
        else:
            made = [
                fold._replace(training=usable[np.isin(groups[usable], groups[fold.training])])
                for fold in _stratified(kind, units, strata, folds, seed)
            ]
        tested = np.unique(np.concatenate([fold.test for fold in made]))
        kept = np.random.default_rng(seed).permutation(tested)[: choices.sample]
        for fold in made:
            if len(test := np.intersect1d(fold.test, kept)):
                yield fold._replace(calibration=np.sort(fold.calibration), test=test)


def _strata(dataset: Dataset, stratify: Any) -> list[str]:
    if stratify is None:
        stratify = min(dataset.labels, key=lambda task: len(set(map(str, dataset.labels[task]))))
    if isinstance(stratify, str):
        require_choice("label column to stratify on", stratify, dataset.labels)
        stratify = dataset.labels[stratify]
    if len(strata := [str(stratum) for stratum in stratify]) != len(dataset):
        raise ShortlistError(f"There are {len(dataset)} texts and {len(strata)} strata.")
    return strata


def _stratified(
    kind: str, rows: np.ndarray, strata: list[str], folds: int, seed: int
) -> Iterator[Fold]:
    order = _by_stratum(rows, strata, seed)
    if kind == "thesis":
        test, rest = _spread(order, _THESIS_TEST_SHARE)
        for name, (training, validation, calibration) in _THESIS_SHARES.items():
            held, others = _spread(rest, calibration / (training + validation + calibration))
            trained, _ = _spread(others, training / (training + validation))
            yield Fold(kind, name, 1, trained, held, test)
        return
    for number in range(folds):
        tested = np.arange(len(order)) % folds == number
        # Shuffled anew, or every fold would calibrate on nearly the same rows.
        others = _by_stratum(order[~tested], strata, seed + 1 + number)
        held, trained = _spread(others, _CALIBRATION_SHARE)
        yield Fold(kind, kind, number + 1, trained, held, order[tested])


def _by_date(rows: np.ndarray, groups: np.ndarray, dates: np.ndarray, seed: int) -> Fold:
    """The oldest rows train, the next calibrate, and the newest test, by each group's first row."""
    order = np.random.default_rng(seed).permutation(rows)
    order = order[np.argsort(dates[order], kind="stable")]
    firsts = np.sort(np.unique(groups[order], return_index=True)[1])
    known = len(firsts) - round(_NEWEST_SHARE * len(firsts))
    _, held, test = np.split(firsts, [known - round(_CALIBRATION_SHARE * known), known])
    return Fold("date", "date", 1, np.sort(order[: held[0]]), order[held], order[test])


def _by_stratum(rows: np.ndarray, strata: list[str], seed: int) -> np.ndarray:
    """Shuffled, with each stratum's rows together. Evenly spaced picks are then stratified.

    scikit-learn's splitters refuse strata of one row, which long-tailed labels always have.
    """
    generator = np.random.default_rng(seed)
    order = generator.permutation(rows)
    codes, names = pd.factorize(pd.Series([strata[row] for row in order]))
    return order[np.argsort(generator.permutation(len(names))[codes], kind="stable")]


def _spread(order: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """That share of the rows, evenly spaced, and the others."""
    picked = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    return order[picked], order[~picked]
