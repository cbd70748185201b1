"""From the text of a filter to its conditions.

    either     = both ("or" both)*
    both       = single ("and" single)*
    single     = comparison | "not" single | "(" either ")"
    comparison = name (operator value | ["not"] "in" list | "is" ["not"] "null")

No word is reserved. What may come next decides, so `not == 1` tests a column called "not", and `lang == or` is Odia.
"""

import re

from tokmap.errors import UsageError
from tokmap.where.conditions import ORDERS, Comparison, Condition, Junction, Not, Value, Where
from tokmap.where.values import NUMBER, OTHER_DATE

DEEPEST = 50  # brackets and "not"s inside each other

_END_OF_WORD = r"(?![\w.-])"
_NAME = r"[\w.-]++|`[^`]+`"
_VALUE = r""""[^"]*"|'[^']*'|[\w.+:/-]+"""
_ORDER_OR_EQUALITY = r"==|!=|<=|>=|<(?!>)|>"
_IN = r"(not\s+)?in(?=\s*[\[({])"
_IS_NULL = rf"is\s+(not\s+)?(null|none){_END_OF_WORD}"
_NEGATION = rf"not{_END_OF_WORD}(?!\s*({_ORDER_OR_EQUALITY}|{_IN}|{_IS_NULL}))"
_SPACE = re.compile(r"\s*")
_WORDS: dict[str, Value] = {"true": True, "false": False, "null": None, "none": None}
_SHOWN = 60  # characters on each side of a fault


def parse_where(text: str) -> Where:
    if not isinstance(text, str):
        raise UsageError(f"where must be a test such as 'score >= 3', not {text!r:.60}.")
    parser = _Parser(text)
    condition = parser.either(0)
    parser.expect(r"\Z", '"and", "or" or the end. Put quotes around a value that holds spaces or punctuation')
    return Where(text, condition)


class _Parser:
    """A recursive descent parser of one filter."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = self._start = 0  # after what was taken last; of what was looked at last

    def either(self, depth: int) -> Condition:
        operands = [self._both(depth)]
        while self._take("or" + _END_OF_WORD):
            operands.append(self._both(depth))
        return Junction(True, tuple(operands)) if operands[1:] else operands[0]

    def _both(self, depth: int) -> Condition:
        operands = [self._single(depth)]
        while self._take("and" + _END_OF_WORD):
            operands.append(self._single(depth))
        return Junction(False, tuple(operands)) if operands[1:] else operands[0]

    def _single(self, depth: int) -> Condition:
        if depth > DEEPEST:
            raise self._fault(f'brackets and "not" are nested more than {DEEPEST} deep, which is the limit')
        if self._take(_NEGATION):
            return Not(self._single(depth + 1))
        if self._take(r"\("):
            condition = self.either(depth + 1)
            self.expect(r"\)", '"and", "or" or a closing bracket')
            return condition
        return self._comparison()

    def _comparison(self) -> Condition:
        column = self.expect(_NAME, "the name of a column, as in score >= 3").strip("`")
        if operator := self._take(_ORDER_OR_EQUALITY):
            words = [self._word()]
        elif operator := self._take(_IN):
            words = self._list()
        else:
            operator = self.expect(_IS_NULL, "one of ==, !=, <, <=, >, >=, in [...], not in [...] or is null")
            words = ["null"]
        values = tuple(map(_value, words))
        if operator in ORDERS:
            if values[0] is None:
                raise self._fault('null has no order. Write "is null" or "is not null"')
            if isinstance(values[0], str) and OTHER_DATE.match(values[0]):
                raise self._fault("this date could be read in two ways. Write it year first, as 2020-01-31")
            return Comparison(column, operator, values)
        comparison = Comparison(column, "in", values, is_quoted=any(word[0] in "\"'" for word in words))
        return Not(comparison) if operator == "!=" or "not" in operator.lower() else comparison

    def _list(self) -> list[str]:
        self._take(r"[\[({]")
        words = []
        while not self._take(r"[\])}]"):
            words.append(self._word())
            self.expect(r",|(?=[\])}])", "a comma or the end of the list")
        return words

    def _word(self) -> str:
        if self._take(r"""(?="[^"]*\Z|'[^']*\Z)""") is not None:
            raise self._fault("this quote is never closed")
        return self.expect(_VALUE, "a value, such as 3, 'en' or 2020-01-31")

    def _take(self, pattern: str) -> str | None:
        space = _SPACE.match(self._text, self._position)
        self._position = self._start = space.end() if space else self._position
        match = re.compile(pattern, re.IGNORECASE).match(self._text, self._position)
        if match is None:
            return None
        self._position = match.end()
        return match[0]

    def expect(self, pattern: str, what: str) -> str:
        taken = self._take(pattern)
        if taken is None:
            raise self._fault(f"expected {what}")
        return taken

    def _fault(self, cause: str) -> UsageError:
        at = self._start
        before, after = self._text[max(at - _SHOWN, 0) : at], self._text[at : at + _SHOWN]
        shown = "".join(char if char.isprintable() else " " for char in before + after)
        return UsageError(f"where, at character {at + 1}: {cause}.\n  {shown}\n  {' ' * len(before)}^")


def _value(word: str) -> Value:
    if word[0] in "\"'":
        return word[1:-1]
    if NUMBER.fullmatch(word):
        return int(word) if word.lstrip("+-").isdigit() else float(word)
    return _WORDS.get(word.lower(), word)
