"""`TokMapWriter`: documents from Python into a cache."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import groupby
from types import TracebackType
from typing import Any, Literal, Self

from tokmap.arguments import PathLike, Size, choice, flag, label, size
from tokmap.encoders.encoder import ENGINES, Encoder
from tokmap.encoders.identity import Separator, identify, keep_tokenizer
from tokmap.encoders.loading import load_tokenizer
from tokmap.encoders.tokenizer import Encoded
from tokmap.errors import TokMapError, UsageError
from tokmap.format.manifest import Manifest, checked_metadata
from tokmap.format.sink import SHARD_TOKENS, Sink
from tokmap.format.store import open_store
from tokmap.format.transaction import transaction
from tokmap.format.vocabulary import check_same_vocabulary
from tokmap.writers.documents import batches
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
        tokenizer: A `tokenizer.json`, a transformers folder, a hub name, `"tiktoken:NAME"`, or a live
            tokenizers, transformers or tiktoken object. Without one, give `vocab_size` and ids.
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
        self._info = identify(loaded, bos, eos, vocab_size)
        self._encoder = None if loaded is None else Encoder(loaded, self._info, engine)
        self._open: ExitStack | None = None
        self._whole = True  # false after a call that added only some of its documents
        self._tokenized = False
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
        for ids, bounds in self._encoded(batches(docs, self._info.vocab_size, self._place)):
            if key not in self._sinks:
                sink = Sink(self._transaction.store, self._manifest.tokenizer, self._shard_tokens)
                self._sinks[key] = self._open.enter_context(sink)
            self._whole = False  # the caller may catch an error and carry on
            self._sinks[key].write(ids, bounds[:-1])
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
                # A writer of bare ids that made this cache has nothing to be warned about.
                if manifest.tokenizer != self._info:
                    check_same_vocabulary({self._place: manifest.tokenizer, "this writer": self._info})
                return manifest
        return Manifest(tokenizer=self._info)

    def _encoded(self, batches: Iterable[list[str] | Encoded]) -> Iterator[Encoded]:
        for is_text, run in groupby(batches, lambda batch: isinstance(batch, list)):
            if is_text:
                yield from (encoded for _, encoded in self._text_encoder().encode_each(run, list))  # type: ignore[arg-type]
            else:
                yield from run  # type: ignore[misc]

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
        self._tokenized = True
        return self._encoder

    def _commit(self) -> None:
        if not self._whole:
            raise TokMapError(
                f"{self._place}: add_docs failed part of the way through its documents, so nothing was "
                "committed. Mend the cause and write them again."
            )
        if not self._sinks:
            raise TokMapError(f"{self._place}: no documents were given, so nothing was written. Check the input.")
        manifest, encoder = self._manifest, self._encoder
        before = sum(stream.tokens for stream in manifest.streams)
        if encoder and not manifest.streams:
            manifest.tokenizer_file = keep_tokenizer(self._transaction.store, encoder.tokenizer)
        for (split, source), sink in self._sinks.items():
            manifest.extend(split, source, sink.finish())
        manifest.metadata |= self._metadata
        if manifest.build:
            manifest.build.amended = True
        self._transaction.commit(manifest)
        self._mode = "a"

        engine, reason = (encoder.engine, encoder.reason) if encoder and self._tokenized else (None, None)
        self.summary = summarise(self._place, manifest, engine=engine, engine_reason=reason)
        self._tiny_commits += self.summary.tokens - before < _TINY_COMMIT
        if self._tiny_commits == _MANY_COMMITS:
            self._tiny_commits += 1
            warnings.warn(
                f"{self._place}: {_MANY_COMMITS} small commits so far, each with a shard of its own. "
                "Put the calls inside `with TokMapWriter(...) as writer:` to make them one.",
                stacklevel=4,
            )
