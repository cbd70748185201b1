"""The type of a CSV's column. It is a number or a bool only if every cell plainly spells one, so 007 stays text."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from tokmap.where.conditions import NULL_WORDS

_WHOLE = r"[+-]?(0|[1-9][0-9]{0,%d})"
_DECIMAL, _EXPONENT = r"(0|[1-9][0-9]*)\.[0-9]*|\.[0-9]+", "e[+-]?[0-9]+"
# In the order of choice. A whole number among floats must be short enough to be exact as one.
_SPELLINGS = {
    pa.bool_(): "true|false",
    pa.int64(): _WHOLE % 17,
    pa.float64(): f"{_WHOLE % 14}|[+-]?(inf|infinity|({_DECIMAL})({_EXPONENT})?|[1-9]{_EXPONENT})",
}
# A spreadsheet in German writes 250 and 3000 as "250" and "3.000".
_GROUPED = r"^[+-]?([0-9]{1,3}|[1-9][0-9]{0,2}\.[0-9]{3})$"


class TextColumn:
    """One column of a CSV. It is shown all of its cells with `see`, and then converts them with `typed`."""

    def __init__(self) -> None:
        self._kinds = list(_SPELLINGS)  # that hold every cell so far
        self._has_values = self._has_digits = False
        self._may_be_grouped, self._has_whole = True, False  # whether all cells are `_GROUPED`, and any has no point
        self._first_other = ""  # the cell that ruled out the last of those, with its place

    def see(self, cells: pa.ChunkedArray, place: Callable[[int], str]) -> None:
        """Rule out the types that do not hold these cells. `place` names the line of each."""
        spelled = _spelled(cells)
        self._has_values |= spelled.null_count < len(spelled)
        self._has_digits = self._has_digits or _any_matches(spelled, r"^\W*\d[\d\W]*$")
        if self._may_be_grouped:
            self._may_be_grouped = pc.all(pc.match_substring_regex(spelled, _GROUPED), min_count=0).as_py()
            self._has_whole = self._has_whole or _any_matches(spelled, r"^[^.]*$")
        for kind in list(self._kinds):
            at = pc.index(pc.match_substring_regex(spelled, f"^({_SPELLINGS[kind]})$"), False).as_py()
            if at >= 0:
                self._kinds.remove(kind)
                self._first_other = f"{place(at)} holds {cells[at].as_py()!r:.40}"

    def doubt(self, name: str) -> str | None:
        """A note, if it stays text though it seems meant for numbers, or if its points may mark thousands."""
        if self._kinds == [pa.float64()] and self._may_be_grouped and self._has_whole:
            return f"{name} was read with a decimal point, so 3.000 is 3. If its points mark thousands, take them out"
        if self._kinds or not self._has_digits:
            return None
        return f"{name} is stored as text, since {self._first_other}, which is not plainly a number such as 1234.5"

    def typed(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        if not self._has_values:
            return pa.chunked_array([pa.nulls(len(cells))])
        if not self._kinds:
            return pc.if_else(pc.equal(cells, ""), None, cells)
        return pc.utf8_ltrim(_spelled(cells), "+").cast(self._kinds[0])


def _any_matches(cells: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _spelled(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells in lower case, with no spaces around, and null where a word such as NA says so."""
    spelled = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    return pc.if_else(pc.is_in(spelled, pa.array(NULL_WORDS)), None, spelled)
