"""What holds for scorers of every kind, and for those from outside the package."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.svm import LinearSVC

from shortlist import ShortlistClassifier
from shortlist.errors import ShortlistError
from shortlist.scorers import make_scorer, restore_scorer, saved_state
from shortlist.scorers.baseline import BaselineScorer
from shortlist.scorers.hybrid import LexicalScorer
from tests.scorers.support import TEXTS, TOPICS, Y, fitted, target, training_set

KINDS = ["lexical", "hybrid", "bow-svm", "support", pytest.param(LinearSVC(), id="estimator")]


class LastWord(BaselineScorer):
    def learn(self, data):
        (task,) = data.targets
        self.n_classes = len(task.names)
        self.classes = {text.split()[-1]: y for text, y in zip(data.texts, task.y, strict=True)}

    def logits(self, texts):
        found = [self.classes.get(text.split()[-1], -1) for text in texts]
        return [1.0 * np.equal.outer(found, range(self.n_classes))]


class Reversed(LexicalScorer):
    def score(self, texts):
        return super().score([text[::-1] for text in texts])


def test_a_scorer_from_outside_is_one_object_with_two_methods():
    clf = ShortlistClassifier(scorer=LastWord(), coverage=None).fit(TEXTS, np.array(list("ABC"))[Y])
    assert clf.predict(TOPICS).tolist() == ["A", "B", "C"]
    assert clf.predict_proba(TOPICS).max(axis=1).min() > 0.8


@pytest.mark.parametrize("own", [LastWord, Reversed])
def test_a_scorer_that_would_not_load_as_itself_is_not_saved(own):
    with pytest.raises(ShortlistError, match=f"{own.__name__}.*joblib"):
        saved_state(fitted(own())[0])


@pytest.mark.parametrize("spec", KINDS)
@pytest.mark.parametrize("n_tuning", [0, 1, 24])
def test_rows_that_do_not_tune_train_and_are_not_held_out(spec, n_tuning):
    data = training_set(TEXTS, target(Y), target(np.eye(3, dtype=bool)[Y]))
    scorer = make_scorer(spec)
    held_out = scorer.fit(replace(data, tunes=np.arange(len(Y)) < n_tuning))
    assert held_out.rows.tolist() == list(range(n_tuning))
    assert [own.shape for own in held_out.probabilities] == [(n_tuning, 3)] * 2
    for probabilities in scorer.score(TEXTS[-1:]).probabilities:
        assert probabilities[0, 2] == pytest.approx(probabilities.max())


@pytest.mark.parametrize("spec", ["lexical", "bow-svm"])
def test_rows_that_do_not_tune_leave_confidence_to_those_that_do(spec):
    """A machine's labels are consistent, where people's show that the text often misleads."""
    rng = np.random.default_rng(0)
    topic, tunes = rng.integers(3, size=1200), np.arange(1200) < 400
    y = np.where(tunes & (rng.random(1200) < 0.6), rng.integers(3, size=1200), topic)
    texts = [f"{TOPICS[each]} in lot {row}" for row, each in enumerate(topic)]
    scorer = make_scorer(spec)
    scorer.fit(replace(training_set(texts, target(y)), tunes=tunes))
    new = [f"{each} in lot {row}" for each in TOPICS for row in range(2000, 2020)]
    assert scorer.score(new).probabilities[0].max(axis=1).mean() == pytest.approx(0.6, abs=0.1)


PAIRS = [
    "👍 👎",
    "C++ C#",
    "C C++",
    "दिल दाल",
    "A+ A-",
    "+1 -1",
    "<5 >5",
    ":) :(",
    "£ ¥",
    "... ---",
]


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("spec", ["lexical", "support"])
def test_signs_that_carry_meaning_tell_texts_apart(spec, pair):
    texts = pair.split()
    scorer, _ = fitted(spec, texts, target([0, 1], 2))
    np.testing.assert_allclose(scorer.score(texts).similarity, np.eye(2), atol=0.4)


@pytest.mark.parametrize("spec", ["lexical", "support"])
def test_a_model_from_before_signs_counted_still_ignores_them(spec):
    kind, state = saved_state(fitted(spec)[0])
    del (state["columns"]["features"][0]["vocabulary"] if kind == "lexical" else state)["tokeniser"]
    assert restore_scorer(kind, state).similarity(["in C++"], ["in C#"]) == pytest.approx(1)
