"""`tokmap.open` and the `TokMap` that it gives: documents, tokens and text, with numpy alone."""

import copy
import operator
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from tokmap.arguments import PathLike
from tokmap.errors import TokMapError, UsageError
from tokmap.format.arrays import Tokens, edges
from tokmap.format.opening import Opened, open_cache
from tokmap.format.tape import Tape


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

    def __init__(self, opened: Opened, split: str, source: str | None) -> None:
        manifest = opened.manifest
        self._opened = opened
        self._source = source
        self._streams = manifest.select(opened.store.place, split, source)
        self._info = manifest.tokenizer
        shards = [shard for stream in self._streams for shard in stream.shards]
        self._tape = Tape.of(opened.store, shards, self._info.dtype)
        self._bounds = edges([stream.tokens for stream in self._streams])  # of the sources, on the tape
        self.path = opened.store.place
        self.split = split
        self.sources = tuple(stream.source for stream in self._streams)
        self.num_tokens = self._tape.num_tokens
        self.dtype: np.dtype[Any] = self._info.dtype
        self.vocab_size = self._info.vocab_size
        self.bos_id, self.eos_id = self._info.bos, self._info.eos
        self.metadata: dict[str, Any] = copy.deepcopy(manifest.metadata)

    def __len__(self) -> int:
        return self._tape.num_documents

    def __getitem__(self, index: int) -> Tokens:
        """A document's ids, BOS and EOS included, as a new array."""
        number = operator.index(index)
        if not -len(self) <= number < len(self):
            raise OutOfRange(f"{self.path}: no document {number:,}. Choose from 0 to {len(self) - 1:,}.")
        number %= len(self)
        start, stop = self._tape.document_edges(number, number + 1).tolist()
        return self._tape.read(start, stop)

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
        return self._tape.read(start, stop)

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
        return self._decoder(ids)

    def decode(self, ids: Any) -> str:
        """Any ids as text, special tokens included, by the tokenizer that the cache keeps.

        >>> tokmap.open("data/wiki").decode([15496, 50256])
        'Hello<|endoftext|>'
        """
        return self._decoder(ids.tolist() if hasattr(ids, "tolist") else [int(index) for index in ids])

    @cached_property
    def _decoder(self) -> Callable[[list[int]], str]:
        from tokmap.encoders.loading import load_decoder

        file = self._opened.manifest.tokenizer_file
        if file is None:
            raise TokMapError(
                f"{self.path}: keeps no tokenizer, so it has ids but no text. Decode the ids yourself, "
                "or write or convert it with tokenizer=."
            )
        return load_decoder(file.kind, self._opened.store.attachment(file))

    @cached_property
    def _fingerprint(self) -> str:
        """Stands for the tokens, wherever the cache is and whatever else it holds."""
        hashes = [[shard.hash for shard in stream.shards] for stream in self._streams]
        return xxh3_64_hexdigest("/".join(map("".join, hashes)).encode())

    def _only(self, source: str) -> "TokMap":
        return TokMap(self._opened, self.split, source)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._opened.store.location, self.split, self._source, self._fingerprint)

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
        return TokMap(open_cache(path), "train" if split is None else split, source)
    if split is not None and split != path.split:
        return TokMap(path._opened, split, source or path._source)
    if source not in (None, *path.sources) and path._source:
        raise UsageError(f"{path.path}: was opened for the source {path._source!r} alone, not {source!r}.")
    return path if source is None else path._only(source)


def _reopen(location: str, split: str, source: str | None, fingerprint: str) -> TokMap:
    cache = open(location, split, source)
    if cache._fingerprint != fingerprint:
        raise TokMapError(f"{location}: has changed since it was opened. Open it again to read the new data.")
    return cache
