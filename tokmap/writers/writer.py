"""`TokMapWriter`: documents from Python into a cache."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from datetime import date
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from types import TracebackType
from typing import Any, Literal, Self

from msgspec.structs import replace

from tokmap.arguments import PathLike, Size, choice, column_names, flag, label, size
from tokmap.arrays import Documents
from tokmap.conversation import TRAIN_ON, UNTRAINED
from tokmap.encoders.chat.settings import chat_settings, setup_of
from tokmap.encoders.dropped_text import DroppedText
from tokmap.encoders.encoder import ENGINES, Encoder, as_stored
from tokmap.encoders.identity import Separator, identify, keep_tokenizer
from tokmap.encoders.loading import load_tokenizer
from tokmap.errors import TokMapError, UsageError, warn
from tokmap.format.manifest import Manifest, check_same_vocabulary, checked_metadata
from tokmap.sources.batch import Batch
from tokmap.storage.opening import open_store
from tokmap.storage.sink import SHARD_TOKENS, Sink
from tokmap.storage.transaction import transaction
from tokmap.writers.encode import RowEncoder
from tokmap.writers.python_rows import Run, runs_of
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
        chat_template: For conversations: a Jinja template, as text or as a file, in place of the tokenizer's.
        chat_options: Variables for the template, such as `{"enable_thinking": False}`.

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
        chat_template: PathLike | None = None,
        chat_options: Mapping[str, Any] | None = None,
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
        self._chat_given = chat_template, chat_options
        if chat_template is not None or chat_options is not None:
            if loaded is None:
                raise UsageError("chat_template and chat_options need a tokenizer. Pass tokenizer=.")
            chat_settings(loaded, chat_template, chat_options, "")
        self._open: ExitStack | None = None
        self._whole = True  # false after a call that added only some of its documents
        self._dropped: dict[str, DroppedText] = {}  # of the texts that it has committed, by source
        self._tiny_commits = 0
        self.summary: Summary | None = None

    def add_docs(
        self,
        docs: Iterable[Any],
        *,
        split: str = "train",
        source: str = "default",
        keep: str | Sequence[str] = (),
        train_on: Literal["assistant", "last", "all", "each"] = "assistant",
    ) -> None:
        """Add documents to the end of a source. Each is a str, a sequence of ids, or a row.

        A row has `input_ids` (perhaps with a `mask` or `labels`), `messages`, `text`, `prompt` and `completion`, or
        `instruction` and `output`; the first of these is used. `keep` names fields of the rows to store as columns.
        `train_on` applies to chat rows, as it does in a `Source`.

        >>> tokmap.TokMapWriter("data/ids", vocab_size=256).add_docs([[1, 2, 3], [4, 5]], source="toy")
        """
        if self._open is None:
            with self:
                self.add_docs(docs, split=split, source=source, keep=keep, train_on=train_on)
            return
        key, kept = (label("split", split), label("source", source)), column_names(keep)
        was_whole = self._whole
        encoded = self._encoded(runs_of(docs, kept, self._place), source, choice("train_on", train_on, TRAIN_ON))
        for documents in self._with_columns(encoded, kept):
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
            self._pending_dropped = dict(self._dropped)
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

    def _encoded(self, runs: Iterable[Run], source: str, train_on: str) -> Iterator[tuple[Batch, Documents]]:
        for kind, alike in groupby(runs, attrgetter("kind")):
            if kind == "ids":
                yield from (
                    (run.batch(self._place), run.documents(self._info.vocab_size, self._place)) for run in alike
                )
                continue
            rows = RowEncoder(self._text_encoder(), self._chat if kind == "chat" else None, train_on)
            dropped, threads = self._pending_dropped, rows.encoder.threads
            batches = rows.render_all((run.batch(self._place) for run in alike), threads)
            for batch, documents, _, _ in rows.encode_all(batches, threads):
                untrained = DroppedText(chats={UNTRAINED: batch.skipped()[UNTRAINED]})
                dropped[source] = DroppedText.sum(
                    [dropped.get(source, DroppedText()), rows.dropped_text(batch, documents), untrained]
                )
                if batch.texts:
                    yield batch, documents

    @cached_property
    def _chat(self) -> bytes:
        tokenizer = self._text_encoder().tokenizer
        return setup_of(chat_settings(tokenizer, *self._chat_given, date.today().isoformat()), tokenizer)

    def _with_columns(self, encoded: Iterator[tuple[Batch, Documents]], keep: tuple[str, ...]) -> Iterator[Documents]:
        if not keep:
            yield from (documents for _, documents in encoded)
            return
        from tokmap.writers.columns import ColumnMaker

        maker = ColumnMaker(keep)
        for batch, documents in encoded:
            yield replace(documents, columns=maker.of_rows(batch.kept, batch.place))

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
        added = Manifest(tokenizer=manifest.tokenizer)
        for (split, source), sink in self._sinks.items():
            added.extend(split, source, self._turn_to(sink).finish())
        manifest.add_version(added)
        manifest.metadata |= self._metadata
        if manifest.build:
            manifest.build.amended = True
        self._transaction.commit(manifest)
        self._mode = "a"

        self._dropped = self._pending_dropped
        engine, reason = (encoder.engine, encoder.reason) if encoder and self._dropped else (None, None)
        notes = encoder.notes(self._dropped.items()) if encoder else []
        self.summary = summarise(self._place, manifest, engine=engine, engine_reason=reason, notes=notes)
        self._tiny_commits += self.summary.tokens - before < _TINY_COMMIT
        if self._tiny_commits == _MANY_COMMITS:
            self._tiny_commits += 1
            warn(
                f"{self._place}: {_MANY_COMMITS} small commits so far, each with a shard of its own. "
                "Put the calls inside `with TokMapWriter(...) as writer:` to make them one."
            )
