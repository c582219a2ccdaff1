"""The contract that every baseline scorer keeps, and what is particular to the classical ones."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from shortlist.errors import ShortlistError
from shortlist.scorers import make_scorer, restore_scorer
from shortlist.scorers.base import Target, TrainingSet

TOPICS = ["glass shards", "listeria bacteria", "undeclared peanuts"]
TEXTS = [f"batch {number} recalled over {topic}" for topic in TOPICS for number in range(12)]
Y = np.repeat([0, 1, 2], 12)
LEARNERS = [
    "bow-svm",
    "bow-lr",
    "tfidf-svm",
    "tfidf-lr",
    pytest.param(LinearSVC(), id="bare"),
    pytest.param(make_pipeline(TfidfVectorizer(), LogisticRegression()), id="pipeline"),
]
SCORERS = [*LEARNERS, "random", "support"]
AWKWARD = {
    "one row": (["glass"], [0], 1),
    "one example a class": (TOPICS, [0, 1, 2], 3),
    "two classes": (TEXTS[:24], Y[:24], 2),
    "one text throughout": (["glass"] * 4, [0, 1, 0, 1], 2),
    "one labelled row": (TOPICS, [-1, 1, -1], 2),
    "no labelled row": (TOPICS, [-1, -1, -1], 2),
    "labels always and never true": (TOPICS, [[True, False, n == 0] for n in range(3)], 3),
    "one label": (TOPICS, [[True], [False], [False]], 1),
}


def target(y, n_classes=3, names=None):
    names = names or [f"class {number}" for number in range(n_classes)]
    return Target(tuple(names), ("",) * len(names), np.array(y))


def training_set(texts, *targets, seed=0):
    return TrainingSet(texts, targets, np.unique(texts, return_inverse=True)[1], seed)


def fitted(spec, texts=TEXTS, *targets, seed=0):
    scorer = make_scorer(spec)
    return scorer, scorer.fit(training_set(texts, *(targets or [target(Y)]), seed=seed))


def assert_storable(value):
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            assert_storable(part)
    elif isinstance(value, np.ndarray):
        assert value.dtype.kind in "biuf"
    else:
        assert isinstance(value, str | int | float | bytes | csr_matrix | None)


def assert_copes(spec, texts, y, n_classes):
    task = target(y, n_classes)
    scorer, held_out = fitted(spec, texts, task)
    for probabilities in (*held_out.probabilities, *scorer.score(["ζζζ", "?!"]).probabilities):
        assert probabilities.shape[1] == n_classes
        assert ((probabilities >= 0) & (probabilities <= 1)).all()
        assert task.multi_label or np.allclose(probabilities.sum(axis=1), 1)


def assert_survives_storage(scorer):
    state = scorer.state()
    assert_storable(state)
    before = scorer.score(TOPICS)
    for copy in (restore_scorer(scorer.kind, state), pickle.loads(pickle.dumps(scorer))):
        after = copy.score(TOPICS)
        np.testing.assert_allclose(np.hstack(after.probabilities), np.hstack(before.probabilities))
        np.testing.assert_array_equal(after.similarity, before.similarity)
        np.testing.assert_array_equal(copy.pool, scorer.pool)


@pytest.mark.parametrize("spec", LEARNERS)
def test_single_and_multi_label_tasks_are_learnt_together(spec):
    partly_labelled = np.where(np.arange(len(Y)) % 4 == 0, -1, Y)
    labels = np.eye(4, dtype=bool)[Y]
    scorer, _ = fitted(spec, TEXTS, target(partly_labelled, 4), target(labels, 4))
    single, multi = scorer.score([f"batch 99 recalled over {t}" for t in TOPICS]).probabilities
    np.testing.assert_array_equal(single > 0.5, np.eye(3, 4))
    np.testing.assert_array_equal(multi > 0.5, np.eye(3, 4))
    assert not single[:, 3].any() and not multi[:, 3].any()


@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize("spec", SCORERS)
def test_awkward_data_gives_valid_probabilities(spec, case):
    assert_copes(spec, *AWKWARD[case])


@pytest.mark.parametrize("spec", SCORERS)
def test_a_stored_scorer_gives_the_same_scores(spec):
    assert_survives_storage(fitted(spec, TEXTS, target(Y), target(np.eye(4, dtype=bool)[Y], 4))[0])


@pytest.mark.parametrize("spec", SCORERS)
def test_a_row_does_not_depend_on_its_neighbours(spec):
    scorer, _ = fitted(spec)
    alone, together = scorer.score(TOPICS[1:2]), scorer.score(TOPICS)
    np.testing.assert_allclose(alone.probabilities[0][0], together.probabilities[0][1])
    np.testing.assert_array_equal(alone.similarity[0], together.similarity[1])


@pytest.mark.parametrize("spec", SCORERS)
def test_duplicates_are_held_out_together(spec):
    _, held_out = fitted(spec, [*TEXTS, *["mould"] * 5], target([*Y, *[3] * 5], 4))
    np.testing.assert_array_equal(held_out.rows, np.arange(41))
    assert not held_out.probabilities[0][-5:, 3].any()
    assert not held_out.nearest[-5:].any()
    assert (held_out.nearest[:-5] > 0.3).all()


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("spec", ["bow-svm", "tfidf-lr"])
def test_confidence_matches_the_noise_in_the_labels(spec, multi_label):
    rng = np.random.default_rng(0)
    topic = rng.integers(3, size=1500)
    y = np.where(rng.random(1500) < 0.7, topic, (topic + rng.integers(1, 3, size=1500)) % 3)
    texts = [f"{TOPICS[each]} in lot {rng.integers(10)} of {rng.integers(10)}" for each in topic]
    scorer, _ = fitted(spec, texts, target(np.eye(3, dtype=bool)[y] if multi_label else y))
    assert scorer.score(texts).probabilities[0].max(axis=1).mean() == pytest.approx(0.7, abs=0.05)


def test_similarity_is_one_for_equal_texts_and_zero_for_unrelated_ones():
    scorer, _ = fitted("support")
    texts = [TEXTS[0], "unheard words", "?!"]
    np.testing.assert_allclose(scorer.similarity(texts, texts), np.eye(3), atol=1e-6)
    to_pool = scorer.score(texts).similarity
    assert to_pool.dtype == np.float32
    np.testing.assert_allclose(to_pool, scorer.similarity(texts, TEXTS), atol=1e-6)
    assert scorer.similarity(texts, []).shape == (3, 0)


def test_a_large_pool_is_capped_at_the_expense_of_large_classes():
    y = np.repeat([0, 1, 2], [21_000, 500, 1])
    scorer, held_out = fitted("support", [f"row{n}" for n in range(len(y))], target(y))
    assert np.bincount(y[scorer.pool]).tolist() == [19_499, 500, 1]
    assert 1_000 <= len(held_out.rows) < len(y)


def test_inflections_share_a_stem():
    scorer, _ = fitted("bow-svm")
    first, second = scorer.margins(["Peanut, recalling", "peanuts, recalled"])[0]
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("spec", ["bow-svm", "tfidf-lr"])
def test_margins_serve_the_min_max_rule(spec):
    margins = fitted(spec, TEXTS, target(Y, 4))[0].margins(TEXTS)[0]
    scaled = (margins - margins.min(axis=1, keepdims=True)) / np.ptp(margins, axis=1, keepdims=True)
    np.testing.assert_array_equal(scaled > 0.5, np.eye(4)[Y])


def test_support_gives_the_class_shares():
    scorer, _ = fitted("support", ["a", "b", "c", "d", "e"], target([0, 0, 0, 1, -1]))
    np.testing.assert_allclose(scorer.score(["z"]).probabilities[0], [[0.75, 0.25, 0]])


def test_random_is_uniform_and_fixed_by_seed_and_text():
    texts = [str(number) for number in range(2000)]
    first, again, other = (fitted("random", seed=s)[0].margins(texts)[0] for s in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first != other).all()
    assert np.quantile(first, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.03)


@pytest.mark.parametrize("spec", ["svm", "encoder", "encoder:", "bow-svm:x", None, LinearSVC])
def test_a_bad_scorer_is_refused_by_name(spec):
    with pytest.raises(ShortlistError, match=getattr(spec, "__name__", str(spec))):
        make_scorer(spec)


def test_an_unknown_stored_kind_is_refused():
    with pytest.raises(ShortlistError, match="Upgrade"):
        restore_scorer("future", {})


def test_a_scorer_that_is_given_is_copied():
    given = make_scorer("bow-svm")
    fitted(given)
    assert not hasattr(given, "pool")


def test_heavy_libraries_are_imported_only_when_used():
    code = (
        "import sys; from shortlist.scorers import make_scorer;"
        "make_scorer('support'); make_scorer('encoder:x');"
        "assert not {'torch', 'nltk', 'skops'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("spec", ["lexical", "hybrid", "hybrid:Xenova/all-MiniLM-L6-v2"])
def test_the_default_scorers_are_made_and_restored_by_name(spec):
    scorer, _ = fitted(spec)
    restored = restore_scorer(scorer.kind, scorer.state())
    assert restored.kind == spec.partition(":")[0]
    assert restored.score(TOPICS).probabilities[0].argmax(axis=1).tolist() == [0, 1, 2]
