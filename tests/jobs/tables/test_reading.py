import io
import json
import sys
from datetime import date

import pytest

from shortlist.data.limits import MAX_COLUMNS, MAX_TEXT_CHARS
from shortlist.errors import ShortlistError
from shortlist.jobs.tables import open_table
from tests.jobs.tables.support import cells

CLEAN = 'id,title,label\n007,"Crème, brûlée",NA\n12345678901234567890,Jam – €5,None\n'
ROWS = [["007", "Crème, brûlée", "NA"], ["12345678901234567890", "Jam – €5", "None"]]
SEMICOLONS = "id;title;label\n007;Crème, brûlée;NA\n12345678901234567890;Jam – €5;None\n"


SAVED_FORMS = {
    "clean": CLEAN,
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "separator hint": "sep=;\n" + SEMICOLONS,
    "title": "Recalls, March\n\n" + SEMICOLONS,
    "padded title": "Recalls,,\n,,\n" + CLEAN,
    "title named like a column": "Title,Recalls\nBy,Quality\n\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("NA\n", "NA\n\n,,\n  \n") + ",,\n",
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "space after delimiters": SEMICOLONS.replace(";", "; "),
    "code fence": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("wanted", [(), ("Title",)])
@pytest.mark.parametrize("form", SAVED_FORMS)
def test_every_saved_form_reads_like_the_clean_file(saved, form, wanted):
    assert cells(saved(SAVED_FORMS[form]), wanted) == [["id", "title", "label"], *ROWS]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("text", ["é", "ÄÖÜ", "Nestlé®", "€5 – “x”", "café"])
@pytest.mark.parametrize("n_before", [0, 15_000])
def test_a_lone_accent_is_read_right_however_late(saved, encoding, text, n_before):
    content = "id,title\n" + "1,milk with nuts\n" * n_before + f"2,{text}\n"
    assert cells(saved(content.encode(encoding)))[-1] == ["2", text]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(4))
def test_long_files_of_wide_characters_are_read(saved, encoding, shift):
    text = "x" * shift + "😀" * 40_000
    assert cells(saved(f"title\n{text}\n".encode(encoding)))[1] == [text]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Stažení sýrů a mléčných výrobků kvůli přítomnosti střepů", "cp1250"),
        ("Wycofanie żółtego sera z powodu zanieczyszczeń", "cp1250"),
        ("Отзыв молока и сыра из магазинов", "cp1251"),
        ("Ανάκληση τυριού από την αγορά", "cp1253"),
        ("牛乳とチーズの自主回収についてのお知らせ", "cp932"),
        ("plain jam", "utf-16-le"),
    ],
)
def test_code_pages_are_detected(saved, text, encoding):
    assert cells(saved(f"id,title\n1,{text}\n".encode(encoding)))[1] == ["1", text]


def test_a_named_encoding_is_used_or_refused(saved):
    path = saved("title\n5 µm ½\n".encode("cp850"))
    table = open_table(path, encoding="IBM850")
    assert (table.encoding, table.read()["title"][0]) == ("cp850", "5 µm ½")
    for encoding, message in [("utf8", "not all text in utf-8"), ("ansi-7", "Unknown encoding")]:
        with pytest.raises(ShortlistError, match=message):
            open_table(path, encoding=encoding)


def test_a_late_change_of_encoding_is_refused(saved):
    with pytest.raises(ShortlistError, match="Save it as UTF-8"):
        open_table(saved(("title\n" + "crème\n" * 40_000).encode() + "é\n".encode("cp1252")))


@pytest.mark.parametrize("wanted", [(), ("title",)])
def test_one_column_keeps_its_commas(saved, wanted):
    content = 'title\nJam, sweet\n"Ham, sliced"\nEggs, raw\n"Best" figs, dried\n'
    texts = ["title", "Jam, sweet", "Ham, sliced", "Eggs, raw", '"Best" figs, dried']
    assert cells(saved(content), wanted) == [[text] for text in texts]


def test_a_cell_that_equals_a_column_name_is_not_the_header(saved):
    assert len(cells(saved(",title,\n0,jam,x\n1,title,y\n2,ham,z\n"))) == 4
    assert len(cells(saved("title\nJam, sweet\nHam, title\nEggs, raw\n"))) == 4
    for content in ("id,kind\n1,title\n2,body\n", "note,kind\njam,title\nham,title\n"):
        assert len(cells(saved(content))) == 3


def test_quotes_typed_into_a_text_stay(saved):
    rows = cells(saved('id\ttitle\n1\t"Best" jam\n2\t12" pizza\n', "in.tsv"))
    assert rows[1:] == [["1", '"Best" jam'], ["2", '12" pizza']]


@pytest.mark.parametrize("rest", ["", "3,ham\n", '3,"ham, sliced"\n4,eggs\n'])
def test_an_unclosed_quote_names_its_line(saved, rest):
    with pytest.raises(ShortlistError, match="line 4: a quote"):
        open_table(saved(f'id,title\n1,"two\nlines"\n2,"jam\n{rest}'), ["title"])


def test_short_rows_are_padded_and_long_rows_named(saved):
    assert cells(saved("title,label\njam\nham,meat,,\n"))[1:] == [["jam", ""], ["ham", "meat"]]
    with pytest.raises(ShortlistError, match="line 3: the row has 3 cells"):
        open_table(saved("title,label\nham,meat\njam, sweet,fruit\n"), ["title"])


def test_repeated_and_unnamed_columns_are_kept(saved):
    assert cells(saved(",title,title,title.1\n0,a,b,c\n")) == [
        ["Unnamed: 0", "title", "title.2", "title.1"],
        ["0", "a", "b", "c"],
    ]


def test_column_names_resolve_or_list_the_right_ones(saved):
    table = open_table(saved("ID,Id, Title \n1,2,jam\n"))
    assert (table.column("title"), table.column("Id")) == (" Title ", "Id")
    with pytest.raises(ShortlistError, match="could mean 'ID', 'Id'"):
        table.column("id")
    with pytest.raises(ShortlistError, match="'ID', 'Id', ' Title '"):
        table.column("text")


def test_chunks_cover_the_rows_in_order_and_can_be_read_twice(saved):
    table = open_table(saved("title\n" + "".join(f"t{i}\n" for i in range(6))))
    for size, indexes in [(3, [[0, 1, 2], [3, 4, 5]]), (4, [[0, 1, 2, 3], [4, 5]])]:
        assert [chunk["title"].to_dict() for chunk in table.chunks(size)] == [
            {i: f"t{i}" for i in index} for index in indexes
        ]


@pytest.mark.parametrize("content", ["id,title\n", "Recalls\n\nid,title\n"])
def test_a_header_alone_gives_one_empty_chunk(saved, content):
    (chunk,) = open_table(saved(content), ["title"]).chunks(10)
    assert chunk.empty and list(chunk) == ["id", "title"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('Jam, sweet\n\n"Ham, sliced\n', [["title"], ["Jam, sweet"], ['"Ham, sliced']]),
        ("jam\ntitle\nham\n", [["title"], ["jam"], ["title"], ["ham"]]),
        ("Title\njam\n", [["Title"], ["jam"]]),
        ("id,title\n1,jam\n", [["id", "title"], ["1", "jam"]]),
        ('{"title": "jam", "id": 1}\n', [["title", "id"], ["jam", 1]]),
    ],
)
def test_lines_are_texts_unless_a_header_says_otherwise(saved, monkeypatch, content, expected):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert cells("-") == cells(saved(content, "in.txt")) == expected


def test_json_lines_keep_types_and_late_keys(saved):
    records = [{"title": "jam", "id": 2**70}] * 5_000 + [{"title": 7, "tags": {"a": [1, None]}}]
    rows = cells(saved("\n\n".join(map(json.dumps, records)), "in.jsonl"))
    assert rows[:2] == [["title", "id", "tags"], ["jam", 2**70, None]]
    assert rows[-1] == [7, None, {"a": [1, None]}]


def test_xlsx_is_found_below_a_title_and_behind_a_notes_sheet(workbook):
    data = [["Recalls"], [], [None, "id", "title", "day"], [None, 7, "007", date(2024, 1, 31)]]
    rows = cells(workbook(Empty=[], Notes=[["Read me"]] * 50, Data=[*data, [None, 1.5, "#N/A"]]))
    assert rows == [["id", "title", "day"], [7, "007", date(2024, 1, 31)], [1.5, "#N/A", None]]
    assert type(rows[1][0]) is int


def test_several_fitting_sheets_need_a_name(workbook):
    path = workbook(May=[["title"], ["jam"]], June=[["title"], ["ham"]])
    with pytest.raises(ShortlistError, match="'May', 'June'"):
        open_table(path, ["title"])
    assert cells(f"{path}#june") == [["title"], ["ham"]]
    with pytest.raises(ShortlistError, match="no sheet 'July'"):
        open_table(f"{path}#July")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", "", "is empty"),
        ("in.csv", "\n  \n", "is empty"),
        ("in.pdf", "%PDF", "not a known format"),
        ("in.xlsx", "PK\x03\x04 cut off", "not a workbook"),
        ("in.parquet", "title\njam\n", "not a Parquet file"),
        ("in.jsonl", '{"title": "a"}\n{"title": \n', "line 2"),
        ("in.jsonl", '{"title": "a"}\n["b"]', "not a JSON object"),
        ("in.csv", ",".join(f"c{i}" for i in range(MAX_COLUMNS + 1)), "limit is 5,000"),
        ("in.csv", "title\n" + "x" * (MAX_TEXT_CHARS + 1), "line 2.*limit is 1,000,000"),
        ("in.csv", "title\n" + "x" * (3 * MAX_TEXT_CHARS), "line 2.*limit is 1,000,000"),
        ("in.txt", "x" * (MAX_TEXT_CHARS + 1), "line 1.*limit is 1,000,000"),
        ("in.jsonl", json.dumps({"title": "x" * (MAX_TEXT_CHARS + 1)}), "limit is 1,000,000"),
    ],
    ids=lambda value: value[:12],
)
def test_unreadable_files_name_the_cause(saved, name, content, message):
    with pytest.raises(ShortlistError, match=message):
        open_table(saved(content, name), ["title"])


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(ShortlistError, match=path.name):
            open_table(path)
