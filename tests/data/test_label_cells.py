import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.data.label_cells import find_form, only_label, split_cells
from shortlist.errors import ShortlistError

NAMES = st.lists(st.text("ab1 é-", min_size=1, max_size=5), min_size=1, max_size=3)
WAYS = st.sampled_from(["|".join, json.dumps, repr, list, tuple])


ROWS = [["price"], ["staff"], ["late"], ["price", "late"], ["staff", "late"], ["staff", "price"]]


@given(st.lists(st.tuples(NAMES, WAYS), min_size=1, max_size=8), st.sampled_from("|,;/"))
def test_a_label_cell_reads_the_same_beside_any_others(rows, form):
    cells = [write(names) for names, write in rows]
    together = list(map(list, split_cells(cells, form)))
    assert together == [list(split_cells([cell], form)[0]) for cell in cells]
    assert together == [names for names, _ in rows]


def stripped(rows):
    return [[name.strip() for name in row if name.strip()] for row in rows]


@pytest.mark.parametrize("joiner", [", ", ";", " ", "/", " + ", "\n", "::", "###", " and ", "、"])
@pytest.mark.parametrize("name", ["{}", "<http://example.org/topic/{}>"])
def test_any_sign_joins_cells_that_are_mixtures_of_others(joiner, name):
    rows = [[name.format(label) for label in row] for row in ROWS]
    if "/" in name and joiner in ("/", "::"):  # The names hold that sign themselves.
        with pytest.raises(ShortlistError, match="one label or several"):
            split_cells([joiner.join(row) for row in rows])
    else:
        assert stripped(split_cells([joiner.join(row) for row in rows])) == rows


def test_signs_within_names_join_nothing():
    names = ["food", "food/dairy", "food/meat", "very good", "good", "R&D", "c++", "c", "c#"]
    assert split_cells(names) == [[name] for name in names]


def test_names_with_spaces_that_spaces_join_are_refused():
    with pytest.raises(ShortlistError, match="joined by spaces"):
        split_cells(["late parcel", "price", "rude staff", "late parcel price"])


@pytest.mark.parametrize(
    "write",
    [
        list,
        json.dumps,
        np.array,
        lambda flags: str(np.array(flags, dtype=float)),
        lambda flags: list(map(bool, flags)),
        *(lambda flags, sign=sign: sign.join(map(str, flags)) for sign in ["", " ", ",", "|"]),
    ],
)
def test_vectors_give_their_places(write):
    cells = [*map(write, [[0, 0, 1], [1, 1, 0], [0, 0, 0]]), None, ""]
    assert split_cells(cells) == [[2], [0, 1], [], None, None]


def test_label_numbers_are_no_vectors_and_odd_vectors_are_refused():
    assert split_cells([[0, 1], [1], [0]]) == [[0, 1], [1], [0]]
    for cells in ([[-1, -1, 1], [1, -1, 1]], [[0, 0, 1], [0, 1, 0, 0]]):
        with pytest.raises(ShortlistError, match="look like vectors"):
            find_form(cells)


def test_an_object_gives_the_names_that_it_marks():
    assert split_cells([{"a": 1, "b": 0}, '{"a": false, "b": true}']) == [["a"], ["b"]]
    with pytest.raises(ShortlistError, match="is an object"):
        split_cells([{"choices": ["a"]}])


def test_known_labels_are_split_at_any_sign():
    known = {"a", "b", "soups, broths"}.__contains__
    cells = ["a, b", "a b", "soups, broths", "a, c"]
    assert split_cells(cells, "|", known) == [["a", "b"], ["a", "b"], ["soups, broths"], ["a, c"]]


def test_one_label_in_a_list_is_that_label():
    cells = [["a"], "['a']", '["a"]', np.array(["a"]), [], "[]", "[urgent]", "[1, 5]"]
    assert list(map(only_label, cells)) == [*"aaaa", None, None, "[urgent]", "[1, 5]"]
    with pytest.raises(ShortlistError, match="multi_label"):
        only_label('["a", "b"]')
