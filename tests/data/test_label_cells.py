import json

from hypothesis import given
from hypothesis import strategies as st

from shortlist.data.label_cells import split_cells

NAMES = st.lists(st.text("ab1 é-", min_size=1, max_size=5), min_size=1, max_size=3)
WAYS = st.sampled_from(["|".join, json.dumps, repr, list, tuple])


@given(st.lists(st.tuples(NAMES, WAYS), min_size=1, max_size=8))
def test_a_label_cell_reads_the_same_beside_any_others(rows):
    cells = [write(names) for names, write in rows]
    together = list(map(list, split_cells(cells)))
    assert together == [list(split_cells([cell])[0]) for cell in cells]
    assert together == [names for names, _ in rows]
