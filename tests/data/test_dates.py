import random
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from shortlist.data.dates import parse_dates
from shortlist.errors import ShortlistError

SPELLINGS = ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m-%d-%y"]
SPELLINGS += ["%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%a, %d %b %Y", "%m/%d/%Y %I:%M %p"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_column_in_any_usual_spelling_gives_the_same_dates(spelling):
    rng = random.Random(0)
    days = [datetime(1994, 1, 1) + timedelta(rng.randrange(11_000)) for _ in range(200)]
    assert parse_dates(day.strftime(spelling) for day in days).tolist() == days


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (2021, "2021-01-01"),
        ("2021.0", "2021-01-01"),
        ("2021-03", "2021-03-01"),
        ("03/2021", "2021-03-01"),
        ("March 2021", "2021-03-01"),
        ("01.02.2024", "2024-02-01"),
        ("02/02/2024", "2024-02-02"),
        (45322.5, "2024-01-31T12:00"),
        (1706659200, "2024-01-31"),
        (1706659200000, "2024-01-31"),
        ("2024-01-31T01:00:00+02:00", "2024-01-30T23:00"),
        (date(2024, 1, 31), "2024-01-31"),
        (pd.Timestamp("2024-01-31 08:00"), "2024-01-31T08:00"),
        (np.datetime64("2024-01-31", "ns"), "2024-01-31"),
    ],
)
def test_single_values(value, expected):
    assert parse_dates([value])[0] == np.datetime64(expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2024", "03/04/2024"], "'01/02/2024' is ambiguous"),
        (["13/02/2024", "02/13/2024"], "mix day first"),
        (["2024", None], "Row 2: the date is blank"),
        (["2024", "soon"], "Row 2: 'soon'"),
        (["31/02/2024"], "not a date"),
        (["5 March"], "not a date"),
        ([7], "not a date"),
    ],
)
def test_doubtful_dates_are_refused(values, message):
    with pytest.raises(ShortlistError, match=message):
        parse_dates(values)


def test_a_bad_date_among_some_rows_names_its_own():
    with pytest.raises(ShortlistError, match="Row 8: 'soon'"):
        parse_dates(["2024", "soon"], rows=[2, 7])
