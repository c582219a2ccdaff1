import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shortlist.teaching.selection import doubts, most_teaching


def by_cluster(clusters):
    return lambda rows, others: (clusters[rows, None] == clusters[others]).astype(float)


def test_each_doubtful_cluster_is_asked_about_once_and_the_largest_first():
    clusters = np.repeat([0, 1, 2, 3], [1, 30, 10, 50])
    doubt = np.array([1.0, 0.8, 0.8, 0.01])[clusters]
    assert clusters[most_teaching(doubt, 3, by_cluster(clusters))].tolist() == [1, 2, 0]
    assert clusters[most_teaching(doubt, 2, by_cluster(clusters), answered=[5])].tolist() == [2, 0]


@given(st.integers(0, 250), st.integers(0, 250), st.integers(0, 99))
def test_every_open_row_can_be_chosen_and_none_twice(rows, count, seed):
    rng = np.random.default_rng(seed)
    doubt = np.where(rng.random(rows) < 0.1, np.nan, rng.random(rows).round(1))
    answered = np.flatnonzero(rng.random(rows) < 0.2)
    chosen = most_teaching(doubt, count, by_cluster(rng.integers(5, size=rows)), answered).tolist()
    still_open = set(np.flatnonzero(~np.isnan(doubt))) - set(answered)
    assert len(set(chosen)) == len(chosen) == min(count, len(still_open))
    assert set(chosen) <= still_open


def test_a_large_file_is_never_compared_whole():
    rng, sizes = np.random.default_rng(0), []
    doubt, similarity = rng.random(100_000), by_cluster(rng.integers(500, size=100_000))

    def counting(rows, others):
        sizes.append(len(rows) * len(others))
        return similarity(rows, others)

    chosen = most_teaching(doubt, 100, counting, answered=np.arange(5_000))
    assert doubt[chosen].min() > 0.75
    assert sum(sizes) < 1_000_000


def test_doubt_is_the_closest_call():
    probabilities = np.array([[0.5, 0.5, 0.0], [0.0, 0.1, 0.9]])
    assert np.allclose(doubts([probabilities]), [1, 0.2])
    assert np.allclose(doubts([np.array([[0.5, 1.0], [1.0, 0.0]])], multi_label=True), [1, 0])
