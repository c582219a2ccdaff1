import numpy as np
import pytest
from scipy.special import softmax

from shortlist.teaching.spreading import Neighbourhood


def texts(sizes, follows_class=True, seed=0):
    """Vectors, a noisy scorer's probabilities that favour some classes, and the truth."""
    rng, classes = np.random.default_rng(seed), len(sizes)
    y = np.repeat(np.arange(classes), sizes)
    clusters = y if follows_class else rng.integers(5, size=len(y))
    vectors = rng.normal(size=(classes, 32))[clusters] + rng.normal(size=(len(y), 32))
    logits = 2.5 * np.eye(classes)[y] + rng.normal(size=(len(y), classes))
    return Neighbourhood.of(vectors), softmax(logits + rng.normal(0, 0.3, classes), axis=1), y


@pytest.mark.parametrize("sizes", [[30] * 20, [400, 100, *[8] * 18], [140, 60], [180, 10, 10]])
def test_a_large_class_is_not_cut_down_to_the_others(sizes):
    neighbourhood, probabilities, y = texts(sizes)
    found = neighbourhood.spread(probabilities, np.full(len(y), -1), 0, False).argmax(axis=1)
    assert (found == y).mean() > (probabilities.argmax(axis=1) == y).mean()
    assert (found == 0).sum() >= 0.95 * min(sizes[0], (probabilities.argmax(axis=1) == 0).sum())


def test_clusters_that_ignore_the_classes_are_not_put_before_labels():
    neighbourhood, probabilities, y = texts([400, 100, *[8] * 6], follows_class=False)
    assert neighbourhood.spread(probabilities, np.full(len(y), -1), 30, False) is None
