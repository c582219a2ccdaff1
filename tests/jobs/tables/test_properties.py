import csv
import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shortlist.errors import ShortlistError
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


def standard(rows, delimiter, quoting=csv.QUOTE_MINIMAL):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    return file.getvalue()


def all_quoted(rows, delimiter):
    return standard(rows, delimiter, csv.QUOTE_ALL)


def with_backslashes(rows, delimiter):
    escaped = [[cell.replace("\\", "\\\\").replace('"', '\\"') for cell in row] for row in rows]
    return "".join(delimiter.join(f'"{cell}"' for cell in row) + "\n" for row in escaped)


def read_or_refused(path, content):
    path.write_bytes(content.encode())
    try:
        table = open_table(path, ["title"])
    except ShortlistError as error:
        assert ", line " in str(error)
        return None
    return [table.columns, *table.rows()]


@pytest.mark.parametrize("write", [standard, all_quoted, with_backslashes])
@settings(max_examples=100)
@given(data=st.data(), width=st.integers(1, 4), delimiter=st.sampled_from(",;\t"))
def test_every_row_is_read_as_written_or_refused(folder, write, data, width, delimiter):
    header = data.draw(st.permutations(["title", "b", "c", "d"][:width]))
    rows = [header, *data.draw(grids(AWKWARD, width))]
    if write is with_backslashes:  # Without an escaped quote, it is also a standard file.
        rows.append(['say "x" now'] * width)
    assert read_or_refused(folder / "in.csv", write(rows, delimiter)) in (rows, None)


@settings(max_examples=150)
@given(st.lists(st.text('ab "\\,', min_size=1, max_size=5), max_size=12))
def test_a_file_that_quotes_nothing_loses_no_row(folder, texts):
    content = "id\ttitle\n" + "".join(f"{i}\t{text}\n" for i, text in enumerate(texts))
    if rows := read_or_refused(folder / "in.tsv", content):
        assert [row[0] for row in rows[1:]] == list(map(str, range(len(texts))))
