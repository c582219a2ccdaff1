import json
import os
import random
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shortlist.errors import JobStopped, ShortlistError
from shortlist.files import atomic_path
from shortlist.jobs.tables import Table, open_table, write_table

FORMATS = ["csv", "tsv", "xlsx", "jsonl", "parquet"]
RESULT = pd.DataFrame(
    {
        "title": ["Crème", "jam"],
        "a_set": [["é", 'b"'], []],
        "a_review": np.array([True, False]),
        "a_confidence": [0.25, np.nan],
    }
)


def write(path, *frames, like=None):
    with write_table(path, like) as writer:
        for frame in frames:
            writer.write(frame)
    return path


def column(*values):
    return pd.DataFrame({"title": pd.Series(values, dtype=object)})


@pytest.mark.parametrize("suffix", FORMATS)
def test_any_text_survives_a_round_trip(tmp_path, suffix):
    rng = random.Random(0)
    texts = ["007", "NA", "'=1", "<r>a&b</r>", "_x000D_", "{=1}", "https://example.com", "a\x01b"]
    texts += ["".join(rng.choices("''=+-@1. \t\r\n\",;é😀", k=i % 6)) + "1" for i in range(900)]
    frame = pd.DataFrame({"=text": texts, "-a_pred": "x", "-a_set": "[]"})
    path = write(tmp_path / f"out.{suffix}", frame[:100], frame[100:])
    assert open_table(path, ["=text"]).read().to_dict("list") == frame.to_dict("list")
    assert os.listdir(tmp_path) == [path.name]


def test_csv_opens_in_excel_and_pandas(tmp_path):
    path = write(tmp_path / "out.csv", RESULT)
    assert path.read_bytes().decode() == (
        "\ufefftitle,a_set,a_review,a_confidence\r\n"
        'Crème,"[""é"", ""b\\""""]",true,0.25\r\n'
        "jam,[],false,\r\n"
    )
    frame = pd.read_csv(path, converters={"a_set": json.loads})
    assert frame.equals(RESULT)


def test_a_dash_writes_csv_to_standard_output(capfd):
    write("-", column("é"), column("b"))
    assert capfd.readouterr().out.splitlines() == ["title", "é", "b"]


def test_formulas_are_guarded_and_numbers_are_not(tmp_path):
    risky, safe = ["=1+1", "@x", "-2+3", "+a", "\tx", " =1"], ["-5", "+1.5e3", "-1,5", "-", "'Tis"]
    path = write(tmp_path / "out.csv", column(*risky, *safe))
    stored = [f"'{text}" for text in risky] + safe
    assert pd.read_csv(path)["title"].tolist() == stored
    # With no output columns, the apostrophes could be anybody's.
    assert open_table(path, ["title"]).read()["title"].tolist() == stored


def test_xlsx_cells_have_the_right_types(tmp_path):
    values = ["=1+1", "007", 7, 2**60, True, datetime(2024, 1, 31, 12), ["é"]]
    sheet = openpyxl.load_workbook(write(tmp_path / "out.xlsx", column(*values))).active
    assert [(cell.value, cell.data_type) for cell in sheet["A"][1:]] == [
        ("=1+1", "s"),
        ("007", "s"),
        (7, "n"),
        (str(2**60), "s"),
        (True, "b"),
        (datetime(2024, 1, 31, 12), "d"),
        ('["é"]', "s"),
    ]


def test_xlsx_refuses_what_it_would_cut(tmp_path):
    with pytest.raises(ShortlistError, match=r"Row 2, column 'title'.*32,767"):
        write(tmp_path / "out.xlsx", column("a", "x" * 32_768))
    with pytest.raises(ShortlistError, match="1,048,575"):
        write(tmp_path / "out.xlsx", pd.DataFrame({"n": range(1_048_576)}))
    with pytest.raises(ShortlistError, match="1,048,575"):
        write(tmp_path / "out.xlsx", like=Table("big", ["n"], 1_048_576, lambda: iter([])))
    assert not os.listdir(tmp_path)


def test_json_lines_keep_types(tmp_path):
    line = '{"id": 12345678901234567890123, "n": 1.0, "x": {"a": [null]}, "t": "é\\ud83d"}\n'
    (tmp_path / "in.jsonl").write_text(line, encoding="utf-8")
    path = write(tmp_path / "out.jsonl", open_table(tmp_path / "in.jsonl").read())
    assert path.read_text(encoding="utf-8") == line
    last = write(path, RESULT).read_text(encoding="utf-8").splitlines()[-1]
    assert last == '{"title": "jam", "a_set": [], "a_review": false, "a_confidence": null}'


def test_parquet_keeps_its_types_and_converts_to_every_format(tmp_path):
    original = pa.table(
        {
            "id": [2**62 + 1, None],
            "small": pa.array([None, 3], pa.int8()),
            "tags": [["a"], None],
            "point": [{"x": 1}, {"x": None}],
            "pairs": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int32())),
            "price": [Decimal("1.10"), None],
            "at": pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns", "UTC")),
            "raw": [b"\xff", None],
            "kind": pa.array(["a", "b"]).dictionary_encode(),
        }
    )
    pq.write_table(original, tmp_path / "in.parquet")
    table = open_table(tmp_path / "in.parquet")
    chunks = [chunk.assign(a_set=[["é"]]) for chunk in table.chunks(1)]
    for suffix in FORMATS:
        path = write(tmp_path / f"out.{suffix}", *chunks, like=table)
        assert str(open_table(path).read()["id"][0]) == str(2**62 + 1)
    written = pq.read_table(tmp_path / "out.parquet")
    assert written.schema.remove(9) == pq.read_schema(tmp_path / "in.parquet")
    assert written.to_pydict() == {**original.to_pydict(), "a_set": ['["é"]'] * 2}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([None, 7], [None, 7]),
        ([1, 0.1 + 0.2, float("inf")], [1.0, 0.1 + 0.2, float("inf")]),
        ([None, True], [None, True]),
        ([7, "007"], ["7", "007"]),
        ([2**60, 0.5], [str(2**60), "0.5"]),
        ([date(2024, 1, 2), datetime(2024, 1, 2, 3)], [datetime(2024, 1, 2, h) for h in (0, 3)]),
        ([datetime(2024, 1, 2, tzinfo=UTC)], ["2024-01-02T00:00:00+00:00"]),
    ],
)
def test_a_parquet_column_gets_a_type_that_fits_every_chunk(tmp_path, values, expected):
    path = write(tmp_path / "out.parquet", *map(column, values))
    assert repr(pq.read_table(path)["title"].to_pylist()) == repr(expected)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
def test_a_table_with_no_rows_keeps_its_header(tmp_path, suffix):
    table = open_table(write(tmp_path / f"out.{suffix}", RESULT[:0]))
    assert (table.columns, table.n_rows) == (list(RESULT), 0)


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_interrupted_write_leaves_the_old_file(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_table(path) as writer:
        writer.write(RESULT)
        raise KeyboardInterrupt
    assert path.read_text() == "old" and os.listdir(tmp_path) == [path.name]


@pytest.mark.parametrize("suffix", FORMATS)
def test_running_out_of_space_stops_the_job(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    write(tmp_path / f"warm.{suffix}", RESULT).unlink()  # Imports may write too.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, limits[1]))
    try:
        with pytest.raises(JobStopped, match="disk is full"):
            write(tmp_path / f"out.{suffix}", column(*map(str, range(5_000))))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not os.listdir(tmp_path)


def test_bad_targets_are_refused_before_any_work(tmp_path):
    source = write(tmp_path / "in.csv", RESULT)
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "link.csv").symlink_to(source)
    for name, message in [
        ("out.pdf", "which format"),
        ("link.csv", "replace the input"),
        ("folder.csv", "a folder"),
        ("in.csv/out.csv", "Cannot write"),
    ]:
        target = write_table(tmp_path / name, open_table(source))
        with pytest.raises(ShortlistError, match=message), target:
            pytest.fail("the work began")


def test_two_writers_do_not_mix_and_the_file_has_a_normal_mode(tmp_path):
    path = tmp_path / "new" / "out"
    with atomic_path(path) as slow:
        slow.write_text("slow")
        with atomic_path(path) as quick:
            quick.write_text("quick")
        assert path.read_text() == "quick"
    assert path.read_text() == "slow"
    (tmp_path / "normal").touch()
    assert path.stat().st_mode == (tmp_path / "normal").stat().st_mode


def test_the_next_writer_clears_what_a_killed_one_left(tmp_path):
    path = tmp_path / "out"
    killed = (
        "import os, sys; from shortlist.files import atomic_path\n"
        "with atomic_path(sys.argv[1]) as path: path.write_text('half'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", killed, path]).returncode == 9
    assert os.listdir(tmp_path) and not path.exists()
    with atomic_path(path) as temporary:
        temporary.write_text("whole")
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_only_an_input_from_a_spreadsheet_gives_an_output_with_a_byte_order_mark(
    tmp_path, encoding
):
    (tmp_path / "in.csv").write_text("title,lot\ncrème brûlée,7\n", encoding)
    table = open_table(tmp_path / "in.csv")
    with write_table(tmp_path / "out.csv", like=table) as out:
        out.write(table.read())
    assert (tmp_path / "out.csv").read_bytes().startswith(b"title") == (encoding == "utf-8")
