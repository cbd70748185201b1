"""Reading the numbers and dates that texts spell. A CSV holds only text, and JSON has no dates."""

import re
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import numpy as np

NUMBER = re.compile(r"[+-]?([0-9]{1,40}(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
# Such as 3/1/2019 or 1 Mar 2019. Day and month may be either way round, and as text these sort wrongly.
OTHER_DATE = re.compile(
    r"\d{1,2}([-/])\d{1,2}\1\d{2,4}\b|\d{1,2}\.\d{1,2}\.\d{4}\b"
    r"|(\w+, )?(\d{1,2}[- ][a-z]{3,9}|[a-z]{3,9}\.? \d{1,2})[-, ]+\d{2,4}\b",
    re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"([0-9]{4})([-/])([0-9]{1,2})\2([0-9]{1,2})(?:[T ](.+?)(?: UTC)?)?")
_YEAR_OR_MONTH = re.compile(r"([0-9]{4})(?:-([0-9]{2}))?")
_NUMBER_WORDS = {"true": 1, "false": 0} | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")
}


class Unreadable(Exception):
    """A value that its test cannot be applied to. The message says which and why, but not where."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy


def number_in(text: str) -> float | None:
    text = text.strip()
    if NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return _NUMBER_WORDS.get(text.lower())


def date_in(text: str) -> datetime | None:
    """A date that is written year first, with or without a time."""
    if not (match := _YEAR_FIRST.fullmatch(text.strip())):
        return None
    year, _, month, day, time = match.groups()
    try:
        return in_utc(datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{time or '00'}"))
    except (ValueError, OverflowError):
        return None


def period_in(text: str) -> datetime | None:
    """The start of a year or month, such as 2020 or 2020-03."""
    match = _YEAR_OR_MONTH.fullmatch(text.strip())
    return match and date_in(f"{match[1]}-{match[2] or 1}-1")


def in_utc(moment: date) -> datetime:
    """Without a zone, and to the microsecond. A date is its midnight, and a time with no zone is in UTC already."""
    if not isinstance(moment, datetime):
        return datetime(moment.year, moment.month, moment.day)
    plain = datetime.combine(moment.date(), moment.timetz())  # not pandas' subclass
    return plain.astimezone(UTC).replace(tzinfo=None) if plain.tzinfo else plain


def at_width(number: float, kind: Any) -> Any:
    """The number as a column of that kind would store it: 0.9 in 32 bits is less than 0.9 in 64."""
    if kind is int:
        return number
    if kind is Decimal:
        return Decimal(str(+number))
    with np.errstate(over="ignore"):
        return float(kind(number))


def float_kind(arrow_type: Any) -> Any:
    """The numpy type of an Arrow column of floats, and None for any other column."""
    import pyarrow

    if pyarrow.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    return np.dtype(f"f{arrow_type.bit_width // 8}").type if pyarrow.types.is_floating(arrow_type) else None
