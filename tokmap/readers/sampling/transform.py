"""A user's `transform(tokens, rng)`: the key of each row's generator, and the checked call."""

import threading
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.random.bit_generator import ISeedSequence

from tokmap.arrays import Int64s, Tokens
from tokmap.errors import TokMapError, UsageError
from tokmap.order.hashing import GOLDEN, child_keys, root_key
from tokmap.readers.sampling.layout import Layout, Spans, Transform
from tokmap.readers.sampling.locate import locate


def check_transform(name: str, transform: object) -> None:
    if not callable(transform):
        raise UsageError(f"{name} must be a function of (tokens, rng), not {transform!r}.")


class Transformed(Layout):
    """Another layout's rows, each with the key that seeds the transform's random generator for it.

    The key comes from where the row starts in its source. So it stays the same whichever sources are read beside it.
    """

    def __init__(self, plain: Layout, transform: Transform, seed: int) -> None:
        if plain.caches[0].tokens.has_mask:
            raise UsageError(
                f"{plain.caches[0].path}: has a loss mask, which would not move with the tokens that a transform "
                "moves. Leave the transform out for this cache."
            )
        self.plain, self._transform, self._seed = plain, transform, seed
        self.caches, self.width, self.size = plain.caches, plain.width, plain.size
        self.shuffled, self.needs_epoch = plain.shuffled, plain.needs_epoch
        self._keys = np.concatenate([root_key(seed, "transform", stream.source) for stream in self.caches[0].streams])

    @property
    def transforms(self) -> list[Transform | None]:
        return [self._transform]

    def spans(self, index: Int64s, epoch: int | Int64s) -> Spans:
        spans, bounds = self.plain.spans(index, epoch), self.caches[0].bounds
        sources = bounds.searchsorted(spans.firsts, "right") - 1
        keys = child_keys(child_keys(self._keys[sources], epoch), self.plain.visits(index))
        spans.keys = child_keys(keys, spans.firsts - bounds[sources])
        return spans

    def for_evaluation(self) -> Layout:
        return Transformed(self.plain.for_evaluation(), self._transform, self._seed)

    def settings(self) -> dict[str, Any]:
        return self.plain.settings()


class _Row(Struct):
    """What the call for one row needs. Rows of a cache without a transform have None."""

    transform: Transform | None
    key: int
    length: int  # without padding


class Pending(Struct):
    """The transforms that some rows are yet to go through."""

    layout: Layout
    spans: Spans
    samples: Int64s
    rows: list[_Row]
    vocab_size: int
    first: int = 0  # the place of `rows[0]` in `spans` and `samples`, which stay whole when this is cut

    @classmethod
    def of(cls, layout: Layout, spans: Spans, samples: Int64s, tokens: Tokens) -> "Pending":
        assert spans.keys is not None
        transforms = layout.transforms
        caches = layout.bounds.searchsorted(spans.firsts, "right") - 1
        lengths = spans.filled(layout.width)
        # Caches often name their sources alike. The row's first ids tell them apart, however they are sharded.
        keys = child_keys(spans.keys, tokens[:, :8].sum(axis=1))
        rows = list(map(_Row, [transforms[cache] for cache in caches.tolist()], keys.tolist(), lengths.tolist()))
        return cls(layout, spans, samples, rows, max(cache.tokenizer.vocab_size for cache in layout.caches))

    def cut(self, count: int) -> "Iterator[Pending]":
        """Cuts the rows into so many equal runs."""
        each = len(self.rows) // count
        for first in range(0, len(self.rows), each):
            yield Pending(
                self.layout, self.spans, self.samples, self.rows[first : first + each], self.vocab_size, first
            )

    def apply(self, stored: Tokens, positions: Tokens | None) -> Int64s:
        """The transformed rows. They are int64, in which a transform's arithmetic cannot wrap round to a valid id.

        With `positions`, each document's piece of a row has a call of its own, and the pieces share the generator.
        """
        tokens, width, keyed = stored.astype(np.int64), stored.shape[1], _generators.keyed
        for number, (row, whole) in enumerate(zip(self.rows, tokens, strict=True)):
            if row.transform is None or not row.length:
                continue
            if row.length < width:
                whole = whole[: row.length]
            rng = keyed(row.key)
            for ids in (whole,) if positions is None else _pieces(whole, positions[number]):
                try:
                    result = row.transform(ids, rng)
                except Exception as error:
                    error.add_note(f"This came from the transform of {self._name(number)}.")
                    raise
                if result is not ids:
                    ids[:] = self._checked(result, len(ids), number)
        if tokens.view(np.uint64).max() >= self.vocab_size:  # a negative id is huge when unsigned
            number, column = np.argwhere(tokens.view(np.uint64) >= self.vocab_size)[0].tolist()
            raise TokMapError(
                f"The transform of {self._name(number)} gave the id {tokens[number, column]}, outside the vocabulary "
                f"of {self.vocab_size:,}. Use ids that the cache's tokenizer has."
            )
        return tokens

    def _checked(self, result: Any, length: int, number: int) -> Any:
        try:
            ids = np.asarray(result)
        except (ValueError, TypeError):  # such as a list of pieces that were not joined
            ids = np.asarray(None)
        if ids.shape == (length,) and ids.dtype.kind in "iu":
            return ids
        if ids.ndim == 1:
            found = f"values of {ids.dtype}" if len(ids) == length else f"{len(ids):,} ids"
        else:
            found = (
                f"an array of shape {ids.shape}" if ids.ndim else "None" if result is None else type(result).__name__
            )
        raise TokMapError(
            f"The transform of {self._name(number)} returned {found}. It must return as many ids as it was given, "
            f"{length:,}, as integers in one row."
        )

    def _name(self, number: int) -> str:
        row = self.first + number
        place = locate(self.layout, self.spans.part(row, row + 1))[0]
        return f"sample {self.samples[row]} ({place.cache}, source {place.source!r}, from token {place.start})"


def _pieces(ids: Int64s, positions: Tokens) -> list[Int64s]:
    """A view of each document's piece of a row."""
    starts = np.flatnonzero(positions[: len(ids)] == 0).tolist()
    return [ids[start:stop] for start, stop in pairwise([*starts, len(ids)])]


class _NoSpawning(ISeedSequence):
    """A seed that makes `rng.spawn` fail. With numpy's own, it would give children that ignore the row's key."""

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.ones(n_words, dtype)


class _Generators(threading.local):
    """One generator for each thread, set to each row's key in turn. A new one would take ten times as long."""

    def __init__(self) -> None:
        bits = np.random.PCG64(_NoSpawning())  # type: ignore[arg-type]
        generator, words = np.random.Generator(bits), {"state": 0, "inc": GOLDEN}
        state: Any = {**bits.state, "state": words}

        def keyed(key: int) -> np.random.Generator:
            words["state"] = key
            bits.state = state
            return generator

        self.keyed: Callable[[int], np.random.Generator] = keyed


_generators = _Generators()
