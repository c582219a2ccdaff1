"""Small training sets, and checks that every scorer must pass. The texts are model-written."""

import pickle

import numpy as np
from scipy.sparse import csr_matrix

from shortlist.scorers import make_scorer, restore_scorer, saved_state
from shortlist.scorers.base import Target, TrainingSet

TOPICS = ["glass shards", "listeria bacteria", "undeclared peanuts"]
TEXTS = [f"batch {number} recalled over {topic}" for topic in TOPICS for number in range(12)]
Y = np.repeat([0, 1, 2], 12)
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
    kind, state = saved_state(scorer)
    assert_storable(state)
    before = scorer.score(TOPICS)
    for copy in (restore_scorer(kind, state), pickle.loads(pickle.dumps(scorer))):
        after = copy.score(TOPICS)
        np.testing.assert_allclose(np.hstack(after.probabilities), np.hstack(before.probabilities))
        np.testing.assert_array_equal(after.similarity, before.similarity)
        np.testing.assert_array_equal(copy.pool, scorer.pool)
