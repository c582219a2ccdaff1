"""Read a column of dates, however it spells them."""

import re
import warnings
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from shortlist.data.cells import as_text, plain
from shortlist.errors import ShortlistError

_YEAR_LAST = re.compile(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?![\d:])(.*)")
_NUMBER = re.compile(r"(\d+)(\.\d+)?")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_UNIX_EPOCH = datetime(1970, 1, 1)
_NO_YEAR = datetime(4, 1, 1)  # Fills the parts that a text leaves out.


def parse_dates(values: Iterable[Any], rows: Iterable[int] | None = None) -> NDArray[np.datetime64]:
    """Give `datetime64[s]` values, in UTC where a text has an offset.

    A year or a month stands for its first day. Whether the day or the month comes first is
    decided once, for the whole column. Blank, unreadable and ambiguous dates are refused.
    If the values are only some of a column, `rows` gives their places in it, from 0.
    """
    texts = [as_text(plain(value)).strip() for value in values]
    distinct = list(dict.fromkeys(texts))
    day_first = _is_day_first(distinct)
    parsed = {}
    for text in distinct:
        try:
            parsed[text] = np.datetime64(_parse(text, day_first), "s")
        except (ValueError, OverflowError) as error:
            problem = f"{text[:60]!r} is not a date" if text else "the date is blank"
            row = list(range(len(texts)) if rows is None else rows)[texts.index(text)]
            raise ShortlistError(
                f"Row {row + 1}: {problem}. Write dates as 2024-01-31 or 2024."
            ) from error
    return np.array([parsed[text] for text in texts], dtype="datetime64[s]")


def _is_day_first(texts: list[str]) -> bool:
    matches = [m for text in texts if (m := _YEAR_LAST.fullmatch(text)) and int(m[1]) != int(m[3])]
    day_first = next((m[0] for m in matches if int(m[1]) > 12 >= int(m[3])), None)
    month_first = next((m[0] for m in matches if int(m[3]) > 12 >= int(m[1])), None)
    if day_first and month_first:
        raise ShortlistError(
            f"The dates mix day first ({day_first!r}) and month first ({month_first!r}). "
            "Write them all as 2024-01-31."
        )
    if day_first or month_first:
        return bool(day_first)
    for match in matches:
        if match[2] != "." and int(match[1]) <= 12:  # Dates with points put the day first.
            raise ShortlistError(
                f"The date {match[0]!r} is ambiguous: no date in the column shows whether the day "
                "or the month comes first. Write dates as 2024-01-31."
            )
    return True


def _parse(text: str, day_first: bool) -> datetime:
    if number := _NUMBER.fullmatch(text):
        return _from_number(number[1], float(text))
    if match := _YEAR_LAST.fullmatch(text):
        day, month = (match[1], match[3]) if day_first else (match[3], match[1])
        year = datetime.strptime(match[4], "%Y" if len(match[4]) == 4 else "%y").year
        text = f"{datetime(year, int(month), int(day)).date()}{match[5]}"
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        with warnings.catch_warnings(action="ignore", category=parser.UnknownTimezoneWarning):
            moment = parser.parse(text, default=_NO_YEAR)
    if moment.year == _NO_YEAR.year:
        raise ValueError("no year")
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _from_number(digits: str, number: float) -> datetime:
    """The number of digits tells what is being counted."""
    if len(digits) == 5:
        return _SPREADSHEET_EPOCH + timedelta(days=number)
    if len(digits) in (9, 10):
        return _UNIX_EPOCH + timedelta(seconds=number)
    if len(digits) in (12, 13):
        return _UNIX_EPOCH + timedelta(milliseconds=number)
    layout = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}.get(len(digits))
    if layout is None or not number.is_integer():
        raise ValueError("not a year, a compact date or a count of days or seconds")
    return datetime.strptime(digits, layout)
