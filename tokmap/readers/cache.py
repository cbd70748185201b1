"""`tokmap.open` and the `TokMap` that it gives: documents, tokens and text, with numpy alone."""

import copy
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from tokmap.arguments import PathLike
from tokmap.arrays import Tokens
from tokmap.errors import TokMapError, UsageError
from tokmap.readers.view import CacheView, reopen
from tokmap.storage.opening import open_cache


class OutOfRange(TokMapError, IndexError):
    pass


class TokMap:
    """One split of a cache, or one source of that split, as a sequence of documents. `tokmap.open` makes it.

    >>> cache = tokmap.open("data/wiki")
    >>> len(cache), cache.num_tokens, cache.dtype.name
    (200, 2200, 'uint16')
    >>> cache[0][-3:]
    array([  340,    13, 50256], dtype=uint16)

    Attributes:
        path, split: What was opened.
        sources: The names of its sources, whose tokens and documents are numbered on in this order.
        num_tokens, dtype, vocab_size, bos_id, eos_id: The tokens. A separator that is not known is None.
        metadata: What the writer was given as `metadata`.
    """

    def __init__(self, view: CacheView) -> None:
        self._view = view
        self.path = view.path
        self.split = view.split
        self.sources = tuple(stream.source for stream in view.streams)
        self.num_tokens = view.tokens.num_tokens
        self.dtype: np.dtype[Any] = view.tokenizer.dtype
        self.vocab_size = view.tokenizer.vocab_size
        self.bos_id, self.eos_id = view.tokenizer.bos, view.tokenizer.eos
        self.metadata: dict[str, Any] = copy.deepcopy(view.opened.manifest.metadata)

    def __len__(self) -> int:
        return self._view.tokens.num_documents

    def __getitem__(self, index: int) -> Tokens:
        """A document's ids, BOS and EOS included, as a new array."""
        number = operator.index(index)
        if not -len(self) <= number < len(self):
            raise OutOfRange(f"{self.path}: no document {number:,}. Choose from 0 to {len(self) - 1:,}.")
        number %= len(self)
        start, stop = self._view.tokens.document_edges(number, number + 1).tolist()
        return self._view.tokens.read(start, stop)

    def __iter__(self) -> Iterator[Tokens]:
        return map(self.__getitem__, range(len(self)))

    def tokens(self, start: int = 0, stop: int | None = None) -> Tokens:
        """Tokens [start, stop), across documents, as a new array.

        >>> tokmap.open("data/wiki").tokens(0, 3)
        array([14906,   657,   468], dtype=uint16)
        """
        start, stop = operator.index(start), self.num_tokens if stop is None else operator.index(stop)
        if not 0 <= start <= stop <= self.num_tokens:
            raise OutOfRange(f"{self.path}: no tokens {start:,} to {stop:,}. It has {self.num_tokens:,}.")
        return self._view.tokens.read(start, stop)

    def text(self, index: int) -> str:
        """A document as text, without the BOS and EOS around it.

        >>> tokmap.open("data/wiki").text(7)
        'Article 7 has a few plain words in it.'
        """
        ids = self[index].tolist()
        if ids and ids[-1] == self.eos_id:
            del ids[-1]
        if ids and ids[0] == self.bos_id:
            del ids[0]
        return self._view.decode(ids)

    def decode(self, ids: Any) -> str:
        """Any ids as text, special tokens included, by the tokenizer that the cache keeps.

        >>> tokmap.open("data/wiki").decode([15496, 50256])
        'Hello<|endoftext|>'
        """
        return self._view.decode(ids.tolist() if hasattr(ids, "tolist") else [int(index) for index in ids])

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, self._view.reference()

    def __repr__(self) -> str:
        return f"<TokMap {self.path}, {self.split}: {len(self):,} documents, {self.num_tokens:,} tokens>"


def open(path: PathLike | TokMap, split: str | None = None, source: str | None = None) -> TokMap:
    """Open a split of a cache, with all its sources or with one. It reads the manifest and nothing else.

    >>> tokmap.open("data/wiki", split="val")
    <TokMap data/wiki, val: 20 documents, 220 tokens>

    The split is "train" by default. An open `TokMap` may stand for the path, and its own split and source are then
    the defaults.
    """
    if not isinstance(path, TokMap):
        return TokMap(CacheView(open_cache(path), "train" if split is None else split, source))
    view = view_of(path)
    if split is not None and split != view.split:
        return TokMap(CacheView(view.opened, split, source or view.source))
    if source not in (None, *path.sources) and view.source:
        raise UsageError(f"{path.path}: was opened for the source {view.source!r} alone, not {source!r}.")
    return path if source is None else TokMap(view.only(source))


def view_of(cache: TokMap) -> CacheView:
    """A function, because an attribute of `TokMap` would be a public name."""
    return cache._view  # noqa: SLF001


def _reopen(location: str, split: str, source: str | None, fingerprint: str) -> TokMap:
    """Users' pickles name this function, so it must stay in this module."""
    return TokMap(reopen(location, split, source, fingerprint))
