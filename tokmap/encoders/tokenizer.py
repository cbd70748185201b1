"""What tokmap needs of a tokenizer, whichever library it comes from."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from tokmap.arrays import Documents, Int64s
from tokmap.errors import TokMapError, warn
from tokmap.format.manifest import TokenizerInfo

Spec = dict[str, Any]  # a parsed `tokenizer.json`

ANY_BYTE = bytes(range(256))


class Unverified(Exception):
    """The fast engine must not be used. The message says why."""


class LibraryError(Exception):
    """A tokenizer's library failed on a text."""


class VersionDependent(LibraryError, TokMapError):
    """The installed library would give a text other ids than its earlier releases."""


class Tokenizer(ABC):
    """A tokenizer, run by its own library. This is the reference, whose ids are right by definition.

    It adds no BOS or EOS, and never truncates or pads.
    """

    kind: str  # how `saved()` is to be read
    has_code = False  # of its own, which `saved()` cannot hold
    name: str
    parse_special: bool
    specials: dict[str, int]
    first: Sequence[int] = ()  # what the tokenizer itself would put before a text
    declared_eos: int | None = None
    unknown: int | None = None  # the id that stands for text which it has no token for
    notes: Sequence[str] = ()  # for the summary
    spaces_after_specials = False  # whether it puts a space of its own before the text that follows a special token
    # What earlier releases made of the same files, where that may differ. Their caches go on with those ids.
    earlier: Sequence[Callable[[], "Tokenizer"]] = ()
    kept: TokenizerInfo | None = None  # what the cache that it was taken from says of it
    # The rest are for chat. Only a cache that was built from chat rows keeps them.
    knows_named_tokens = True
    named_tokens: Mapping[str, str] = {}  # such as {"bos_token": "<s>"}
    find_templates: Callable[[], dict[str, str]] = dict

    @cached_property
    def chat_templates(self) -> dict[str, str]:
        """Its chat templates by name, a lone one as "default". Finding them can take requests to the hub."""
        return self.find_templates()

    @property
    def added(self) -> dict[str, int]:
        """The tokens that are matched whole before the rest is split, special or not."""
        return self.specials

    def parsing(self, parse_special: bool) -> Self:
        """The same tokenizer with this setting."""
        twin = copy.copy(self)
        twin.parse_special = parse_special
        return twin

    def load(self) -> None:  # noqa: B027 (most libraries have loaded by now)
        """Have the library read the tokenizer, if that was put off. Raises `TokMapError` if it refuses."""

    @abstractmethod
    def encode(self, texts: list[str]) -> Documents: ...

    def version_dependent(self, text: str) -> str | None:
        """A character of the text for which `encode` would raise `VersionDependent`."""
        return None

    def offsets(self, text: str, parse_special: bool) -> list[tuple[int, int]] | None:
        """The characters that each token of a text came from, if the library can tell."""
        return None

    @abstractmethod
    def decode(self, ids: list[int]) -> str: ...

    @abstractmethod
    def token_id(self, token: str) -> int | None: ...

    @abstractmethod
    def vocabulary(self) -> dict[int, bytes]:
        """What each id stands for. The fingerprint is taken of this."""

    def token_bytes(self) -> dict[int, bytes]:
        """What each id spells in a text: a space for U+2581, and that byte for `<0x0A>`."""
        return self.vocabulary()

    def token_lengths(self, vocab_size: int) -> Int64s:
        """The number of bytes that each id spells, and 0 for special, unknown and unused ids.

        Warns if they cannot add up to a text's bytes, since the space between two words does not come to one.
        """
        spelled, lengths = self.token_bytes(), np.zeros(vocab_size, np.int64)
        lengths[list(spelled)] = [*map(len, spelled.values())]
        lengths[list(self.specials.values())] = 0
        if self.unknown is not None and lengths[self.unknown] > 1:  # its name, such as "[UNK]", is not in the text
            lengths[self.unknown] = 0
        words = (data.strip() for index, data in spelled.items() if lengths[index])
        if word := next(filter(bytes.isalpha, words), b"").decode():
            one, two = (lengths[self.encode([text]).ids].sum() for text in (word, f"{word} {word}"))
            if (space := two - one - len(word)) != 1:
                warn(
                    f"token_bytes counts a space as {space} bytes, since this tokenizer has no token that holds one. "
                    "For exact bits per byte, take the bytes from the text itself."
                )
        return lengths

    def droppable(self) -> bytes:
        """A text that has none of these bytes loses no character for lack of a token."""
        return b""

    def dropped(self, texts: list[str]) -> list[int]:
        """How many characters each text loses for lack of a token."""
        return [0] * len(texts)

    @abstractmethod
    def rules(self) -> Any:
        """As plain JSON values, all that decides the ids of a text apart from the vocabulary."""

    @abstractmethod
    def saved(self) -> bytes:
        """The file that a cache keeps."""

    @abstractmethod
    def spec(self) -> Spec:
        """The same tokenizer as a parsed `tokenizer.json`, not to be changed. May raise `Unverified`."""

    def outline(self) -> Spec:
        """`spec`, but the vocabulary and merges may be left out."""
        return self.spec()


def well_formed(text: str) -> str:
    """`text` with each lone surrogate, which UTF-8 cannot hold, replaced by U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def piece_bytes(piece: str, space: str = "▁", has_byte_tokens: bool = True) -> bytes:
    """What a token in SentencePiece's style spells. `space` is the character that stands for a space."""
    if has_byte_tokens and len(piece) == 6 and re.fullmatch("<0x[0-9A-F]{2}>", piece):
        return bytes.fromhex(piece[3:5])
    return piece.replace(space, " ").encode()
