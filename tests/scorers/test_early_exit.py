"""`hybrid` skips the encoder where the n-grams are sure. The texts are synthetic."""

from dataclasses import replace
from hashlib import sha256

import numpy as np
import pytest

from shortlist.data.dataset import Origin
from shortlist.scorers import restore_scorer, saved_state
from shortlist.scorers.hybrid import HybridScorer
from testbed.corpus import corpus
from tests.scorers.support import target, training_set

CLASSES, ROWS = 8, 2_200


class Encoder:
    """Sums a random vector for each word, and adds one for the label if it is `told` the text's."""

    def __init__(self, told=None):
        self.told, self.seen = told or {}, []

    def __call__(self, model, texts):
        self.seen += texts
        return np.array([sum(map(self.vector, self.words(text))) for text in texts])

    def words(self, text):
        return text.split() + ([f"class{self.told[text]}"] * 20 if text in self.told else [])

    def vector(self, word):
        return np.unpackbits(np.frombuffer(sha256(word.encode()).digest(), np.uint8)) - 0.5


def rows(count, seed):
    texts, labels = corpus(count, CLASSES, seed, signal=0.5, tail=0)
    return texts, np.array([int(label[1:]) for label in labels])


def fit(texts, y, encoder, **changes):
    scorer = HybridScorer("openai:words")
    data = replace(training_set(texts, target(y, CLASSES)), server=encoder, **changes)
    return scorer, scorer.fit(data)


def encoded(scorer, encoder, texts):
    scorer.cache, encoder.seen = None, []
    scorer.score(texts)
    return np.isin(texts, encoder.seen)


def arrays(scores):
    return np.hstack([scores.similarity, *scores.probabilities])


@pytest.fixture(scope="module")
def fitted():
    encoder = Encoder()
    return *fit(*rows(ROWS, 0), encoder), encoder


def test_sure_texts_are_not_encoded_and_are_right(fitted):
    (scorer, _, encoder), (texts, y) = fitted, rows(600, 1)
    skipped = ~encoded(scorer, encoder, texts)
    assert 0.3 < skipped.mean() < 1
    assert (scorer.score(texts).probabilities[0].argmax(axis=1) == y)[skipped].mean() > 0.95


def test_a_sure_text_far_from_all_examples_is_encoded(fitted):
    (scorer, _, encoder), (texts, _) = fitted, rows(100, 1)
    strange = " ".join(f"q{n}z{n * 7}" for n in range(30))
    assert encoded(scorer, encoder, [f"{text} {strange}" for text in texts]).all()


def test_skipped_texts_keep_the_scale_of_similarity(fitted):
    (scorer, held_out, encoder), (texts, _) = fitted, rows(600, 1)
    skipped = ~encoded(scorer, encoder, texts)
    own, full = scorer.score(texts).similarity, scorer.pool_similarity(texts)
    np.testing.assert_array_equal(own[~skipped], full[~skipped])
    assert abs((own.max(axis=1) - full.max(axis=1))[skipped].mean()) < 0.02
    assert abs(own.max(axis=1).mean() - held_out.nearest.mean()) < 0.02


def test_a_row_is_the_same_alone_and_after_saving(fitted):
    (scorer, _, encoder), (texts, _) = fitted, rows(60, 2)
    together, copy = arrays(scorer.score(texts)), restore_scorer(*saved_state(scorer))
    copy.connect(encoder)
    np.testing.assert_array_equal([arrays(copy.score([text]))[0] for text in texts], together)
    assert arrays(scorer.score([])).shape == (0, together.shape[1])


def test_every_text_is_encoded_where_the_encoder_knows_better():
    (texts, y), (new, _) = rows(ROWS, 0), rows(100, 1)
    y[::50] = (y[::50] + 1) % CLASSES  # which no n-gram foretells
    encoder = Encoder(dict(zip(texts, y, strict=True)))
    assert encoded(fit(texts, y, encoder)[0], encoder, new).all()


@pytest.mark.parametrize(
    "changes", [{"coverage": 0.99}, {"origins": np.where(np.arange(ROWS) < 50, Origin.LLM, 0)}]
)
def test_high_coverage_and_machine_labels_keep_the_encoder(changes):
    encoder = Encoder()
    assert encoded(fit(*rows(ROWS, 0), encoder, **changes)[0], encoder, rows(100, 1)[0]).all()
