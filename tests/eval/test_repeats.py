"""A comparison on rows that repeat each other measures what new texts will get."""

import numpy as np
import pandas as pd
import pytest

from shortlist import load
from shortlist.data.dataset import Dataset
from shortlist.eval import compare
from testbed.corpus import corpus

TEXTS, LABELS = corpus(400, classes=6)
NEW_TEXTS, NEW_LABELS = corpus(500, classes=6, seed=1)
COPIES = [*TEXTS, *TEXTS, *(f"{text[:-1]} (copy)" for text in TEXTS)]


def coverage_on_new_texts(folder):
    """Of the fold models, at 0.9, with the accuracy that the comparison states and the true one."""
    found = compare(COPIES, LABELS * 3, scorers="lexical", coverages=0.9, folds=3, output=folder)
    models = [load(path, coverage=0.9) for path in (folder / "models").iterdir()]
    rows = pd.concat(model.classify(NEW_TEXTS).assign(true=NEW_LABELS) for model in models)
    covered = [true in members for true, members in rows[["true", "set"]].to_numpy()]
    return np.mean(covered), found.results["accuracy"][0], (rows["pred"] == rows["true"]).mean()


def test_coverage_and_accuracy_hold_on_new_texts(tmp_path):
    coverage, stated, accuracy = coverage_on_new_texts(tmp_path)
    assert coverage > 0.84
    assert stated == pytest.approx(accuracy, abs=0.06)


def test_folds_of_single_rows_would_break_both(tmp_path, monkeypatch):
    monkeypatch.setattr(Dataset, "groups", lambda self, repeats="near": np.arange(len(self)))
    coverage, stated, accuracy = coverage_on_new_texts(tmp_path)
    assert coverage < 0.75
    assert stated > accuracy + 0.15


@pytest.mark.parametrize("split", ["folds", "date", "thesis"])
def test_a_group_of_repeats_has_one_role_and_counts_once(split):
    order = np.random.default_rng(0).permutation(len(COPIES))
    dates = pd.date_range("2020-01-01", periods=len(COPIES))[order] if split == "date" else None
    found = compare(COPIES, LABELS * 3, scorers="support", splits=split, dates=dates, folds=2)
    for fold in found.experiment.folds:
        held = np.concatenate([fold.calibration, fold.test]) % len(TEXTS)
        assert len(set(held)) == len(held)
        assert not set(held) & set(fold.training % len(TEXTS))
        assert len(fold.training) > len(set(fold.training % len(TEXTS)))
        if split == "date":
            assert dates[fold.training].max() < dates[fold.calibration].min()
            assert dates[fold.calibration].max() < dates[fold.test].min()
    assert set(found.results["rows"]) == {{"folds": 400, "date": 80, "thesis": 40}[split]}
