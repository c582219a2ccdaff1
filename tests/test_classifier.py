"""Fitting, sets and output rows, with no LLM."""

import numpy as np
import pandas as pd
import pytest

from shortlist import ShortlistClassifier, ShortlistError, load
from shortlist.errors import ShortlistWarning
from testbed.corpus import corpus, shots_of

TEXTS, LABELS = corpus(600)
NEW, NEW_LABELS = corpus(300, seed=1)


def lexical(**parameters):
    return ShortlistClassifier("lexical", **parameters)


@pytest.fixture(scope="module")
def clf():
    return lexical(coverage=0.9).fit(TEXTS, LABELS)


def test_the_six_columns_agree_with_the_other_methods(clf):
    frame, probabilities = clf.classify(NEW), clf.predict_proba(NEW)
    assert list(frame) == ["pred", "confidence", "set", "source", "failure", "review"]
    assert frame.pred.tolist() == clf.classes_[probabilities.argmax(axis=1)].tolist()
    assert frame.set.tolist() == clf.predict_set(NEW)
    assert np.allclose(probabilities.sum(axis=1), 1)
    assert (frame.confidence <= probabilities.max(axis=1) + 1e-6).all()
    for row, members in zip(probabilities, frame.set, strict=True):
        assert members == clf.classes_[np.argsort(-row)[: len(members)]].tolist()
    passed = frame[~frame.review]
    assert len(passed) and (passed.confidence >= 0.9).all()
    assert passed.set.tolist() == [[label] for label in passed.pred]


def test_a_row_does_not_depend_on_its_neighbours(clf):
    together = clf.classify(NEW)
    alone = pd.concat([clf.classify([text]) for text in NEW[:20]], ignore_index=True)
    pd.testing.assert_frame_equal(alone, together[:20], atol=2e-6)


@pytest.mark.parametrize("method", ["aps", "raps", "mondrian", "cross"])
def test_every_method_covers_and_survives_saving(method, tmp_path):
    model = lexical(coverage=0.8, conformal=method).fit(TEXTS, LABELS)
    model.save(tmp_path / "m")
    sets = load(tmp_path / "m").predict_set(NEW)
    assert sets == model.predict_set(NEW)
    assert np.mean([y in s for y, s in zip(NEW_LABELS, sets, strict=True)]) > 0.7


def test_a_coverage_out_of_reach_is_refused_with_its_cause():
    with pytest.raises(ShortlistError, match=r"19 calibration rows, and there are 6.*0\.857"):
        lexical(coverage=0.95).fit(TEXTS, LABELS, calibration=(NEW[:6], NEW_LABELS[:6]))
    singletons = [f"own {n}" if n % 5 == 0 else label for n, label in enumerate(LABELS)]
    with pytest.raises(ShortlistError, match=r"only example.*highest possible is 0\.[78]"):
        lexical(coverage=0.9).fit(TEXTS, singletons)
    assert lexical().fit(TEXTS, singletons).coverage_ <= 0.8


@pytest.mark.parametrize("labels", [["a", "b"], list("aabb"), list("abcdefgh"), list("aaaaaaab")])
def test_auto_never_refuses(labels):
    for seed in range(4):
        model = lexical(random_state=seed).fit(TEXTS[: len(labels)], labels)
        assert set(model.predict(NEW[:5])) <= set(labels)


def test_coverage_none_trains_on_every_row_and_gives_no_sets():
    model = lexical(coverage=None).fit(TEXTS, LABELS)
    frame = model.classify(NEW)
    assert model.report_["training_rows"] == len(TEXTS)
    assert not frame.set.map(len).any() and frame.review.all()


def test_confidence_allows_for_labels_never_seen():
    texts, labels = corpus(2400, classes=600, tail=0.9, signal=0.5)
    frame = lexical().fit(texts[:1200], labels[:1200]).classify(texts[1200:])
    assert 1 - np.isin(labels[1200:], labels[:1200]).mean() > 0.1
    assert frame.confidence.mean() == pytest.approx((frame.pred == labels[1200:]).mean(), abs=0.05)


def test_blank_and_odd_texts(clf):
    frame = clf.classify(["", "  ", None, float("nan"), 7, True, "\ud83d", NEW[0]])
    assert frame.failure.tolist() == ["no_text"] * 4 + [""] * 4
    assert frame.pred.isna().tolist() == [True] * 4 + [False] * 4
    assert frame.review[:4].all()
    assert clf.classify([]).shape == (0, 6)


def test_labels_keep_their_type_and_spelling():
    numbers = [int(label[1:]) for label in LABELS]
    assert lexical().fit(TEXTS, numbers).predict(NEW).dtype.kind == "i"
    messy = [f" {label.upper()}" if n % 7 == 0 else label for n, label in enumerate(LABELS)]
    model = lexical().fit([*TEXTS, "unlabelled", ""], [*messy, None, "c000"])
    assert model.classes_.tolist() == sorted(set(LABELS))
    assert model.report_["left_out"] == 2
    assert "'c000', 'C000' are one class" in " ".join(model.report_["notes"])


def test_labels_that_look_alike_are_named():
    (note,) = lexical().fit(TEXTS[:100], ["c000.", *LABELS[1:100]]).report_["notes"]
    assert "'c000' and 'c000.' are separate classes" in note


@pytest.mark.parametrize(
    ("parameters", "X", "y", "message"),
    [
        ({}, "one text", ["a"], "Wrap a single text"),
        ({}, TEXTS, LABELS[:5], "600 texts and 5 labels"),
        ({}, TEXTS, ["a"] * 600, "at least 2 classes"),
        ({}, TEXTS, [["a", "b"]] * 600, "multi_label=True"),
        ({}, ["x" * 1_000_001, "y"], ["a", "b"], "limit is 1,000,000"),
        ({"coverage": 90}, TEXTS, LABELS, "below 1.*not 90"),
        ({"coverage": {"hazard": 0.9}}, TEXTS, LABELS, "names 'hazard'"),
        ({"strategy": "best"}, TEXTS, LABELS, "'best'.*conf, all"),
        ({"descriptions": {"other": "x"}}, TEXTS, LABELS, "No description matches"),
    ],
)
def test_bad_input_names_the_value_and_the_fix(parameters, X, y, message):
    with pytest.raises(ShortlistError, match=message):
        lexical(**parameters).fit(X, y)


def test_linked_columns_come_out_as_pairs_that_training_saw():
    y = pd.DataFrame({"fine": LABELS, "coarse": [f"g{int(c[1:]) % 4}" for c in LABELS]})
    y["other"] = corpus(600, classes=3, seed=5)[1]
    model = lexical(coverage={"fine": 0.8}).fit(TEXTS, y)
    predicted = model.predict(NEW)
    assert model.report_["links"] == [["fine", "coarse"]]
    assert model.coverage_["fine"] == 0.8
    assert predicted.coarse.tolist() == [f"g{int(c[1:]) % 4}" for c in predicted.fine]
    for name, classes, probabilities in zip(
        y, model.classes_, model.predict_proba(NEW), strict=True
    ):
        assert classes[probabilities.argmax(axis=1)].tolist() == predicted[name].tolist()


def test_dates_make_the_newest_rows_the_calibration_rows():
    dates = pd.date_range("2020-01-01", periods=600)[::-1].strftime("%d/%m/%Y")
    model = lexical(coverage=0.8).fit(TEXTS, LABELS, dates=dates)
    assert model.model_.calibration_rows.texts == TEXTS[:90][::-1]
    assert 0.5 < model.report_["tasks"]["label"]["backtested_coverage"] <= 1


def test_calibrate_renews_only_the_thresholds():
    model = lexical(coverage=0.9).fit(TEXTS, LABELS)
    harder = corpus(300, seed=2, signal=0.15)
    probabilities, size = model.predict_proba(NEW), sum(map(len, model.predict_set(NEW)))
    model.calibrate(*harder)
    assert sum(map(len, model.predict_set(NEW))) > size
    assert (model.predict_proba(NEW) == probabilities).all()
    model.calibrate(NEW[:40], NEW_LABELS[:40], window=100)
    assert model.model_.calibration_rows.texts == harder[0][-60:] + NEW[:40]


def test_rows_that_were_trained_on_never_set_thresholds():
    model = lexical(coverage=0.9).fit(TEXTS, LABELS)
    sets = model.predict_set(NEW)
    with pytest.warns(ShortlistWarning, match="510 of the 600 calibration texts"):
        model.calibrate(TEXTS, LABELS)
    assert model.predict_set(NEW) == sets
    with pytest.raises(ShortlistError, match="All calibration texts are also training texts"):
        lexical().fit(TEXTS, LABELS, calibration=(TEXTS[:99], LABELS[:99]))


def test_loading_at_another_coverage_gives_its_sets(clf, tmp_path):
    clf.save(tmp_path / "m")
    expected = lexical(coverage=0.7).fit(TEXTS, LABELS).predict_set(NEW)
    assert load(tmp_path / "m", coverage=0.7).predict_set(NEW) == expected != clf.predict_set(NEW)
    with pytest.warns(ShortlistWarning, match="scorer has no effect"):
        load(tmp_path / "m", scorer="bow-svm")


def test_a_model_without_sets_says_so():
    model = lexical(coverage=None).fit(TEXTS, LABELS)
    with pytest.warns(ShortlistWarning, match="no coverage"):
        assert model.predict_set(NEW[:2]) == [[], []]
    with pytest.raises(ShortlistError, match="holds no calibration rows"):
        model.set_params(coverage=0.9).calibrate()


def test_mixed_up_texts_and_labels_are_refused():
    frame = pd.DataFrame({"title": TEXTS, "hazard": LABELS})
    with pytest.raises(ShortlistError, match="'hazard' is also among the text columns"):
        lexical().fit(frame, frame.hazard)
    with pytest.raises(ShortlistError, match="wrong way round"):
        lexical().fit(LABELS, TEXTS)


def test_foreign_texts_are_flagged_and_warned_of(clf):
    foreign = [f"completely unrelated sentence, no. {number}" for number in range(100)]
    with pytest.warns(ShortlistWarning, match="drift"):
        frame = clf.classify(foreign, details=True)
    assert (frame.reason == "unfamiliar").all()
    assert not clf.classify(NEW).attrs["summary"]["drift"]


def test_max_error_bounds_the_unreviewed_rows_or_says_why_not():
    new, truth = corpus(2000, seed=3)
    model = lexical(max_error=0.1).fit(TEXTS, LABELS, calibration=corpus(800, seed=2))
    frame = model.classify(new)
    assert 0.2 < 1 - frame.review.mean() < 1
    assert (frame.pred != truth)[~frame.review].mean() <= 0.1
    with pytest.warns(ShortlistWarning, match="at least 2995 calibration rows, and there are 800"):
        assert model.set_params(max_error=0.001).classify(new).review.all()


def test_a_second_fit_replaces_the_first():
    model = lexical().fit(TEXTS, LABELS).fit(NEW, NEW_LABELS)
    assert {text for prompt in model.prompts(TEXTS[:30]) for text, _ in shots_of(prompt)} <= set(
        NEW
    )
