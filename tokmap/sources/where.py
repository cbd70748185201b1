"""Filters written as text, such as `score >= 3`. They are parsed, and never run as code."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tokmap.errors import UsageError

Value = str | float | bool | None

_VALUE = r""""[^"]*"|'[^']*'|[\w.+:/-]+"""
_TEST = re.compile(r"\s*([\w.-]+)(?:\s*(==|!=|<=|>=|<|>)\s*|\s+(in|not\s+in)\b\s*)(.*)", re.DOTALL)
_LIST = re.compile(rf"[\[({{]\s*(?:{_VALUE})(?:\s*,\s*(?:{_VALUE}))*\s*(?:,\s*)?[\])}}]")
_NUMBER = re.compile(r"[+-]?([0-9]{1,40}(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_WORDS: dict[str, Value] = {"true": True, "false": False, "null": None, "none": None}
_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
ABSENT = object()


@dataclass(frozen=True)
class Condition:
    field: str
    operator: str  # an order, "in" or "not in"
    values: tuple[Value, ...]

    def holds(self, value: object) -> bool:
        """Raises `TypeError` if `value` cannot be ordered. A missing value passes no test but `== null`."""
        is_empty_cell = value == "" and not isinstance(self.values[0], str)
        if value is None or value is ABSENT or is_empty_cell:
            return self.operator == "in" and None in self.values
        if self.operator in _ORDERS:
            return _ORDERS[self.operator](_like(value, self.values[0]), self.values[0])
        found = any(_like(value, wanted) == wanted for wanted in self.values)
        return found == (self.operator == "in")


def parse_where(text: str) -> Condition:
    if match := _TEST.fullmatch(text):
        field, comparison, membership, rest = match[1], match[2], match[3], match[4].strip()
        if comparison and re.fullmatch(_VALUE, rest):
            return Condition(field, {"==": "in", "!=": "not in"}.get(comparison, comparison), (_value(rest),))
        if membership and _LIST.fullmatch(rest):
            return Condition(field, " ".join(membership.split()), tuple(map(_value, re.findall(_VALUE, rest))))
    raise UsageError(
        f"where={text!r:.200} is not a simple test. Write one such as score >= 3, lang == 'en' or "
        "source in ['a', 'b']. In Python it can also be a function of the row."
    )


def _value(text: str) -> Value:
    if text[0] in "\"'":
        return text[1:-1]
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return _WORDS.get(text.lower(), text)


def _like(value: object, wanted: Value) -> object:
    """A CSV holds only text, so a number and the text that spells it are compared as the test has them."""
    if isinstance(value, str) and isinstance(wanted, int | float) and (word := value.strip()):
        return value if word[0] in "\"'" else _value(word)
    if isinstance(value, int | float) and isinstance(wanted, str) and _NUMBER.fullmatch(wanted):
        return str(value)
    return value


def look_up(row: Mapping[Any, Any], field: str) -> Any:
    """A row's field, in any letter case. A dot reaches into a nested one. `ABSENT` if there is none."""
    if field in row:
        return row[field]
    alike = [key for key in row if isinstance(key, str) and key.strip().casefold() == field.casefold()]
    if len(alike) > 1:
        raise LookupError(f"both {alike[0]!r} and {alike[1]!r} could be the field {field!r}")
    if alike:
        return row[alike[0]]
    outer, dot, inner = field.partition(".")
    nested = look_up(row, outer) if dot else None
    return look_up(nested, inner) if isinstance(nested, Mapping) else ABSENT
