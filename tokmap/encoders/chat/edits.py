"""Two edits that keep a rendering's ids right: typed special tokens stay text, and a doubled space is taken out."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from tokmap.encoders.chat.patterns import any_of
from tokmap.encoders.chat.records import Rendered, Span


class TypedSpecials:
    """The special tokens that stay text when they are typed in a row.

    A private character goes inside each, so that the template cannot take it for a token. Afterwards `unescaped`
    takes those out again, and records where they were.
    """

    def __init__(self, tokens: list[str]) -> None:
        self._has_any = bool(tokens)  # a regex that matches nothing is slow to search for
        self._in_text = re.compile(any_of(tokens))
        self._in_json = re.compile(any_of(json.dumps(token, ensure_ascii=False)[1:-1] for token in tokens))

    def are_in(self, row: str) -> bool:
        """Whether a row, as JSON, has any."""
        return self._has_any and self._in_json.search(row) is not None

    def escaped(self, value: Any, escape: str) -> Any:
        """A JSON value with `escape` after the first character of each such token."""
        if isinstance(value, dict):
            return {self.escaped(key, escape): self.escaped(item, escape) for key, item in value.items()}
        if isinstance(value, list):
            return [self.escaped(item, escape) for item in value]
        if isinstance(value, str):
            return self._in_text.sub(lambda token: token[0][0] + escape + token[0][1:], value)
        return value


def unescaped(document: Rendered, escape: str) -> Rendered:
    """A document without its escapes, which a template may have spelled out, and with the places of their tokens."""
    found = [match.span() for match in re.finditer(f"{escape}|{re.escape(ascii(escape)[1:-1])}", document.text)]
    document, places = _without(document, found)
    document.typed = tuple(place - 1 for place in places)
    return document


def space_after(tokens: Iterable[str]) -> re.Pattern[str]:
    """A regex for one of these tokens and a space, which is its only group."""
    return re.compile(f"{any_of(tokens)}( )")


def without_spaces(document: Rendered, space: re.Pattern[str]) -> Rendered:
    """A document less one space after each of the special tokens of `space`.

    SentencePiece puts a space before each text, and so after each control token. A template such as Mistral's prints
    that same space, as in "[INST] Hello", since it was written for a tokenizer that adds none.
    """
    return _without(document, [match.span(1) for match in space.finditer(document.text)])[0]


def _without(document: Rendered, cuts: list[Span]) -> tuple[Rendered, list[int]]:
    """A document less these runs of characters, and where each run was in what is left."""
    text, starts = document.text, [start for start, _ in cuts]
    removed = [*accumulate((end - start for start, end in cuts), initial=0)]
    kept = zip([0, *(end for _, end in cuts)], [*starts, len(text)], strict=True)

    def moved(place: int) -> int:
        return place - removed[bisect_left(starts, place)]

    spans = [(moved(start), moved(end)) for start, end in document.spans]
    return Rendered("".join(text[start:end] for start, end in kept), spans), [*map(moved, starts)]
