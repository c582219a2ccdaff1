"""Each method keeps its own guarantee, over 200 seeded splits."""

import numpy as np
import pytest
from crepes import ConformalClassifier
from scipy.special import expit, softmax

from shortlist.conformal import risk
from shortlist.conformal.drift import DriftReference
from shortlist.conformal.multilabel import BinaryRelevance, LabelPowerset, SharedThreshold
from shortlist.conformal.quantile import (
    hoeffding_slack,
    level_of,
    p_values,
    rank_for,
    rows_needed,
    threshold,
)
from shortlist.conformal.single import (
    CrossSets,
    MarginalSets,
    MondrianSets,
    cross_guarantee,
    true_scores,
)

SEEDS = range(200)
SHARES = 1 / np.arange(1, 31) ** 1.3 / (1 / np.arange(1, 31) ** 1.3).sum()


def long_tailed(generator, rows, unseen=0.03):
    y = generator.choice(len(SHARES), rows, p=SHARES)
    logits = generator.normal(size=(rows, len(SHARES))) + np.log(SHARES)
    logits[np.arange(rows), y] += 2
    return softmax(logits, axis=1), np.where(generator.random(rows) < unseen, -1, y)


def multi_labelled(generator, rows):
    shared = generator.normal(size=(rows, 1))
    probabilities = expit(shared + 2 * generator.normal(size=(rows, 4)) - [0, 1, 3, 6])
    return probabilities, generator.random(probabilities.shape) < probabilities


def hits(sets, y):
    return sets[np.arange(len(y)), y] & (y >= 0)


def assert_reaches(values, target, at_most=1.0):
    error = 3 * np.std(values) / np.sqrt(len(values))
    assert target - error <= np.mean(values) <= at_most + error


@pytest.mark.parametrize(("rows", "coverage"), [(19, 0.95), (50, 0.8), (333, 0.9), (99, 0.7)])
def test_sets_and_p_values_equal_those_of_crepes(rows, coverage):
    generator = np.random.default_rng(rows)
    (known, y), (new, _) = long_tailed(generator, rows, 0), long_tailed(generator, 200)
    oracle = ConformalClassifier().fit(true_scores(known, y))
    expected = oracle.predict_p(1 - new, smoothing=False)
    assert np.allclose(p_values(true_scores(known, y), 1 - new), expected)
    ours = MarginalSets.fit(known, y, coverage).sets(new)
    assert (ours == (expected > 1 - coverage + 1e-9)).all()


def test_sets_equal_those_of_mapie():
    from mapie.classification import SplitConformalClassifier
    from sklearn.datasets import make_classification
    from sklearn.linear_model import LogisticRegression

    X, y = make_classification(900, n_informative=8, n_classes=5, random_state=0)
    scorer = LogisticRegression().fit(X[:300], y[:300])
    oracle = SplitConformalClassifier(scorer, confidence_level=0.9).conformalize(
        X[300:599], y[300:599]
    )
    ours = MarginalSets.fit(scorer.predict_proba(X[300:599]), y[300:599], 0.9)
    expected = oracle.predict_set(X[600:])[1][:, :, 0]
    assert (ours.sets(scorer.predict_proba(X[600:])) == expected).all()


def test_the_threshold_is_infinite_just_below_the_rows_needed():
    for coverage in (0.5, 0.8, 0.9, 0.95, 0.99):
        for delta in (None, 0.05):
            rows = rows_needed(coverage, delta)
            assert threshold(np.arange(rows, dtype=float), coverage, delta) == rows - 1
            assert threshold(np.arange(rows - 1, dtype=float), coverage, delta) == np.inf


@pytest.mark.parametrize("method", ["lac", "aps", "raps"])
def test_marginal_coverage_holds_with_unseen_labels_as_misses(method):
    coverages = []
    for seed in SEEDS:
        generator = np.random.default_rng(seed)
        predictor = MarginalSets.fit(*long_tailed(generator, 150), 0.9, method)
        probabilities, y = long_tailed(generator, 300)
        coverages.append(hits(predictor.sets(probabilities), y).mean())
    assert_reaches(coverages, 0.9, at_most=0.91)


def test_with_delta_coverage_falls_short_that_rarely():
    scores = np.random.default_rng(0).random((2000, 120))
    true_coverage = np.array([threshold(row, 0.9, 0.05) for row in scores])
    assert 0.01 < (true_coverage < 0.9).mean() <= 0.05 + 0.015
    assert level_of(rank_for(120, 0.9, 0.05), 120, 0.05) >= 0.9


def test_mondrian_covers_each_common_class_and_the_pool():
    coverages = []
    for seed in SEEDS:
        generator = np.random.default_rng(seed)
        predictor = MondrianSets.fit(*long_tailed(generator, 400, 0.01), 0.8, SHARES)
        probabilities, y = long_tailed(generator, 1500, 0.01)
        covered = hits(predictor.sets(probabilities), y)
        group = np.where(y >= 0, predictor.group_of[y], 0)
        promised = [min(0.8, g.level()) for g in predictor.groups]
        coverages.append([covered[group == g].mean() - p for g, p in enumerate(promised)])
    assert np.shape(coverages)[1] > 5
    for margins in np.transpose(coverages):
        assert_reaches(margins, 0)


def test_cross_conformal_sets_cover_with_real_fold_models():
    coverages = []
    for seed in SEEDS:
        generator = np.random.default_rng(seed)
        y = generator.integers(4, size=260)
        X = generator.normal(size=(260, 4)) + 1.5 * np.eye(4)[y]
        folds, held_out, new = np.arange(60) % 5, np.zeros((60, 4)), []
        for fold in range(5):
            seen = np.flatnonzero(folds != fold)
            centres = np.array([X[seen][y[seen] == c].mean(axis=0) for c in range(4)])
            probabilities = softmax(-((X[:, None] - centres) ** 2).sum(axis=2) / 2, axis=1)
            held_out[folds == fold] = probabilities[:60][folds == fold]
            new.append(probabilities[60:])
        coverages.append(hits(CrossSets.fit(held_out, y[:60], folds, 0.9).sets(new), y[60:]).mean())
    assert np.mean(coverages) > cross_guarantee(0.9, 60, 5)
    assert_reaches(coverages, 0.89, at_most=0.93)


def test_the_adjustment_gives_the_thesis_table():
    slack = {62: 0.15543, 209: 0.08466, 259: 0.07605, 2294: 0.02555, 21515: 0.00834}
    assert {rows: round(hoeffding_slack(rows), 5) for rows in slack} == slack


def test_the_exact_bound_is_tighter():
    assert 1 - level_of(62, 62, 0.05) < 0.05
    for rows in (62, 259, 21515):
        assert level_of(rank_for(rows, 0.9), rows, 0.05) > 0.9 - hoeffding_slack(rows)


def test_binary_relevance_covers_each_label_at_its_promised_level():
    margins, short = [], []
    for seed in SEEDS:
        generator = np.random.default_rng(seed)
        predictor = BinaryRelevance.fit(*multi_labelled(generator, 300), 0.95)
        probabilities, y = multi_labelled(generator, 2000)
        sets = predictor.sets(probabilities)
        promised = [min(0.95, group.level()) for group in predictor.groups]
        margins.append((sets & y).sum(axis=0) / y.sum(axis=0) - promised)
        short.append([group.short for group in predictor.groups])
        assert (sets[:, 0] == (predictor.p_values(probabilities)[:, 0] > 0.05 + 1e-9)).all()
    assert np.mean(short, axis=0)[[0, 3]] == pytest.approx([0, 1], abs=0.05)
    for label in np.transpose(margins):
        assert_reaches(label, 0)


def test_joint_reproduction_and_powerset_keep_their_guarantees():
    joint, pairs, exact = [], [], []
    for seed in SEEDS:
        generator = np.random.default_rng(seed)
        known, (probabilities, y) = multi_labelled(generator, 150), multi_labelled(generator, 300)
        sets = SharedThreshold.joint(*known, 0.9).sets(probabilities)
        joint.append((sets >= y).all(axis=1).mean())
        pairs.append(
            SharedThreshold.instance_reproduction(*known, 0.9).sets(probabilities)[y].mean()
        )
        powerset = LabelPowerset.fit(*known, 0.9, multi_labelled(generator, 100)[1])
        is_true = (y[:, None] == powerset.labelsets).all(axis=2)
        found = (powerset.candidates(probabilities) & is_true).any(axis=1)
        assert (powerset.sets(probabilities) >= y)[found].all()
        exact.append(found.mean())
    assert_reaches(joint, 0.9, at_most=0.91)
    assert_reaches(pairs, 0.9, at_most=0.93)
    assert_reaches(exact, 0.9, at_most=0.91)


@pytest.mark.parametrize("overconfidence", [0.0, 0.01])
def test_a_certified_error_is_exceeded_in_at_most_five_percent_of_splits(overconfidence):
    def draw(generator, rows):
        confidence = generator.beta(5, 0.6, rows)
        return confidence, generator.random(rows) < confidence - overconfidence

    population = np.random.default_rng(999).beta(5, 0.6, 100_000)
    exceeded, automated = [], []
    for seed in SEEDS:
        generator = np.random.default_rng(seed)
        order = risk.testing_order(*draw(generator, 1000), 1000, 0.05)
        passed = population[
            population >= risk.certified_threshold(*draw(generator, 1000), order, 0.05)
        ]
        exceeded.append(len(passed) and 1 - passed.mean() + overconfidence > 0.05)
        automated.append(len(passed) / len(population))
    assert np.mean(exceeded) <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / len(SEEDS))
    assert np.mean(automated) > (0.1 if overconfidence else 0.6)


def test_drift_is_found_and_rarely_imagined():
    alarms = []
    for seed in SEEDS:
        generator = np.random.default_rng(seed)
        reference = DriftReference.fit(generator.normal(size=300))
        same = generator.normal(size=generator.integers(1, 400))
        alarms.append(reference.drifted(reference.count_below(same), len(same), 0.05))
        assert reference.drifted(reference.count_below(generator.normal(-1, size=200)), 200, 0.05)
    assert np.mean(alarms) <= 0.05
