"""No row is lost, and no heading becomes a row."""

import pytest

from shortlist.errors import ShortlistError
from shortlist.jobs.tables import open_table
from tests.jobs.tables.support import cells

ANSWERS = [[f"R_{i:03}", f"answer {i} here", ["price", "staff"][i % 2]] for i in range(8)]


def joined(rows, delimiter=","):
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("delimiter", [*",;\t", ", "])
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2), (0, 1)])
@pytest.mark.parametrize("last", [4, 6, 350])
def test_stray_quotes_are_refused_with_their_line(saved, delimiter, order, last):
    rows = [["id", "title", "label"], *([str(i), f"jam lot {i}", "fruit"] for i in range(400))]
    rows[3][1], rows[last][1] = '"Best jam', 'pizza 12"'
    with pytest.raises(ShortlistError, match=f"line 4: a quote.*line {last + 1} "):
        open_table(saved(joined([[row[i] for i in order] for row in rows], delimiter)), ["title"])


@pytest.mark.parametrize(
    "content",
    [
        'title\nham\n"Best jam\n' + "jam\n" * 9 + 'pizza 12"\neggs\n',
        'title,note\nham,x\n"Best jam,12"\neggs,y\n',
        'id,title,note\n1,ham,x\n2,"Best jam,y\n3,eggs,12"\n',
        'id,title\n1,"a\nb"\n2,"Best jam\n' + "3,jam\n" * 20 + '4,12"\n5,"c\nd"\n',
        'id,title\n1,ham\n2,"Best jam\n3,eggs, raw\n4,figs, dried\n5,12"\n',
        'id,title,note\n1,ham\n2,"Best jam\n3,eggs\n4,12"\n',
        'title\nham\n"Best jam\n' + "jam\n" * 9 + 'pizza 12"\n',
    ],
    ids=[
        "one column",
        "one line",
        "across columns",
        "among texts that span lines",
        "commas",
        "short rows",
        "to the end",
    ],
)
def test_other_stray_quotes_are_refused(saved, content):
    with pytest.raises(ShortlistError, match=r"line [34]: a quote"):
        open_table(saved(content), ["title"])


@pytest.mark.parametrize(
    ("content", "n_rows"),
    [
        ('id,title\n1,ham\n2,"Dear Sir\nThanks, Bob"\n', 2),
        ('title,label\nham,meat\n"Hello, all\nI paid 1,000\nbye",other\n', 2),
        ('title,label\nham,0\n"I paid 1,000\nbye",1\n"two\nlines",0\n', 3),
        ('label,title\nspam,ham\nspam,"Dear Sir\nThanks, Bob"\n', 2),
        ('title\nham\n"two\nlines"\njam\n', 3),
        ("title\n" + '"a\nb\nc\nd\ne\nf"\n' * 3, 3),
        ('title,label\nham,meat\n"Jam, sweet"\n', 2),
    ],
)
def test_texts_that_span_lines_are_read(saved, content, n_rows):
    assert open_table(saved(content), ["title"]).n_rows == n_rows


@pytest.mark.parametrize(
    ("written", "text"),
    [
        (r'"\"mustard\" missing"', '"mustard" missing'),
        (r'"so-called \"plain\" crackers, salted"', 'so-called "plain" crackers, salted'),
        (r'"pizza 12\""', 'pizza 12"'),
        (r'"\"x\" in C:\\temp"', r'"x" in C:\temp'),
        (r'"\"x\" in C:\temp"', r'"x" in C:\temp'),
        (r"pizza 12\"", 'pizza 12"'),
        (r'"in C:\"', "in C:\\"),
        (r'"say \""x\"""', r"say \"x\""),
    ],
)
def test_backslashes_escape_quotes_only_where_the_standard_fails(saved, written, text):
    content = "id,title\n" + '1,"jam"\n' * 100 + f'2,{written}\n3,"ham"\n'
    assert cells(saved(content))[-2:] == [["2", text], ["3", "ham"]]


@pytest.mark.parametrize(
    "rows",
    [
        ["headline", "Cheese", "Nuts", "Title", "Glass"],
        ["headline", "Title", "Glass"],
        ["headline", "Cheese", "Nuts, title", "Glass"],
        ["headline", "Cheese, soft", "Nuts", "Glass", "Figs", "", "Title", "Ham"],
        ["headline,kind", "Cheese,food", "Title,other", "Glass,other"],
        [",headline", "0,Title", "1,Glass"],
    ],
)
def test_a_cell_named_like_a_column_loses_no_row(saved, workbook, rows):
    n_rows = len(list(filter(None, rows))) - 1
    assert open_table(saved("\n".join(rows)), ["title"]).n_rows == n_rows
    if not any(", " in row for row in rows):
        book = workbook(Data=[row.split(",") for row in rows])
        assert open_table(book, ["title"]).n_rows == n_rows


def test_a_title_set_apart_above_one_column_is_skipped_and_said(saved):
    table = open_table(saved("Recalls of March\n\ntitle\njam\nham\n"), ["title"])
    assert (table.columns, table.n_rows) == (["title"], 2)
    assert "skipped 1 row above the header" in table.notes[0]


@pytest.mark.parametrize(
    "headings",
    [
        [["Response ID", "Why did you leave?", "Coded theme"]],
        [["Who", "Why did you leave?", "Coded"]],
        [["Who", "Reason", "Coded"], [f'"{{""ImportId"":""{name}""}}"' for name in "abc"]],
        [["", "Open-Ended Response", "Response"]],
    ],
)
def test_further_headings_are_no_rows_even_where_they_come_again(saved, headings):
    part = joined([["ResponseId", "title", "theme"], *headings, *ANSWERS])
    assert cells(saved(part * 2))[1:] == ANSWERS * 2


@pytest.mark.parametrize(
    "first", [["n/a", "Why so late?", "rare"], ["test", "Why?", "price"], ["", "Title", "Theme"]]
)
def test_an_odd_first_row_is_still_a_row(saved, first):
    assert cells(saved(joined([["id", "title", "theme"], first, *ANSWERS])))[1] == first


def test_joined_files_read_as_one_unless_their_columns_differ(saved, workbook):
    part = '\ufeff"id","title"\n1,jam\n'
    assert cells(saved(part * 3))[1:] == [["1", "jam"]] * 3
    assert "skipped 2 rows where the header comes again" in open_table(saved(part * 3)).notes[0]
    assert len(cells(workbook(Data=[["id", "title"], [1, "jam"]] * 2))) == 3
    with pytest.raises(ShortlistError, match=r"line 3.*another order"):
        open_table(saved(part + "title,id\nham,2\n"))


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("1.3.31;RAIL;-3,40\n2.3.31;GAS;-4,40\n", [["1.3.31", "RAIL", "-3,40"]]),
        ("Jam, sweet\nHam, sliced\n", [["Jam, sweet"]]),
        ("title\njam\n", [["title"]]),
    ],
)
def test_with_no_header_columns_are_numbered(saved, content, rows):
    names, first, _ = cells(saved(content), header=False)
    assert (names, first) == (["1", "2", "3"][: len(first)], rows[0])


def test_no_header_holds_for_sheets_and_is_suggested(saved, workbook):
    path = workbook(Data=[[7, "jam"], [8, "ham"]])
    assert cells(path, ["2"], header=False) == [["1", "2"], [7, "jam"], [8, "ham"]]
    with pytest.raises(ShortlistError, match="no_header"):
        open_table(path).column("title")


def test_what_is_in_doubt_is_kept_and_said(saved):
    table = open_table(saved(joined([["id", "title", "theme"], ["Who", "Say", "Kind"], *ANSWERS])))
    assert table.n_rows == 9 and "If it is a heading" in table.notes[0]
    table = open_table(saved('title\nham\n"Best jam\npizza 12"\n'))
    assert table.n_rows == 2 and "line 3" in table.notes[0]
