"""The contract that every baseline scorer keeps, and what is particular to the classical ones."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from shortlist.errors import ShortlistError
from shortlist.scorers import make_scorer, restore_scorer
from tests.scorers.support import (
    AWKWARD,
    TEXTS,
    TOPICS,
    Y,
    assert_copes,
    assert_survives_storage,
    fitted,
    target,
)

LEARNERS = [
    "bow-svm",
    "bow-lr",
    "tfidf-svm",
    "tfidf-lr",
    pytest.param(LinearSVC(), id="bare"),
    pytest.param(make_pipeline(TfidfVectorizer(), LogisticRegression()), id="pipeline"),
]
SCORERS = [*LEARNERS, "random", "support"]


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
