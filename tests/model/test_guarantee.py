"""Coverage on new texts, with a scorer that remembers its rows and so shows any leak."""

import numpy as np
import pandas as pd
import pytest

from shortlist import ShortlistClassifier, ShortlistError
from shortlist.data.dataset import Origin
from shortlist.model.calibrating import calibrate
from shortlist.model.training import refit
from testbed.corpus import corpus

NEW, NEW_LABELS = corpus(500, classes=6, seed=99)
SEEDS = range(4)
SLACK = 0.06  # the calibration rows of four small fits leave a standard error of 0.025


def lexical(**parameters):
    return ShortlistClassifier("lexical", **{"coverage": 0.9} | parameters)


def coverage(clf, texts=NEW, labels=NEW_LABELS):
    return np.mean([y in s for y, s in zip(labels, clf.predict_set(texts), strict=True)])


def twice(texts, labels):
    return texts * 2, labels * 2


def oversampled(texts, labels):
    rare = [row for row, label in enumerate(labels) if label > "c001"] * 5
    return texts + [texts[row] for row in rare], labels + [labels[row] for row in rare]


def with_references(texts, labels):
    return [f"{text} [ref {n}]" for n, text in enumerate(texts * 3)], labels * 3


def forwarded_with_a_typo(texts, labels):
    return texts + [f"FW: {text[:20]}{text[21:]}" for text in texts], labels * 2


@pytest.mark.parametrize("mess", [twice, oversampled, with_references, forwarded_with_a_typo])
def test_coverage_holds_with_repeated_rows(mess):
    models = [lexical().fit(*mess(*corpus(300, classes=6, seed=seed))) for seed in SEEDS]
    assert np.mean([coverage(model) for model in models]) > 0.9 - SLACK
    assert all(model.report_["repeats"] == model.report_["rows"] - 300 for model in models)


def test_cross_conformal_coverage_holds_with_repeated_rows():
    clf = lexical(conformal="cross").fit(*with_references(*corpus(200, classes=6)))
    assert coverage(clf) > 0.9 - SLACK


def test_joint_coverage_holds_with_repeated_rows():
    found = []
    for seed in SEEDS:
        texts, labels = twice(*corpus(300, classes=6, seed=seed))
        clf = lexical(multi_label=True, guarantee="joint").fit(texts, [[y] for y in labels])
        found.append(coverage(clf))
    assert np.mean(found) > 0.9 - SLACK


def test_coverage_holds_on_long_tailed_data_with_unseen_classes():
    texts, labels = map(np.array, corpus(1500, classes=80, tail=1.4, signal=0.4))
    found, unseen = [], []
    for seed in range(20):
        train, test = np.split(np.random.default_rng(seed).permutation(1500)[:400], [160])
        clf = lexical(coverage=0.7, random_state=seed).fit(texts[train], labels[train])
        found.append(coverage(clf, texts[test], labels[test]))
        unseen.append(1 - np.isin(labels[test], labels[train]).mean())
    assert np.mean(unseen) > 0.05
    assert np.mean(found) >= 0.7 - 3 * np.std(found) / np.sqrt(20)


def test_correcting_the_flagged_training_rows_changes_no_set():
    texts, labels = map(np.array, corpus(400, classes=6))
    before = lexical().fit(texts, labels)
    flagged = before.classify(texts).review.to_numpy()
    after = lexical().fit(texts, labels, corrections=(texts[flagged], labels[flagged]))
    assert flagged.sum() > 30
    assert after.predict_set(NEW) == before.predict_set(NEW)


def test_a_correction_to_a_calibration_row_changes_its_label_and_leaves_it_there():
    train, (texts, labels) = corpus(300, classes=6), corpus(200, classes=6, seed=1)
    right = lexical().fit(*train, calibration=(texts, labels))
    mended = lexical().fit(*train, calibration=(texts, ["c000"] * 200), corrections=(texts, labels))
    assert mended.predict_set(NEW) == right.predict_set(NEW)


def test_calibrating_on_texts_learnt_as_corrections_is_refused():
    texts, labels = corpus(200, classes=6, seed=1)
    clf = lexical().fit(*corpus(300, classes=6), corrections=(texts[:60], labels[:60]))
    with pytest.raises(ShortlistError, match="learnt 60 of these 200 texts as corrections"):
        clf.calibrate(texts, labels)
    assert clf.calibrate(texts[57:], labels[57:]).report_["calibration_rows"] == 140


def test_calibrating_on_texts_that_an_llm_taught_limits_the_promise_to_their_file():
    model = lexical().fit(*corpus(300, classes=6)).model_
    taught = refit(model, model.rows(NEW[:50], NEW_LABELS[:50]).with_origin(Origin.LLM))
    warnings = calibrate(taught, model.rows(NEW[:200], NEW_LABELS[:200])).report["warnings"]
    assert any("taught the model 50 of these 200 texts" in warning for warning in warnings)
    warnings = calibrate(taught, model.rows(NEW[200:], NEW_LABELS[200:])).report["warnings"]
    assert not any("taught" in warning for warning in warnings)


def test_own_calibration_rows_that_repeat_training_rows_are_left_out():
    texts, labels = map(np.array, corpus(600, classes=6))
    first, second = np.split(np.random.default_rng(0).integers(600, size=900), [600])
    clf = lexical().fit(texts[first], labels[first], calibration=(texts[second], labels[second]))
    assert clf.report_["calibration_rows"] == len(set(second) - set(first))


def skewed(rows, seed):
    """Two in a hundred rows are positive, and their words say so only roughly."""
    texts, labels = corpus(rows, classes=15, seed=seed, signal=0.35)
    return texts, (np.array(labels) == "c014").astype(int)


def test_a_rare_class_is_not_sacrificed_to_the_average():
    clf, (texts, labels) = ShortlistClassifier("lexical").fit(*skewed(3000, 0)), skewed(4000, 1)
    positive = labels == 1
    assert coverage(clf, texts, labels) == pytest.approx(0.95, abs=0.025)
    assert coverage(clf, np.array(texts)[positive], labels[positive]) > 0.8
    for bound in (None, 0.05):
        frame = clf.set_params(max_error=bound).classify(texts)
        assert ((frame.pred == 0) & ~frame.review)[positive].mean() < 0.2
        assert frame.review.mean() < 0.4


def test_sets_nest_as_coverage_rises():
    clf, smaller = lexical().fit(*corpus(800, classes=10, tail=1.8)), [[]] * len(NEW)
    for level in (0.5, 0.7, 0.8, 0.9, 0.95):
        sets = clf.set_params(coverage=level).calibrate().predict_set(NEW)
        assert all(set(a) <= set(b) for a, b in zip(smaller, sets, strict=True))
        smaller = sets


@pytest.mark.parametrize("classes", [60, 400])
def test_auto_picks_half_or_more_or_else_no_sets(classes):
    texts, labels = corpus(400, classes=classes, signal=0.02, tail=0)
    clf = ShortlistClassifier("lexical").fit(texts, labels)
    assert clf.coverage_ is None or clf.coverage_ >= 0.5
    assert clf.coverage_ or "too few for even 50%" in clf.report_["warnings"][0]


def test_a_back_tested_shortfall_is_made_up_for():
    older, newer = corpus(1850, 6, 0, signal=0.5), corpus(150, 6, 1, signal=0.35)
    texts, labels = older[0] + newer[0], older[1] + newer[1]
    dates = pd.date_range("2015-01-01", periods=len(texts))
    clf = lexical(coverage=0.8).fit(texts, labels, dates=dates)
    assert clf.report_["tasks"]["label"]["backtested_coverage"] < 0.75
    assert coverage(clf, *corpus(800, 6, 2, signal=0.33)) > 0.77


def test_a_few_payees_with_references_give_sets_and_no_false_warning():
    payees = {"north rail": "travel", "quick taxi": "travel", "water board": "bills"}
    payees |= {"phone plan": "bills", "corner shop": "food", "green grocer": "food"}
    numbers = np.random.default_rng(0).integers(1000, 9999, size=(40, 6))
    texts = [f"{payee} {n}" for row in numbers for payee, n in zip(payees, row, strict=True)]
    labels = [*payees.values()] * 40
    clf = ShortlistClassifier("lexical").fit(texts[:72], labels[:72])
    assert not clf.report_["warnings"]
    assert clf.score(texts[72:], labels[72:]) == 1
    assert coverage(clf, texts[72:], labels[72:]) > 0.7
