"""The one way from rows to documents, for the build, the writer and the dry run.

    batches of rows -> render (chat rows only) -> encode -> `Encoded`

A row that cannot be rendered or tokenized is skipped and counted, or is an error that names its place. A build gets
such an error only after all the rows before it, since its budget may be met by then.
"""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from tokmap.arrays import Documents
from tokmap.conversation import UNTRAINED
from tokmap.encoders.chat.encoder import chat_encoder, render
from tokmap.encoders.dropped_text import DroppedText
from tokmap.encoders.encoder import Encoder, Unencodable
from tokmap.errors import TokMapError
from tokmap.order.hashing import Keys
from tokmap.sources.batch import Batch
from tokmap.sources.collector import SKIP
from tokmap.sources.source import ReadOptions
from tokmap.threads import in_order

_UNCUT_LIMIT = 16_000_000  # bytes that are tokenized in one piece: a quarter of the default max_doc_bytes
_HELD_OUT = "held out"  # what a copy of a validation document is counted as


class Encoded(NamedTuple):
    """A batch and its documents."""

    batch: Batch  # without the texts that were refused
    documents: Documents  # one for each text of `batch`
    refused: dict[int, str]  # why each skipped text was refused, by its index in the batch that was given
    error: TokMapError | None = None  # about the row that follows


def id_hashes(documents: Documents) -> Keys:
    """A hash of each document's ids, by which a copy of it is known."""
    ids = np.ascontiguousarray(documents.ids).data
    return np.array(
        [xxh3_64_intdigest(ids[start:stop]) for start, stop in pairwise(documents.edges.tolist())], np.uint64
    )


@dataclass(frozen=True)
class RowEncoder:
    """A tokenizer, with the rules by which one source's rows become documents."""

    encoder: Encoder
    chat: bytes | None = None  # the setup for rendering, if the rows are chats
    train_on: str = "assistant"
    skip_errors: bool | None = None  # None for `add_docs`, which has no such option
    uncut_limit: int | None = None  # the most bytes to tokenize in one piece
    held_out: Keys | None = None  # the sorted `id_hashes` of documents whose copies are skipped

    @classmethod
    def of_source(cls, encoder: Encoder, options: ReadOptions, chat: bytes | None, held_out: Keys | None) -> Self:
        limit = max(options.limit // 4, _UNCUT_LIMIT)
        return cls(encoder, chat, options.train_on or "assistant", options.skip_errors, limit, held_out)

    def render_all(self, batches: Iterable[Batch], threads: int = 1) -> Iterator[Batch]:
        """The batches with a text for each document. A chat row gives any number of those, once it is rendered."""
        if self.chat is None:
            yield from batches
            return
        for batch, error in in_order(self._render, batches, threads):
            yield batch
            if error:
                raise error

    def encode_all(self, batches: Iterable[Batch], threads: int = 1) -> Generator[Encoded, None, None]:
        """Tokenize what `render_all` gave."""
        with closing(in_order(self._encode, batches, threads)) as results:
            for result in results:
                yield result
                if result.error:
                    raise result.error

    def dropped_text(self, batch: Batch, documents: Documents, part: slice = slice(None)) -> DroppedText:
        """What was lost of a batch, or of a part of it, in making these documents."""
        if not batch.rendered:
            return self.encoder.dropped_text(batch.texts[part], documents)
        dropped = self.encoder.dropped_text([one.text for one in batch.rendered[part]], documents)
        return DroppedText.sum([dropped, self.chat_notes(batch, part)])

    def chat_notes(self, batch: Batch, part: slice = slice(None)) -> DroppedText:
        """How many of the rendered rows of a batch have each note, and the first of them."""
        counts: Counter[str] = Counter()
        first_rows: dict[str, str | int] = {}
        notes_on = chat_encoder(self.encoder).notes_on
        for at in range(len(batch.rendered))[part]:
            for note in notes_on(batch.rendered[at]):
                counts[note] += 1
                if note not in first_rows:  # to count the lines before each part of a file would take too long
                    first_rows[note] = batch.numbers[at] if batch.origin(at).lines_before else batch.place(at)
        return DroppedText(chats=dict(counts), first_rows=first_rows)

    def _render(self, batch: Batch) -> tuple[Batch, TokMapError | None]:
        assert self.chat is not None
        rows = render(self.chat, self.train_on, batch.texts) if batch.texts else []
        broken = next((at for at, row in enumerate(rows) if isinstance(row, str)), None)
        error = None
        if broken is not None and not self.skip_errors:
            error = self._error(batch.place(broken), str(rows[broken]), "Fix the row or the template")
            rows[broken:] = ["after the error"] * (len(rows) - broken)
        documents = [[] if isinstance(row, str) else row for row in rows]
        reasons = {
            at: "broken" if isinstance(rows[at], str) else UNTRAINED for at, some in enumerate(documents) if not some
        }
        batch = replace(batch, texts=batch.hashed or batch.texts, hashed=[]).repeated([*map(len, documents)], reasons)
        batch.rendered = [document for some in documents for document in some]
        return batch, error

    def _encode(self, batch: Batch) -> Encoded:
        indices: list[int] | range = range(len(batch.texts))  # that the remaining texts had at first
        refused: dict[int, str] = {}
        error = None
        while True:
            try:
                documents = self._tokenize(batch)
                break
            except Unencodable as failure:
                reasons = {at: refusal.reason for at, refusal in failure.refusals.items()}
                if self.skip_errors:
                    refused |= {indices[at]: reason for at, reason in reasons.items()}
                else:
                    at, refusal = next(iter(failure.refusals.items()))
                    error = self._error(batch.place(at), refusal.cause, refusal.remedy)
                    reasons = dict.fromkeys(range(at, len(batch.texts)), refusal.reason)
                indices = [index for at, index in enumerate(indices) if at not in reasons]
                batch = batch.without(reasons)
        if self.held_out is not None and len(self.held_out):
            hashes = id_hashes(documents)
            is_copy = self.held_out.take(self.held_out.searchsorted(hashes), mode="clip") == hashes
            if copies := np.flatnonzero(is_copy).tolist():
                refused |= {indices[at]: _HELD_OUT for at in copies}
                batch, documents = batch.without(dict.fromkeys(copies, _HELD_OUT)), documents.select(~is_copy)
        return Encoded(batch, documents, refused, error)

    def _tokenize(self, batch: Batch) -> Documents:
        if batch.rendered:
            return chat_encoder(self.encoder).encode(batch.rendered, self.uncut_limit)
        return self.encoder.encode(batch.texts, self.uncut_limit)

    def _error(self, place: str, cause: str, remedy: str) -> TokMapError:
        """The error to raise after the rows before this one. A writer has no budget, and gets it at once."""
        if self.skip_errors is None:
            raise TokMapError(f"{place}: {cause}. {remedy}.") from None
        return TokMapError(f"{place}: {cause}. {remedy}, or {SKIP}.")
