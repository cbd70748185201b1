"""The documents that `add_docs` is given, as texts, ids or rows, checked and gathered into runs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from tokmap.arguments import gives_items
from tokmap.arrays import Bools, Documents, Tokens, edges
from tokmap.conversation import UNTRAINED, BrokenRow
from tokmap.errors import TokMapError, UsageError
from tokmap.inputs.fields import ABSENT, look_up, trained_tokens
from tokmap.sources.batch import BATCH_SIZE, DOCUMENT_COST, Batch, Origin
from tokmap.sources.chat import ChatFields
from tokmap.sources.struct_nulls import JsonPlaces, dataset_json_places, without_struct_nulls

Kind = Literal["text", "chat", "ids"]
_OTHER_MASKS = ("loss_mask", "label_mask", "completion_mask", "assistant_masks")


class _Call(Origin):
    """One call of `add_docs`, whose documents are counted from 0."""

    def place(self, number: int) -> str:
        return f"{self.name}, document {number:,}"


@dataclass
class Run:
    """Documents of one kind that follow each other in a call."""

    kind: Kind
    first: int  # the number of the first among the documents of the call
    items: list[Any] = field(default_factory=list)  # texts, chat rows as text, or arrays of ids
    masks: list[Bools | None] = field(default_factory=list)
    kept: list[tuple[Any, ...]] = field(default_factory=list)

    def batch(self, place: str) -> Batch:
        """The run as a build's readers would give it. For ids, it has only their places and kept fields."""
        numbers = list(range(self.first, self.first + len(self.items)))
        texts = [] if self.kind == "ids" else self.items
        batch = Batch(texts, numbers=numbers, origins=[(0, _Call(place))], kept=self.kept)
        if self.kind == "chat" and not all(texts):
            return batch.without({at: UNTRAINED for at, text in enumerate(texts) if not text})
        return batch

    def documents(self, vocab_size: int, place: str) -> Documents:
        """A run of ids as documents, with their masks."""
        documents = _join(self.items, vocab_size, place, self.first)
        if all(mask is None for mask in self.masks):
            return documents
        pairs = zip(self.items, self.masks, strict=True)
        return replace(documents, mask=np.concatenate([np.ones(len(i), bool) if m is None else m for i, m in pairs]))


def runs_of(docs: Iterable[Any], keep: tuple[str, ...], place: str) -> Iterator[Run]:
    """Check each document, and gather those of one kind into runs that are worth a call to the tokenizer."""
    if not gives_items(docs):
        raise UsageError(
            f"docs must be an iterable of documents, not one {type(docs).__name__}. "
            "For a single text pass [text]; of a table, pass one column; to read files use tokmap.build."
        )
    run, size = Run("text", 0), 0
    chat, json_places = ChatFields(names_label="label" in map(str.casefold, keep)), dataset_json_places(docs)
    for number, document in enumerate(docs):
        kind: Kind = "text"
        item, mask = document, None
        if not isinstance(document, str):
            here = f"{place}, document {number:,}"
            if isinstance(document, Mapping):
                kind, item, mask = _of_row(document, chat, json_places, here)
            else:
                kind, item = "ids", _as_ids(document, here)
        if size >= BATCH_SIZE or kind != run.kind:
            if run.items:
                yield run
            run, size = Run(kind, number), 0
        run.items.append(item)
        run.masks.append(mask)
        if keep:
            run.kept.append(_kept(document, keep, f"{place}, document {number:,}"))
        size += len(item) + DOCUMENT_COST
    if run.items:
        yield run


def _of_row(
    row: Mapping[Any, Any], fields: ChatFields, json_places: JsonPlaces | None, place: str
) -> tuple[Kind, Any, Bools | None]:
    """A row's kind, its item and any mask. A chat row with nothing to train has an empty item."""
    if row.get("input_ids") is not None:
        ids = _as_ids(row["input_ids"], place)
        return "ids", ids, _mask_of(row, ids, place)
    has_messages = any(row.get(name) is not None for name in fields.messages)
    if isinstance(row.get("text"), str) and not has_messages:
        if row.get("mask") is not None:
            raise TokMapError(f"{place}: has a mask, which needs input_ids, not a text. Give the ids.")
        return "text", row["text"], None
    try:
        if fields.are_in(row):
            chat = fields.read(row if json_places is None else without_struct_nulls(row, json_places))
            if chat != "missing":
                return "chat", "" if isinstance(chat, str) else chat.text, None
    except (BrokenRow, LookupError) as fault:
        raise TokMapError(f"{place}: {fault}. Fix the row.") from None
    raise TokMapError(
        f"{place}: is a mapping with no text, input_ids or messages (keys: {', '.join(map(str, row)):.300}). "
        "Rename the field, or pass one: (row['content'] for row in rows)."
    )


def _mask_of(row: Mapping[Any, Any], ids: Tokens, place: str) -> Bools | None:
    if row.get("attention_mask") is not None and not np.all(np.asarray(row["attention_mask"])):
        raise TokMapError(f"{place}: is padded, as its attention_mask shows. Tokenize without padding.")
    name = next((name for name in ("mask", "labels", *_OTHER_MASKS) if row.get(name) is not None), None)
    if name is None or (name == "labels" and np.ndim(row[name]) == 0):  # a lone label is a class
        return None
    values = np.asarray(row[name])
    if values.shape != ids.shape:
        raise TokMapError(f"{place}: has {len(ids):,} ids, and {values.size:,} in {name}. Give one for each id.")
    mask, is_wrong = trained_tokens(values, ids, are_labels=name == "labels")
    if len(wrong := np.flatnonzero(is_wrong)):
        allowed = "-100 or the id itself, not shifted" if name == "labels" else "0 or 1"
        raise TokMapError(f"{place}, position {wrong[0]:,}: {name} holds {values[wrong[0]]}. It must be {allowed}.")
    return mask


def _kept(document: Any, keep: tuple[str, ...], place: str) -> tuple[Any, ...]:
    try:
        values = [look_up(document, name) if isinstance(document, Mapping) else None for name in keep]
    except LookupError as error:
        raise TokMapError(f"{place}: {error}. Name it exactly.") from None
    return tuple(None if value is ABSENT else value for value in values)


def _as_ids(document: Any, place: str) -> Tokens:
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
