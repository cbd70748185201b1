"""What tokmap needs of a tokenizer, whichever library it comes from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from tokmap.arrays import Documents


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
    def encode(self, texts: list[str]) -> Documents: ...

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
