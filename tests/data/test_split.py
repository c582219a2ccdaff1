"""Repeats, and the roles of rows."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.data.dataset import Dataset, Origin
from shortlist.data.split import cross_folds, split
from testbed.corpus import corpus

ROWS = st.lists(st.tuples(st.integers(0, 25), st.sampled_from(Origin)), min_size=1, max_size=60)


def dataset(rows):
    groups, origins = map(np.array, zip(*rows, strict=True))
    texts = [f"text {'abcdefghijklmnopqrstuvwxyz'[group]}" for group in groups]
    data = replace(Dataset.of(texts, ["a"] * len(rows)), origins=origins)
    return data, data.groups("exact")


@given(ROWS, st.integers(0, 99))
def test_no_group_has_two_roles_and_only_sampled_rows_calibrate(rows, seed):
    data, groups = dataset(rows)
    for roles in (split(data, groups, seed, share=0.4), *cross_folds(data, groups, seed, 3)):
        held = groups[roles.calibration].tolist()
        assert len(held) == len(set(held))
        assert set(groups[roles.training]) == set(groups) - set(held)
        assert np.isin(data.origins[roles.calibration], [Origin.SAMPLE, Origin.DRAWN]).all()


@given(st.lists(st.text(max_size=30), min_size=1, max_size=20))
def test_any_texts_can_be_grouped_and_copies_always_are(texts):
    groups = Dataset.of(texts * 2, ["a"] * 2 * len(texts)).groups()
    assert (groups[: len(texts)] == groups[len(texts) :]).all()


def test_a_large_group_is_no_likelier_to_be_held_out_than_a_single_row():
    data, groups = dataset([(0, Origin.SAMPLE)] * 50 + [(n, Origin.SAMPLE) for n in range(1, 20)])
    held = [0 in groups[split(data, groups, seed).calibration] for seed in range(400)]
    assert np.mean(held) == pytest.approx(0.15, abs=0.05)


@pytest.mark.parametrize("pair", [("👍", "👎"), ("ok 👍", "ok 👎"), ("C++", "C#"), ("दिल", "दाल")])
def test_texts_that_differ_in_a_sign_are_different_texts(pair):
    assert Dataset.of(pair, ["a", "b"]).groups().tolist() == [0, 1]


def test_case_spacing_and_punctuation_make_no_new_text():
    assert not Dataset.of(["Glass in jam", " glass  in JAM!"], ["a", "b"]).groups().any()


def test_a_numbered_form_with_all_sorts_of_labels_is_not_one_group():
    texts, labels = corpus(200)
    notices = [f"Notice {1000 + 37 * n}" for n in range(100)]
    assert len(set(Dataset.of(texts + notices, labels + labels[:100]).groups())) > 290
