import numpy as np
import pandas as pd
import pytest

from shortlist import ShortlistClassifier, load
from shortlist.scorers.hybrid import examples
from testbed.cli import read, shortlist, summary_of, write_csv
from testbed.corpus import corpus, tagged

TEXTS, TRUTH = corpus(300, classes=6, signal=0.8, tail=0)
FLIPPED = [7, 50, 121, 200, 280]
LABELS = [
    f"c00{(int(label[1:]) + 1) % 6}" if row in FLIPPED else label for row, label in enumerate(TRUTH)
]


def audit(X, y, **parameters):
    return ShortlistClassifier("lexical", **parameters).audit(X, y)


@pytest.mark.parametrize("left_out_at_once", [None, 60])
def test_flipped_labels_come_first_with_their_true_label(left_out_at_once, monkeypatch):
    if left_out_at_once:  # as in a file too large for one pass
        monkeypatch.setattr(examples, "_HELD_OUT_ROWS", (1, left_out_at_once))
    found = audit(pd.Series(["", *TEXTS], index=range(999, 1300)), ["c001", *LABELS])
    first = found.head(len(FLIPPED))
    assert sorted(first.index - 1000) == sorted(first["audit_row"] - 2) == FLIPPED
    assert first["label_suggested"].tolist() == [TRUTH[row - 1000] for row in first.index]
    for _, row in first.iterrows():
        assert TEXTS[row["label_similar_row"] - 2] == row["label_similar"]
        assert LABELS[row["label_similar_row"] - 2] == row["label_suggested"]
    assert found["label_doubt"].is_monotonic_decreasing and len(found) < 15
    assert found.attrs["summary"]["tasks"]["label"]["same_classes"] == []


def test_repeats_neither_hide_an_error_nor_disagree_unseen():
    texts = [*TEXTS, *[TEXTS[7]] * 3, TEXTS[0].upper(), TEXTS[1], TEXTS[1]]
    other = [next(label for label in TRUTH if label != TRUTH[row]) for row in (0, 1)]
    found = audit(texts, [*LABELS, *[LABELS[7]] * 3, other[0], other[1], TRUTH[1]])
    assert {7, 300, 301, 302} <= set(found.index[:12])
    conflicts = found[found["label_reason"] == "conflicting_repeat"]
    # A tie lists both sides, and otherwise the minority is listed.
    assert conflicts["label_suggested"].to_dict() == {303: TRUTH[0], 0: other[0], 304: TRUTH[1]}
    assert conflicts.index[-1] == 0 and conflicts.loc[303, "label_similar_row"] == 1


def test_one_class_under_two_names_is_named():
    labels = ["twin" if label == "c002" and row % 2 else label for row, label in enumerate(TRUTH)]
    summary = audit(TEXTS, labels).attrs["summary"]
    assert summary["tasks"]["label"]["same_classes"] == [["c002", "twin"]]


def test_a_class_s_only_example_is_no_suspect_for_that_alone():
    found = audit([*TEXTS, "quite another matter"], [*LABELS, "rare"])
    assert 300 not in found.index[: len(FLIPPED)]


def test_each_task_is_judged_on_its_own_labelled_rows():
    second = [None if row % 3 == 1 else label for row, label in enumerate(TRUTH)]
    found = audit(TEXTS, pd.DataFrame({"noisy": LABELS, "clean": second})).head(len(FLIPPED))
    assert sorted(found.index) == FLIPPED
    assert found["clean_suggested"].isna().all() and found["noisy_suggested"].notna().all()


def test_a_missing_tag_is_suggested():
    texts, tags = tagged(400, 0)
    texts[0], tags.iloc[0] = corpus(1, 2, seed=1, signal=1, tail=-20.0)[0][0], 0
    found = audit(texts, tags, multi_label=True)
    assert 0 in found.index[:5] and found.loc[0, "labels_suggested"] == ["c001"]
    assert tags["c001"][found.loc[0, "labels_similar_row"] - 1]


def test_the_output_goes_back_into_fit(tmp_path):
    rows = zip(range(300), TEXTS, LABELS, strict=True)
    train, out = write_csv(tmp_path / "t.csv", ["id", "Title", "kind"], rows), tmp_path / "out.csv"
    usual = [train, "--text", "title", "--label", "kind", "--scorer", "lexical"]
    summary = summary_of("audit", *usual, "-o", out)
    found = read(out)
    assert list(found)[:3] == ["id", "Title", "kind"] and list(found)[-1] == "kind_checked"
    assert len(found) == summary["suspects"] and sorted(map(int, found["id"][:5])) == FLIPPED

    found.loc[:4, "kind_checked"] = found["kind_suggested"][:5]
    found.to_csv(out, index=False)
    assert "holds corrections" in shortlist("audit", *usual, "-o", out, status=2).stderr
    assert "would replace" in shortlist("audit", *usual, "-o", train, status=2).stderr
    assert "already has" in shortlist("audit", out, *usual[1:], "-o", "-", status=2).stderr
    shortlist("fit", *usual, "--corrections", out, "-o", tmp_path / "m")
    predictions = load(tmp_path / "m").predict(np.array(TEXTS)[FLIPPED])
    assert predictions.tolist() == [TRUTH[row] for row in FLIPPED]


def test_a_clean_file_gives_a_header_and_no_row(tmp_path):
    rows = zip(*corpus(60, classes=2, signal=1), strict=True)
    train = write_csv(tmp_path / "t.csv", ["text", "kind"], rows)
    printed = shortlist("audit", train, "--label", "kind", "--scorer", "lexical", "-o", "-")
    assert len(printed.stdout.splitlines()) == 1 and "0 suspects of 60" in printed.stderr
