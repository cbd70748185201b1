"""`tokmap.open` and the `TokMap` that it gives: documents, tokens and text, with numpy alone."""

import copy
import reprlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tokmap.arguments import PathLike, Size, as_index, seed_number, size, weight, whole
from tokmap.arrays import IGNORE, Bools, Int64s, Tokens
from tokmap.errors import TokMapError, UsageError, WrongType
from tokmap.readers.choosing.search import Match, find
from tokmap.readers.choosing.selection import at_random, by_condition, by_numbers
from tokmap.readers.versions import added_since
from tokmap.readers.view import CacheView, reopen
from tokmap.storage.opening import open_cache

if TYPE_CHECKING:
    from pyarrow import Table

    from tokmap.readers.choosing.columns import Columns


class OutOfRange(TokMapError, IndexError):
    """There is no document, sample or stage of that number. It is an `IndexError` too, which ends a `for`."""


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
        version: That of the cache when it was opened, counted from 1. Later appends do not change what it holds.
    """

    def __init__(self, view: CacheView) -> None:
        self._view = view
        self.path = view.path
        self.split = view.split
        self.version = view.version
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
        return self._view.tokens.read(*self._span(index))

    def _number(self, index: int) -> int:
        number = as_index(index, "A document", "For several documents, call select(). For a column, call columns().")
        if not -len(self) <= number < len(self):
            raise OutOfRange(f"{self.path}: no document {number:,}. Choose from 0 to {len(self) - 1:,}.")
        return number % len(self)

    def _span(self, index: int) -> Any:
        number = self._number(index)
        return self._view.tokens.document_edges(number, number + 1).tolist()

    def __iter__(self) -> Iterator[Tokens]:
        return map(self.__getitem__, range(len(self)))

    def tokens(self, start: int = 0, stop: int | None = None) -> Tokens:
        """Tokens [start, stop), across documents, as a new array.

        >>> tokmap.open("data/wiki").tokens(0, 3)
        array([14906,   657,   468], dtype=uint16)
        """
        stop = self.num_tokens if stop is None else stop
        start, stop = (as_index(end, "A token", "Pass a start and a stop.") for end in (start, stop))
        if not 0 <= start <= stop <= self.num_tokens:
            raise OutOfRange(f"{self.path}: no tokens {start:,} to {stop:,}. It has {self.num_tokens:,}.")
        return self._view.tokens.read(start, stop)

    def text(self, index: int) -> str:
        """A document as text, without the BOS and EOS around it.

        >>> tokmap.open("data/wiki").text(7)
        'Article 7 has a few plain words in it.'
        """
        return self._view.kept.text(self[index])[0]

    def mask(self, index: int) -> Bools:
        """For each of a document's ids, whether it is trained on. In a cache without masks, all are.

        >>> tokmap.open("data/wiki").mask(7)[:3]
        array([ True,  True,  True])
        """
        return self._view.tokens.read_mask(*self._span(index))

    def decode(self, ids: Any) -> str:
        """Any ids as text, special tokens included, by the tokenizer that the cache keeps.

        >>> tokmap.open("data/wiki").decode([15496, 50256])
        'Hello<|endoftext|>'

        The -100 of an untrained target is left out, so a row of labels gives the text that is trained.
        """
        return self._view.kept.decode(_ids_to_decode(ids))

    def encode(self, text: str) -> Tokens:
        """A text's ids, without BOS or EOS, by the tokenizer that the cache keeps.

        >>> tokmap.open("data/wiki").encode("Hello there")
        array([15496,   612], dtype=uint16)
        """
        if not isinstance(text, str):
            raise UsageError(f"encode takes one text, not a {type(text).__name__}.")
        return self._view.kept.encode([text]).ids

    def token_bytes(self) -> Int64s:
        """For each id, how many bytes of text it stands for; 0 for a special token. Bits per byte needs these.

        They add up to the bytes of a text as the tokenizer normalized it, and so count the space that a SentencePiece
        model puts before a document. An unknown token counts 0. If no token holds a space, a warning says so.

        >>> tokmap.open("data/wiki").token_bytes()[[15496, 50256]]
        array([5, 0])
        """
        return self._view.kept.reference.token_lengths(self.vocab_size)

    def columns(self, names: Sequence[str] | None = None) -> "Table":
        """A `pyarrow.Table` with a row for each document, and these columns or all.

        >>> tokmap.open("data/wiki").columns(["_tokens"]).num_rows
        200
        """
        return self._columns.table(names)

    def row(self, index: int) -> dict[str, Any]:
        """All the columns of one document.

        >>> tokmap.open("data/wiki").row(7)["_tokens"]
        11
        """
        number = self._number(index)
        return self._columns.rows(range(number, number + 1))[0]

    @cached_property
    def _columns(self) -> "Columns":
        from tokmap.readers.choosing.columns import Columns

        return Columns(self._view)

    def select(self, which: Any) -> "TokMap":
        """A view of some documents, which goes wherever a cache does and copies no token.

        >>> len(tokmap.open("data/wiki").select([5, 3, 8]))
        3

        `which` is a condition on the columns, such as "score >= 3"; a bool for each document; or the numbers of
        documents, whose order is kept within each source. A number that is repeated gives its document again.
        """
        if isinstance(which, str):
            view = self._columns.latest(lambda: by_condition(self._view, self._columns, which))
            return TokMap(view.chosen_by(self._view, f"where {which}"))
        return TokMap(by_numbers(self._view, which).chosen_by(self._view, "a list of documents"))

    def sample(self, share: float | None = None, *, tokens: Size | None = None, seed: int = 0) -> "TokMap":
        """A view of a random share of the documents, or of as few as reach so many tokens, in their own order.

        >>> len(tokmap.open("data/wiki").sample(0.1))
        20

        With one seed, a smaller sample is part of a larger one.
        """
        if (share is None) == (tokens is None):
            raise UsageError('Give sample either a share, such as 0.1, or tokens, such as tokens="1B".')
        exact = None if share is None else weight("The share", share)
        if exact is not None and not 0 < exact <= 1:
            raise UsageError(f"The share must be above 0 and at most 1, not {share}. For a size, pass tokens=.")
        view = at_random(self._view, exact, None if tokens is None else size("tokens", tokens), seed_number(seed))
        return TokMap(view.chosen_by(self._view, f"a sample of {share or f'{tokens} tokens'} with seed {seed}"))

    def find(self, query: Any, *, overlap: int | None = None) -> list[Match]:
        """Every place where a text or a run of ids occurs within a document. A list of either takes one pass.

        >>> tokmap.open("data/wiki").find("Article 17 has")
        [Match(source='default', document=17, offset=0, query=0)]

        `offset` counts tokens, and `query` is the place in the list. A text is found in document `i` exactly if it is
        in `cache.text(i)`, and a warning says if the tokenizer would not have stored it as it is.

        `overlap` is for decontamination. It gives one match for each document and text that share a run of so many
        letters and digits, after NFKC and case folding, with everything else ignored. `offset` is where the first such
        run starts. A text with fewer must occur whole, and one with under 20 is left out, with a warning.

        >>> tokmap.open("data/wiki").find("So: ARTICLE 17 has a few\\nplain words, I hear.", overlap=25)
        [Match(source='default', document=17, offset=0, query=0)]
        """
        return find(self._view, query, overlap)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, self._view.reference()

    def __repr__(self) -> str:
        return f"<TokMap {self.path}, {self.split}: {len(self):,} documents, {self.num_tokens:,} tokens>"


def _ids_to_decode(given: Any) -> list[int]:
    try:
        ids = [int(one) for one in (given.tolist() if hasattr(given, "tolist") else given)]
    except (TypeError, ValueError, OverflowError):
        raise WrongType(
            f"decode takes one list of ids, not {reprlib.repr(given)}. For a batch, decode each row."
        ) from None
    ids = [one for one in ids if one != IGNORE]
    if wrong := [one for one in ids if not 0 <= one < 2**32]:
        raise UsageError(f"decode got {wrong[0]}, which is no id: ids are not negative, and are below 2**32.")
    return ids


def open(
    path: PathLike | TokMap,
    split: str | None = None,
    source: str | None = None,
    *,
    where: str | None = None,
    read: Literal["auto", "map", "ranges"] | None = None,
    version: int | None = None,
    since: int | None = None,
) -> TokMap:
    """Open a split of a cache, with all its sources or with one. It reads the manifest and nothing else.

    >>> tokmap.open("data/wiki", split="val")
    <TokMap data/wiki, val: 20 documents, 220 tokens>

    The split is "train" by default. An open `TokMap` may stand for the path, and its own split and source are then
    the defaults. `where` is a condition, as for `TokMap.select`.

    Each write that adds documents makes a version. `version` opens the cache as it was then, and the default is the
    latest. `since` gives a view of only the documents that were added after that version.

    `read` says how shards are read. "map" maps them, from verified local copies if they are remote. "ranges" fetches
    just the bytes that are needed. "auto" maps unless the local disk has no room. The default is the environment's
    `TOKMAP_READ`, or else "auto".
    """
    if where is not None and not isinstance(where, str):
        raise UsageError(f'where must be a condition as text, such as "score >= 3", not {where!r}.')
    if isinstance(path, TokMap):
        if read is not None and read != view_of(path).opened.store.read_mode:
            path = _reopen(*view_of(path).reference(read))
        if view_of(path).is_chosen and (version not in (None, path.version) or since is not None):
            raise UsageError(
                f"{path.path}: a view keeps its documents. Give version and since to open, and choose after."
            )
        if version is not None and version != path.version:
            if whole("version", version) > path.version:
                raise UsageError(f"{path.path}: is open at version {path.version}. For a later one, give its path.")
            opened = view_of(path).opened.at_version(version)
            path = TokMap(CacheView(opened, split or path.split, view_of(path).source))
        cache = _narrowed(path, split, source)
    else:
        opened = open_cache(path, read)
        opened = opened if version is None else opened.at_version(version)
        cache = TokMap(CacheView(opened, "train" if split is None else split, source))
    if since is not None:
        cache = TokMap(added_since(view_of(cache), since))
    return cache if where is None else cache.select(where)


def open_splits(path: PathLike, where: str) -> list[TokMap]:
    """For the commands whose --where applies to a whole cache."""
    opened = open_cache(path)
    return [TokMap(CacheView(opened, split, None)).select(where) for split in opened.manifest.splits()]


def _narrowed(cache: TokMap, split: str | None, source: str | None) -> TokMap:
    view = view_of(cache)
    if split is not None and split != view.split:
        if view.is_chosen:
            raise UsageError(
                f"{cache.path}: this view has documents of the split {view.split!r} only. "
                f"Open the cache with split={split!r}, and choose from that."
            )
        return TokMap(CacheView(view.opened, split, source or view.source))
    if source not in (None, view.source) and view.source:
        raise UsageError(f"{cache.path}: was opened for the source {view.source!r} alone, not {source!r}.")
    if source is None:
        return cache
    return TokMap(view.only(source) if view.is_chosen else CacheView(view.opened, view.split, source))


def view_of(cache: TokMap) -> CacheView:
    """A function, because an attribute of `TokMap` would be a public name."""
    return cache._view  # noqa: SLF001


def _reopen(*reference: Any) -> TokMap:
    """Users' pickles name this function, so it must stay in this module."""
    return TokMap(reopen(*reference))
