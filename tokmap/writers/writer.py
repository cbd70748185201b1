"""`TokMapWriter`: documents from Python into a cache."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from types import TracebackType
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from tokmap.arguments import PathLike, Size, choice, flag, gives_items, label, size
from tokmap.arrays import Documents, Tokens, edges
from tokmap.encoders.encoder import ENGINES, Encoder, Unencodable, as_stored
from tokmap.encoders.identity import Separator, identify, keep_tokenizer
from tokmap.encoders.loading import load_tokenizer
from tokmap.encoders.losses import Losses
from tokmap.errors import TokMapError, UsageError, warn
from tokmap.format.manifest import Manifest, check_same_vocabulary, checked_metadata
from tokmap.sources.batch import BATCH_SIZE, DOCUMENT_COST
from tokmap.storage.opening import open_store
from tokmap.storage.sink import SHARD_TOKENS, Sink
from tokmap.storage.transaction import transaction
from tokmap.threads import in_order
from tokmap.writers.summary import Summary, summarise

_TINY_COMMIT, _MANY_COMMITS = 100_000, 20


class TokMapWriter:
    """Writes documents, as text or as ids, to a cache.

    A `with` block is one transaction: all of it is committed, or none. Outside one, each call commits.

    >>> with tokmap.TokMapWriter("data/notes", tokenizer="openai-community/gpt2") as writer:
    ...     writer.add_docs(["First note.", "Second note."])
    ...     writer.add_docs(["Held out."], split="val")
    >>> writer.summary.documents, writer.summary.engine
    (3, 'fast')

    Args:
        path: The cache: a folder, or an `s3://` URL.
        tokenizer: A `tokenizer.json`, `tokenizer.model`, `tekken.json` or ranks file, a transformers folder, a hub
            name, `"tiktoken:NAME"`, or a live tokenizers, transformers, sentencepiece or tiktoken object. Without
            one, give `vocab_size` and ids.
        mode: For the first commit: "x" refuses an existing cache, "w" replaces it, "a" appends to it.
        bos, eos: What goes around each text: a token, an id, None, or "auto" for the tokenizer's own.
            Documents given as ids are stored exactly as given.
        parse_special: Whether a special token spelled out in the text becomes that token.
        shard_tokens: The most tokens in one shard file. It has no effect on what is read.
        metadata: JSON values to keep with the cache. Appending updates those already there.
        engine: "reference" keeps to the tokenizer's own library, even where the fast engine is verified.

    Attributes:
        summary: What the cache holds and which engine ran. None until the first commit.
    """

    def __init__(
        self,
        path: PathLike,
        tokenizer: object = None,
        *,
        mode: Literal["x", "w", "a"] = "x",
        bos: Separator = "auto",
        eos: Separator = "auto",
        parse_special: bool = False,
        vocab_size: int | None = None,
        shard_tokens: Size = SHARD_TOKENS,
        metadata: Mapping[str, Any] | None = None,
        engine: Literal["auto", "reference"] = "auto",
    ) -> None:
        self._place = open_store(path).place
        self._path = os.fspath(path)
        self._mode = choice("mode", mode, "xwa")
        self._shard_tokens = size("shard_tokens", shard_tokens)
        self._metadata = checked_metadata(metadata)
        choice("engine", engine, ENGINES)
        flag("parse_special", parse_special)
        loaded = None if tokenizer is None else load_tokenizer(tokenizer, parse_special)
        self._asked = bos, eos, vocab_size
        self._info = identify(loaded, *self._asked)
        self._encoder = None if loaded is None else Encoder(loaded, self._info, engine)
        self._open: ExitStack | None = None
        self._whole = True  # false after a call that added only some of its documents
        self._losses: dict[str, Losses] = {}  # of the texts that it has committed, by source
        self._tiny_commits = 0
        self.summary: Summary | None = None

    def add_docs(self, docs: Iterable[Any], *, split: str = "train", source: str = "default") -> None:
        """Add documents, each a str or a sequence of ids, to the end of a source.

        >>> tokmap.TokMapWriter("data/ids", vocab_size=256).add_docs([[1, 2, 3], [4, 5]], source="toy")
        """
        if self._open is None:
            with self:
                self.add_docs(docs, split=split, source=source)
            return
        key = (label("split", split), label("source", source))
        was_whole = self._whole
        for documents in self._encoded(_batches(docs, self._info.vocab_size, self._place), source):
            if key not in self._sinks:
                sink = Sink(self._transaction.store, self._manifest.tokenizer, self._shard_tokens)
                self._sinks[key] = self._open.enter_context(sink)
            self._whole = False  # the caller may catch an error and carry on
            self._turn_to(self._sinks[key]).write(documents)
        self._whole = was_whole

    def close(self) -> None:
        """Do nothing: a commit happens at the end of `with`, or of each call outside one.

        >>> tokmap.TokMapWriter("data/unused", vocab_size=256).close()
        """

    def __enter__(self) -> Self:
        if self._open is not None:
            raise UsageError(f"{self._place}: this writer is in a `with` block already. Use just one.")
        with ExitStack() as stack:
            self._transaction = stack.enter_context(transaction(self._path))
            self._manifest = self._starting_manifest()
            self._sinks: dict[tuple[str, str], Sink] = {}
            self._latest: Sink | None = None
            self._pending_losses = dict(self._losses)
            self._whole = True
            self._open = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        stack, self._open = self._open, None
        with stack or ExitStack():
            if error is None:
                self._commit()

    def _starting_manifest(self) -> Manifest:
        if self._mode == "x":
            self._transaction.refuse_existing('Pass mode="w" to replace it, or mode="a" to append to it.')
        elif self._mode == "a":
            self._transaction.refuse_unfinished()
            if manifest := self._transaction.store.manifest():
                if self._encoder:
                    self._encoder = as_stored(self._encoder, manifest.tokenizer, *self._asked)
                    self._info = self._encoder.info
                # A writer of bare ids that made this cache has nothing to be warned about.
                if manifest.tokenizer != self._info:
                    check_same_vocabulary({self._place: manifest.tokenizer, "this writer": self._info})
                return manifest
        return Manifest(tokenizer=self._info)

    def _turn_to(self, sink: Sink) -> Sink:
        """Only the sink in use has a file open, since there may be more sources than a process has descriptors."""
        if self._latest and self._latest is not sink:
            self._latest.pause()
        self._latest = sink
        return sink

    def _encoded(self, batches: Iterable["_Texts | Documents"], source: str) -> Iterator[Documents]:
        for is_text, run in groupby(batches, lambda batch: isinstance(batch, _Texts)):
            if not is_text:
                yield from run  # type: ignore[misc]
                continue
            encoder, losses = self._text_encoder(), self._pending_losses
            for documents, lost in in_order(partial(self._encode, encoder), run, encoder.threads):
                losses[source] = Losses.sum([losses.get(source, Losses()), lost])
                yield documents

    def _encode(self, encoder: Encoder, batch: "_Texts") -> tuple[Documents, Losses]:
        try:
            documents = encoder.encode(batch.texts)
        except Unencodable as failure:
            at, refusal = next(iter(failure.refusals.items()))
            place = f"{self._place}, document {batch.first + at:,}"
            raise TokMapError(f"{place}: {refusal.cause}. {refusal.remedy}.") from None
        return documents, encoder.losses(batch.texts, documents)

    def _text_encoder(self) -> Encoder:
        if self._encoder is None:
            raise UsageError(f"{self._place}: text needs a tokenizer. Pass tokenizer=, or add ids instead.")
        theirs, ours = self._manifest.tokenizer, self._info
        if theirs.encoder_fingerprint != ours.encoder_fingerprint:
            raise TokMapError(
                f"{self._place}: was not tokenized the way this writer would (tokenizer {theirs.name}, "
                f"bos {theirs.bos}, eos {theirs.eos} there; {ours.name}, {ours.bos}, {ours.eos} here). "
                "Append with the same tokenizer, bos, eos and parse_special, or write a new cache."
            )
        return self._encoder

    def _commit(self) -> None:
        if not self._whole:
            raise TokMapError(
                f"{self._place}: add_docs failed part of the way through its documents, so nothing was "
                "committed. Fix the cause and write them again."
            )
        if not self._sinks:
            raise TokMapError(f"{self._place}: no documents were given, so nothing was written. Check the input.")
        manifest, encoder = self._manifest, self._encoder
        before = sum(stream.tokens for stream in manifest.streams)
        if encoder and not manifest.streams:
            manifest.tokenizer_file = keep_tokenizer(self._transaction.store, encoder.tokenizer)
        for (split, source), sink in self._sinks.items():
            manifest.extend(split, source, self._turn_to(sink).finish())
        manifest.metadata |= self._metadata
        if manifest.build:
            manifest.build.amended = True
        self._transaction.commit(manifest)
        self._mode = "a"

        self._losses = self._pending_losses
        engine, reason = (encoder.engine, encoder.reason) if encoder and self._losses else (None, None)
        notes = encoder.notes(self._losses.items()) if encoder else []
        self.summary = summarise(self._place, manifest, engine=engine, engine_reason=reason, notes=notes)
        self._tiny_commits += self.summary.tokens - before < _TINY_COMMIT
        if self._tiny_commits == _MANY_COMMITS:
            self._tiny_commits += 1
            warn(
                f"{self._place}: {_MANY_COMMITS} small commits so far, each with a shard of its own. "
                "Put the calls inside `with TokMapWriter(...) as writer:` to make them one."
            )


class _Texts(NamedTuple):
    texts: list[str]
    first: int  # the number of the first among the documents of the call


def _batches(docs: Iterable[Any], vocab_size: int, place: str) -> Iterator[_Texts | Documents]:
    """Runs of texts, and runs of id sequences already joined."""
    if not gives_items(docs):
        raise UsageError(
            f"docs must be an iterable of documents, not one {type(docs).__name__}. "
            "For a single text pass [text]; of a table, pass one column; to read files use tokmap.build."
        )
    batch: list[Any] = []
    size = first = 0
    holds_text = False

    def finished() -> _Texts | Documents:
        return _Texts(batch, first) if holds_text else _join(batch, vocab_size, place, first)

    for number, document in enumerate(docs):
        is_text = isinstance(document, str)
        if batch and (size >= BATCH_SIZE or is_text != holds_text):
            yield finished()
            batch, size, first = [], 0, number
        holds_text = is_text
        batch.append(document if is_text else _as_ids(document, f"{place}, document {number:,}"))
        size += len(batch[-1]) + DOCUMENT_COST
    if batch:
        yield finished()


def _as_ids(document: Any, place: str) -> Tokens:
    if isinstance(document, Mapping):
        keys = ", ".join(map(str, document))
        raise TokMapError(f"{place}: is a mapping (keys: {keys}). Pass one field: (row['text'] for row in rows).")
    if isinstance(document, bytes | bytearray):
        raise TokMapError(f"{place}: is bytes. Decode it to str, or pass list(data) to use the bytes as ids.")
    try:
        ids = np.asarray(document)
    except (ValueError, TypeError, RuntimeError):
        ids = np.asarray(None)
    if ids.ndim != 1:
        raise TokMapError(
            f"{place}: must be a str or a flat sequence of ids, not {document!r:.60}. "
            "For a single document of ids pass [ids]."
        )
    if len(ids) and ids.dtype.kind not in "iu":
        wrong = next((item for item in document if type(item) is not int or abs(item) >= 2**63), document[0])
        raise TokMapError(f"{place}: holds {wrong!r:.40}, which is not an integer id. Pass token ids or a str.")
    if ids.dtype == np.uint64 and len(ids) and ids.max() >= 2**63:
        raise TokMapError(f"{place}: the id {ids.max()} is beyond any vocabulary. Check the ids.")
    return ids.astype(np.int64)  # a copy, in case the caller fills one buffer again and again


def _join(documents: list[Tokens], vocab_size: int, place: str, first: int) -> Documents:
    ids, bounds = np.concatenate(documents), edges([len(document) for document in documents])
    if len(ids) and (ids.min() < 0 or ids.max() >= vocab_size):
        at = int(np.argmax((ids < 0) | (ids >= vocab_size)))
        number = int(bounds.searchsorted(at, "right")) - 1
        fault = "negative" if ids[at] < 0 else f"beyond the vocabulary of {vocab_size:,}"
        raise TokMapError(
            f"{place}, document {first + number:,}, position {at - bounds[number]:,}: the id {ids[at]} is "
            f"{fault}. Check the ids, and the tokenizer or vocab_size."
        )
    return Documents(ids, bounds)
