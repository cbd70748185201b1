"""What a filter means for one row. As in SQL, a condition is true, false or unknown, which is None."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tokmap.inputs.fields import ABSENT, Column, look_up
from tokmap.where.values import (
    NUMBER,
    OTHER_DATE,
    Unreadable,
    at_width,
    date_in,
    float_kind,
    in_utc,
    number_in,
    period_in,
)

Value = str | float | bool | None
ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
NULL_TEXTS = ("", "NaN")  # how a CSV spells a null. Beside a number or a date, there are more ways:
NULL_WORDS = ("", "nan", "nat", "null", "none", "na", "n/a", "<na>", "\\n")


@dataclass(frozen=True)
class Comparison:
    """A column against one value in an order, or against a list. `==` is a list of one, and `!=` its negation."""

    column: str
    operator: str  # one of ORDERS, or "in"
    values: tuple[Value, ...]
    is_quoted: bool = False  # then a value that looks like a date may be meant as plain text
    _numbers: dict[Any, frozenset[Any]] = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    def has_null(self) -> bool:
        return None in self.values

    @cached_property
    def wants_text(self) -> bool:
        """Whether all its values are texts. If not, an empty text is a null."""
        return bool(self.values) and self.texts.issuperset(self.values)

    @cached_property
    def texts(self) -> frozenset[str]:
        return frozenset(value for value in self.values if isinstance(value, str) and not date_in(value))

    @cached_property
    def dates(self) -> frozenset[datetime]:
        return frozenset(filter(None, (date_in(value) for value in self.values if isinstance(value, str))))

    @cached_property
    def digits(self) -> frozenset[str]:
        """Quoted numbers. A stored number is compared with them as it is spelled."""
        return frozenset(filter(NUMBER.fullmatch, self.texts))

    def numbers(self, kind: Any = int) -> frozenset[Any]:
        if kind not in self._numbers:
            self._numbers[kind] = frozenset(at_width(v, kind) for v in self.values if isinstance(v, int | float))
        return self._numbers[kind]

    def holds(self, value: Any) -> bool | None:
        """Raises `Unreadable` if the value is of no kind that it is compared with."""
        value = _plain(value)
        if self._is_null(value):
            return self.has_null or None
        is_read = False
        for reading, wanted in self._readings(value):
            if reading is not None and wanted:
                if self.operator in ORDERS:
                    return ORDERS[self.operator](reading, *wanted)
                if reading in wanted:
                    return True
                is_read = True
        if is_read or not (self.texts or self.dates or self.numbers()) or self._is_other_text(value):
            return False
        raise self._unreadable(value)

    def _is_null(self, value: Any) -> bool:
        if isinstance(value, str):
            if self.wants_text:
                return False
            is_typed = self.dates or self.numbers()
            return value.strip().lower() in NULL_WORDS and value not in self.texts if is_typed else value in NULL_TEXTS
        return value is None or value is ABSENT or (isinstance(value, _MAY_BE_NAN) and value != value)

    def _readings(self, value: Any) -> Iterator[tuple[Any, frozenset[Any]]]:
        """Each way to read the value, with what it is then compared with."""
        if isinstance(value, str):
            yield value, self.texts
            if self.numbers():
                number = number_in(value)
                yield number, self.numbers(type(number) if isinstance(number, float) else int)
            if self.dates:
                yield date_in(value) or period_in(value), self.dates
        elif isinstance(value, int | float | np.floating | Decimal):
            kind = int if isinstance(value, int) else type(value)
            yield float(value) if isinstance(value, np.floating) else value, self.numbers(kind)
            yield str(value), self.digits
        elif isinstance(value, date):
            yield in_utc(value), self.dates

    def _is_other_text(self, value: Any) -> bool:
        """As "latest" is to `== '2020-01-01'`."""
        is_equality = self.operator == "in" and self.is_quoted and not self.numbers()
        return is_equality and isinstance(value, str) and not OTHER_DATE.match(value.strip())

    def _unreadable(self, value: Any) -> Unreadable:
        wanted = next(each for each in self.values if each is not None)
        remedy = "Fix the data or the test"
        if isinstance(value, str) and self.numbers():
            remedy = "Write numbers as 1234.5, or quote the test's value to compare texts"
        elif (isinstance(value, str) and self.dates) or isinstance(value, date):
            remedy = "Write dates year first, as 2020-01-31, in the data and in the test"
        return Unreadable(f"{self.column} is {value!r:.60}, which cannot be compared with {wanted!r:.60}", remedy)


_MAY_BE_NAN = (float, np.floating, Decimal, date)  # pandas' NaT is a date


def _plain(value: Any) -> Any:
    """Numpy's scalars as Python's, except for floats, whose width matters."""
    if isinstance(value, np.generic) and not isinstance(value, np.floating):
        value = (value.astype("M8[us]") if isinstance(value, np.datetime64) else value).item()
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            pass
    return value


class Not(NamedTuple):
    """The opposite of a condition. That of an unknown one is unknown."""

    operand: "Condition"


class Junction(NamedTuple):
    """Conditions joined by "and" or by "or"."""

    is_or: bool  # otherwise "and"
    operands: tuple["Condition", ...]


Condition = Comparison | Not | Junction


@dataclass(frozen=True)
class Where:
    """A parsed filter, with the text that it was written as."""

    text: str
    condition: Condition
    widths: Mapping[str, Any] = field(default_factory=dict, compare=False)  # numpy types, by column

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Those that it names, each once."""
        return tuple(dict.fromkeys(one.column for one in self.comparisons()))

    def comparisons(self) -> Iterator[Comparison]:
        """In the order in which they are written."""
        pending = [self.condition]
        while pending:
            if isinstance(condition := pending.pop(), Comparison):
                yield condition
            else:
                pending += [condition.operand] if isinstance(condition, Not) else condition.operands[::-1]

    def stored_as(self, schema: Any) -> "Where":
        """For rows that came from an Arrow table, and whose floats have lost their width on the way."""
        table = Column(schema)
        kinds = {name: float_kind(found.type) for name in self.columns if (found := table.find(name)) is not None}
        return replace(self, widths={name: kind for name, kind in kinds.items() if kind})

    def passes(self, row: Mapping[Any, Any]) -> bool:
        """Raises `Unreadable` for a value that cannot be compared, unless the other tests decide without it."""
        faults: list[Unreadable] = []
        truth = self._truth(self.condition, row, faults)
        if truth is None and faults:
            raise faults[0]
        return bool(truth)

    def _truth(self, condition: Condition, row: Mapping[Any, Any], faults: list[Unreadable]) -> bool | None:
        if isinstance(condition, Comparison):
            value = look_up(row, condition.column)
            if isinstance(value, float) and condition.column in self.widths:
                value = self.widths[condition.column](value)
            try:
                return condition.holds(value)
            except Unreadable as fault:
                faults.append(fault)
                return None
        if isinstance(condition, Not):
            truth = self._truth(condition.operand, row, faults)
            return None if truth is None else not truth
        result: bool | None = not condition.is_or
        for operand in condition.operands:
            truth = self._truth(operand, row, faults)
            if truth == condition.is_or:
                return truth
            if truth is None:
                result = None
        return result
