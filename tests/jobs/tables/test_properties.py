import csv
import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shortlist.jobs.tables import open_table, write_table

FORMATS = ["csv", "tsv", "xlsx", "jsonl", "parquet"]
AWKWARD = st.text("ab1 ,;\t|\"'\\\n\ré=", max_size=8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


def grids(cells, width):
    row = st.lists(cells, min_size=width, max_size=width).filter(lambda row: "".join(row).strip())
    return st.lists(row, max_size=12)


def written(path, rows, size):
    frame = pd.DataFrame(rows, columns=["title", "a_pred", "a_set"], dtype=object)
    with write_table(path) as writer:
        for start in range(0, len(frame), size):
            writer.write(frame[start : start + size])
    return open_table(path, ["title"])


@pytest.mark.parametrize("suffix", FORMATS)
@settings(max_examples=25)
@given(rows=grids(AWKWARD | st.text(max_size=8), 3).filter(len))
def test_a_table_round_trips(folder, suffix, rows):
    table = written(folder / f"out.{suffix}", rows, len(rows))
    assert [[cell or "" for cell in row] for row in table.rows()] == rows


@pytest.mark.parametrize("suffix", FORMATS)
@settings(max_examples=15)
@given(n_rows=st.integers(1, 20), writing=st.integers(1, 22), reading=st.integers(1, 22))
def test_any_chunking_gives_the_same_rows(folder, suffix, n_rows, writing, reading):
    rows = [[f"text {i}", "a", "b"] for i in range(n_rows)]
    chunks = list(written(folder / f"out.{suffix}", rows, writing).chunks(reading))
    assert max(map(len, chunks)) <= reading
    assert pd.concat(chunks).T.to_dict("list") == dict(enumerate(rows))


@given(data=st.data(), width=st.integers(1, 4), delimiter=st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_writes_is_read_back(folder, data, width, delimiter):
    header = data.draw(st.permutations(["title", "b", "c", "d"][:width]))
    rows = data.draw(grids(AWKWARD, width))
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([header, *rows])
    (folder / "in.csv").write_bytes(file.getvalue().encode())
    table = open_table(folder / "in.csv", ["title"])
    assert [table.columns, *table.rows()] == [header, *rows]
