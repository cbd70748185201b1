"""What tokmap needs of a tokenizer, whichever library it comes from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokmap.format.arrays import Int64s, Tokens, edges


class Encoded(NamedTuple):
    """Documents end to end: document `i` is `ids[edges[i]:edges[i + 1]]`."""

    ids: Tokens
    edges: Int64s

    @classmethod
    def of(cls, documents: Sequence[Sequence[int]]) -> "Encoded":
        bounds = edges([len(document) for document in documents])
        return cls(np.fromiter(chain.from_iterable(documents), np.uint32, int(bounds[-1])), bounds)

    def document(self, index: int) -> Tokens:
        return self.ids[self.edges[index] : self.edges[index + 1]]

    def slice(self, first: int, stop: int) -> "Encoded":
        return Encoded(self.ids[self.edges[first] : self.edges[stop]], self.edges[first : stop + 1] - self.edges[first])

    def select(self, wanted: NDArray[np.bool_]) -> "Encoded":
        lengths = np.diff(self.edges)
        return Encoded(self.ids[wanted.repeat(lengths)], edges(lengths[wanted]))


class Unverified(Exception):
    """The fast engine must not be used. The message says why."""


class Tokenizer(ABC):
    """The reference: its ids are right by definition. It adds no BOS or EOS, and never truncates or pads."""

    kind: str  # how `saved()` is to be read
    has_code = False  # of its own, which `saved()` cannot hold
    name: str
    parse_special: bool
    specials: dict[str, int]
    first: Sequence[int] = ()  # what the tokenizer itself would put before a text
    declared_eos: int | None = None

    @abstractmethod
    def encode(self, texts: list[str]) -> Encoded: ...

    @abstractmethod
    def decode(self, ids: list[int]) -> str: ...

    @abstractmethod
    def token_id(self, token: str) -> int | None: ...

    @abstractmethod
    def vocabulary(self) -> dict[int, bytes]:
        """What each id stands for."""

    @abstractmethod
    def rules(self) -> Any:
        """As plain JSON values, all that decides the ids of a text apart from the vocabulary."""

    @abstractmethod
    def saved(self) -> bytes:
        """The file that a cache keeps."""

    @abstractmethod
    def spec(self) -> dict[str, Any]:
        """The same tokenizer as a parsed `tokenizer.json`, not to be changed. May raise `Unverified`."""


def well_formed(text: str) -> str:
    """`text` with each lone surrogate, which UTF-8 cannot hold, replaced by U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
