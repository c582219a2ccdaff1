"""Tables and label columns as people have them, through the commands."""

import json

import pandas as pd
import pytest

from shortlist import ShortlistClassifier
from shortlist.errors import ShortlistError
from testbed.cli import read, shortlist, summary_of, write_csv

WORDS = {"price": "too dear", "staff": "rude clerk", "late": "slow parcel"}
SETS = [
    ["price"],
    ["staff"],
    ["late"],
    ["price", "late"],
    ["staff", "late"],
    ["staff", "price"],
] * 6
TEXTS = [f"{' and '.join(map(WORDS.get, s))} {'abcdef'[i // 6] * 4}" for i, s in enumerate(SETS)]
FIT = ["--scorer", "bow-svm", "--coverage", "none"]


def test_encoding_and_no_header_hold_for_every_command(tmp_path):
    train, model, out = tmp_path / "train.csv", tmp_path / "model", tmp_path / "out.csv"
    lines = [
        f"{i};{text} é;{labels[0]}\n"
        for i, (text, labels) in enumerate(zip(TEXTS, SETS, strict=True))
    ]
    train.write_text("".join(lines), "cp850")
    reading, columns = ["--encoding", "cp850", "--no-header"], ["--text", 2, "--label", 3]
    summaries = [
        summary_of("fit", train, *reading, *columns, "--scorer", "lexical", "-o", model),
        summary_of("classify", model, train, *reading, "-o", out),
        summary_of("evaluate", model, train, *reading),
        summary_of("calibrate", model, train, *reading, "-o", tmp_path / "other"),
        summary_of(
            "compare", train, *reading, *columns, *FIT[:2], "--folds", 2, "-o", tmp_path / "c"
        ),
    ]
    assert all("read as CP850" in summary["notes"][0] for summary in summaries)
    assert read(out)["2"].tolist() == [f"{text} é" for text in TEXTS]
    assert "--no-header" in shortlist("classify", model, train, "-o", "-", status=2).stderr


@pytest.mark.parametrize(
    "write",
    [", ".join, " ".join, lambda labels: json.dumps([int(name in labels) for name in WORDS])],
    ids=["commas", "spaces", "vectors"],
)
def test_labels_are_read_later_as_they_were_in_training(tmp_path, write):
    rows = [[text, write(labels)] for text, labels in zip(TEXTS, SETS, strict=True)]
    train = write_csv(tmp_path / "train.csv", ["text", "tags"], rows)
    test = write_csv(tmp_path / "test.csv", ["text", "tags"], rows[3:4])
    shortlist("fit", train, "--label", "tags", "--multi-label", *FIT, "-o", tmp_path / "model")
    (task,) = summary_of("evaluate", tmp_path / "model", test)["tasks"].values()
    assert (len(task["classes"]), task["subset_accuracy"]) == (3, 1)
    X, y = pd.DataFrame(rows).T.to_numpy()
    clf = ShortlistClassifier("bow-svm", multi_label=True, coverage=None).fit(X, pd.Series(y))
    assert clf.score(X[3:4], y[3:4]) == 1


def test_a_stored_joiner_splits_a_cell_with_an_unseen_label():
    clf = ShortlistClassifier("support", multi_label=True).fit(TEXTS, list(map(", ".join, SETS)))
    assert clf.model_.rows(["a"], ["late, lost"]).labels == {"labels": [["late", "lost"]]}


def test_labels_that_are_true_on_every_row_are_refused():
    with pytest.raises(ShortlistError, match="Every row has the same labels"):
        ShortlistClassifier("support", multi_label=True).fit(TEXTS, ["a|b"] * len(TEXTS))


def test_one_item_lists_make_a_single_label_task():
    y = pd.Series([labels if len(labels) == 1 else [] for labels in SETS])
    assert list(ShortlistClassifier("support").fit(TEXTS, y).classes_) == sorted(WORDS)


@pytest.mark.parametrize(("known", "given"), [(110, "0110"), ("0110", 110), ("0110", "110")])
def test_a_code_matches_with_or_without_its_zeros(known, given):
    model = ShortlistClassifier("support").fit(TEXTS, [known, type(known)(2341)] * 18).model_
    assert model.rows(["a", "b"], [given, "0111"]).labels == {"label": [known, "0111"]}


def test_a_bad_date_after_unlabelled_rows_names_its_own():
    with pytest.raises(ShortlistError, match="Row 4: 'soon'"):
        ShortlistClassifier("support").fit(
            TEXTS[:4], [None, None, "a", "b"], dates=["", "", "2024", "soon"]
        )
