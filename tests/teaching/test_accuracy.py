import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, hypergeom

from shortlist.teaching.accuracy import remaining_accuracy


@pytest.mark.parametrize(("texts", "drawn"), [(15, 12), (60, 20), (400, 30)])
def test_the_interval_holds_for_every_number_of_right_texts(texts, drawn):
    remaining, seen = texts - drawn, np.arange(drawn + 1)
    found = [remaining_accuracy(right, drawn - right, 0, remaining) for right in seen]
    low, high = np.array([(own.low, own.high) for own in found]).T
    for right in range(texts + 1):
        truth = (right - seen) / remaining
        assert hypergeom.pmf(seen, texts, right, drawn) @ ((low <= truth) & (truth <= high)) >= 0.95


def test_in_a_large_file_it_is_clopper_and_pearsons():
    found = remaining_accuracy(85, 15, 0, 200_000)
    assert found.estimate == pytest.approx(0.85)
    assert found.low == pytest.approx(beta.ppf(0.025, 85, 16), abs=1e-3)
    assert found.high == pytest.approx(beta.ppf(0.975, 86, 15), abs=1e-3)


@given(st.integers(0, 60), st.integers(10, 60), st.integers(1, 9), st.integers(1, 500))
def test_skipped_rows_widen_it_to_hold_whatever_they_were(right, wrong, unsure, remaining):
    wide, total = remaining_accuracy(right, wrong, unsure, remaining), remaining + unsure
    worst = remaining_accuracy(right, wrong + unsure, 0, remaining)
    best = remaining_accuracy(right + unsure, wrong, 0, remaining)
    assert wide.low <= wide.estimate <= wide.high
    assert wide.low * total == pytest.approx(worst.low * remaining)
    assert wide.high * total == pytest.approx(best.high * remaining + unsure)


def test_it_says_nothing_from_a_few_rows_or_of_no_rows():
    assert remaining_accuracy(9, 0, 0, 100) is None
    assert remaining_accuracy(50, 5, 0, 0) is None
