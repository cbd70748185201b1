"""A run of tokens on its way into shards."""

from types import TracebackType
from typing import Any, Self

from tokmap.arrays import Documents
from tokmap.errors import os_errors
from tokmap.format.manifest import ShardEntry, TokenizerInfo
from tokmap.format.shard import ShardWriter
from tokmap.storage.base import Store

SHARD_TOKENS = 2**28
SHARD_DOCUMENTS = 2**21  # an open shard keeps its document starts in memory: 16 MB at the most


class Sink:
    """Cuts tokens into shards, at places that do not depend on how they were batched.

    Leaving a `with` block discards the open shard, so call `finish` inside it.
    """

    def __init__(self, store: Store, tokenizer: TokenizerInfo, shard_tokens: int = SHARD_TOKENS) -> None:
        self._store = store
        self._tokenizer = tokenizer
        self._limit = shard_tokens
        self._shards: list[ShardEntry] = []
        self._open: ShardWriter | None = None
        self._columns: list[tuple[int, Any]] = []  # of the open shard: counts of documents, with their table or None

    def write(self, documents: Documents) -> None:
        """Add documents whose ids are known to be in the vocabulary."""
        store = self._store
        with os_errors(store.place):
            while len(documents.ids) or len(documents):
                shard = self._open = self._open or ShardWriter(store.stage(), self._tokenizer, store.keeps_staged)
                room, places = self._limit - shard.tokens, SHARD_DOCUMENTS - shard.documents
                count = int(documents.starts.searchsorted(room))
                if count > places:
                    room, count = int(documents.starts[places]), places
                fitting, documents = documents.cut(room, count)
                shard.write(fitting)
                self._note_columns(fitting)
                if len(fitting.ids) == room:
                    self._seal()

    def pause(self) -> None:
        """Keep no file open until the next write."""
        if self._open:
            with os_errors(self._store.place):
                self._open.close()

    def finish(self) -> list[ShardEntry]:
        """Store the open shard, and return the shards made since the last call."""
        with os_errors(self._store.place):
            self._seal()
        shards, self._shards = self._shards, []
        return shards

    def _note_columns(self, documents: Documents) -> None:
        count = len(documents)
        if documents.columns is None and self._columns and self._columns[-1][1] is None:
            count += self._columns.pop()[0]
        if count:
            self._columns.append((count, documents.columns))

    def _seal(self) -> None:
        if self._open:
            entry = self._open.finish()
            self._store.put(self._open.path, entry.name)
            self._shards.append(self._with_columns(entry))
            self._open, self._columns = None, []

    def _with_columns(self, entry: ShardEntry) -> ShardEntry:
        if all(table is None or not table.num_columns for _, table in self._columns):
            return entry
        from tokmap.format.columns import join_columns, no_columns
        from tokmap.storage.columns import with_columns

        tables = [no_columns(count) if table is None else table for count, table in self._columns]
        return with_columns(self._store, entry, join_columns(tables))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._open:
            self._open.discard()
            self._open, self._columns = None, []
