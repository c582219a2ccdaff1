import bz2
import gzip
import json
import lzma
import subprocess
import sys
import zipfile
from datetime import date, datetime

import pandas as pd
import pytest

from shortlist.errors import ShortlistError
from shortlist.jobs.tables import open_table
from tests.jobs.tables.support import cells

RECORDS = [{"title": "jam", "lot": "a"}, {"title": "ham", "lot": "b"}]
CELLS = [["title", "lot"], ["jam", "a"], ["ham", "b"]]
CSV = b"title,lot\njam,a\nham,b\n"
DOCUMENTS = {
    "array": RECORDS,
    "under a key": {"meta": {"results": {"total": 2}}, "results": RECORDS},
    "beside a title": {"title": "Recalls", "links": [{"url": "x"}], "data": {"items": RECORDS}},
    "by column": pd.DataFrame(RECORDS).to_dict("list"),
    "as pandas": pd.DataFrame(RECORDS).to_dict(),
    "by id": {"x1": RECORDS[0], "x2": RECORDS[1]},
}


@pytest.mark.parametrize(("name", "indent"), [("in.json", None), ("in.jsonl", 2), ("in.txt", 0)])
@pytest.mark.parametrize("form", DOCUMENTS)
def test_the_records_of_a_json_document_are_found(saved, form, indent, name):
    assert cells(saved(json.dumps(DOCUMENTS[form], indent=indent), name)) == CELLS


def test_other_json(saved):
    assert cells(saved("\n".join(json.dumps(r, indent=1) for r in RECORDS), "in.json")) == CELLS
    assert cells(saved('["jam", "ham"]', "in.json")) == [["title"], ["jam"], ["ham"]]
    one = '{"title": "jam", "spans": [{"title": 1}]}'
    assert cells(saved(one, "in.jsonl"))[1] == ["jam", [{"title": 1}]]
    path = saved(json.dumps({"train": RECORDS, "test": RECORDS[:1]}), "in.json")
    with pytest.raises(ShortlistError, match="several keys: 'train', 'test'"):
        cells(path)
    assert cells(f"{path}#train") == CELLS
    for content, message in [("[[1, 2]]", "no list of records"), ('[\n{"a": 1},\n{"a"]', "line 3")]:
        with pytest.raises(ShortlistError, match=message):
            cells(saved(content, "in.json"))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files_are_read(saved, suffix, module):
    for name in (f"in.csv.{suffix}", f"in.{suffix}", "in.csv"):
        assert cells(saved(module.compress(CSV), name)) == CELLS
    document = module.compress(json.dumps(RECORDS).encode())
    assert cells(saved(document, f"in.json.{suffix}")) == CELLS
    with pytest.raises(ShortlistError, match="damaged"):
        cells(saved(module.compress(CSV)[:-9], f"in.csv.{suffix}"))


def test_a_file_that_unpacks_without_bound_is_refused(saved):
    with pytest.raises(ShortlistError, match="200 times its size"):
        cells(saved(gzip.compress(b"a" * 10**6) * 100, "in.csv.gz"))


@pytest.mark.parametrize("name", ["in.xls", "in.xlsx"])
def test_text_under_the_name_of_a_workbook_is_read_or_named(saved, name):
    assert cells(saved(CSV, name)) == CELLS
    assert cells(saved(CSV.decode().replace(",", "\t").encode("utf-16"), name)) == CELLS
    for content, kind in [("\n<HTML><table>", "HTML"), ('<?xml version="1.0"?>', "XML")]:
        with pytest.raises(ShortlistError, match=f"is {kind} under another name"):
            cells(saved(content, name))


def test_fasttext_lines_give_texts_and_labels(saved):
    content = "__label__a Too dear, sadly\n__label__a __label__b Late\nRude __label__c\nNew\n"
    assert cells(saved(content, "in.txt"), ["text", "label"]) == [
        ["text", "label"],
        ["Too dear, sadly", "a"],
        ["Late", ["a", "b"]],
        ["Rude", "c"],
        ["New", ""],
    ]


@pytest.mark.parametrize(
    ("layout", "value", "shown"),
    [
        ("0000", 110, "0110"),
        ("000", 12345, "12345"),
        (r"00\-000", 1234, "01-234"),
        ('00"."0', 11, "01.1"),
        ("0.00", 7, 7),
        ("0000", 1.5, 1.5),
    ],
)
def test_a_code_padded_by_its_format_is_read_as_shown(workbook, layout, value, shown):
    def pad(book):
        book["Data"]["B2"].number_format = layout

    others = [date(2024, 1, 31), datetime(2024, 1, 31, 8), True, "#N/A", 7]
    path = workbook(pad, Data=[["title", *"bcdefg"], ["jam", value, *others]])
    assert cells(path)[1] == ["jam", shown, *others]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("place", ["BL1048576", "XFD1048576"])
def test_a_stray_last_cell_takes_little_memory(workbook, place):
    path = workbook(lambda book: book["Data"].__setitem__(place, "x"), Data=CELLS)
    script = (
        "import sys; from shortlist.jobs.tables import open_table\n"
        "print(open_table(sys.argv[1], ['title']).n_rows)\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    n_rows, peak_kb = map(
        int, subprocess.check_output([sys.executable, "-c", script, path]).split()
    )
    assert n_rows == 3 and peak_kb < 300_000


def test_an_open_document_is_read_unless_a_cell_lies_far_off(tmp_path):
    def document(gap):
        cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
        rows = [f"<table:table-row>{''.join(map(cell.format, r))}</table:table-row>" for r in CELLS]
        rows.insert(2, f'<table:table-row table:number-rows-repeated="{gap}"/>')
        spaces = " ".join(
            f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
            for name in ("office", "table", "text")
        )
        with zipfile.ZipFile(tmp_path / "in.ods", "w") as archive:
            archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            archive.writestr("META-INF/manifest.xml", "<manifest/>")
            archive.writestr(
                "content.xml",
                f'<office:document-content {spaces}><table:table table:name="Data">'
                f"{''.join(rows)}</table:table></office:document-content>",
            )
        return tmp_path / "in.ods"

    assert cells(document(3)) == CELLS
    with pytest.raises(ShortlistError, match="far from the others"):
        open_table(document(1_048_000))


def test_broken_characters_give_no_crash(saved, tmp_path):
    assert cells(saved('{"\\ud83d": "jam"}', "in.jsonl")) == [["\\ud83d"], ["jam"]]
    pd.DataFrame(RECORDS).to_parquet(tmp_path / "in.parquet", compression=None)
    broken = (tmp_path / "in.parquet").read_bytes().replace(b"jam", b"j\xe1m")
    with pytest.raises(ShortlistError, match="damaged"):
        cells(saved(broken, "in.parquet"))
