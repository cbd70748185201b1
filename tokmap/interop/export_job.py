"""What `export` hands to a format's module, and the writing that all of them share."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

import numpy as np

from tokmap.arrays import Int64s, Tokens
from tokmap.errors import TokMapError
from tokmap.readers.view import CacheView

INT32_MAX = 2**31 - 1
_CHUNK_TOKENS = 1 << 21
_CHUNK_DOCUMENTS = 1 << 16


def file_stem(name: str) -> str:
    """A split's name as a file's. With slashes and dots escaped, it cannot lead out of the folder."""
    return quote(name, safe="").replace(".", "%2E") or "%"


class Split:
    """The chosen documents of one split, end to end."""

    def __init__(self, view: CacheView) -> None:
        self.place, self.name, self.stem = view.path, view.split, file_stem(view.split)
        self.streams, self.tokens, self.fingerprint = view.streams, view.tokens, view.fingerprint

    def ids(self, start: int, stop: int, dtype: np.dtype[Any], offset: int = 0) -> Tokens:
        ids = self.tokens.read(start, stop)
        if (largest := int(ids.max(initial=0)) + offset) > np.iinfo(dtype).max:
            raise TokMapError(
                f"{self.place}, split {self.name}: the value {largest:,} does not fit {dtype.name}. "
                "Choose a wider dtype= (--dtype), or a format that has one."
            )
        return ids.astype(dtype) + offset if offset else ids.astype(dtype, copy=False)

    def write_ids(self, file: BinaryIO, dtype: np.dtype[Any], span: range | None = None, offset: int = 0) -> None:
        span = range(self.tokens.num_tokens) if span is None else span
        for low in span[::_CHUNK_TOKENS]:
            file.write(self.ids(low, min(low + _CHUNK_TOKENS, span.stop), dtype, offset).data)

    def write_mask(self, file: BinaryIO) -> None:
        """A byte for each token: 1 where it is trained."""
        for low in range(0, self.tokens.num_tokens, _CHUNK_TOKENS):
            file.write(self.tokens.read_mask(low, min(low + _CHUNK_TOKENS, self.tokens.num_tokens)).data)

    def document_edges(self, longest: int | None = None) -> Iterator[Int64s]:
        """The edges of all documents, in bounded batches. Each begins with the last one's final edge."""
        first, count = 0, self.tokens.num_documents
        while first < count:
            edges = self.tokens.document_edges(first, min(first + _CHUNK_DOCUMENTS, count))
            edges = edges[: max(2, int(edges.searchsorted(edges[0] + _CHUNK_TOKENS)))]
            if longest is not None and edges[1] - edges[0] > longest:
                raise TokMapError(
                    f"{self.place}, split {self.name}: document {first:,} has {edges[1] - edges[0]:,} "
                    f"tokens, and this format allows {longest:,}. Export it as bin or datatrove."
                )
            yield edges
            first += len(edges) - 1


@dataclass
class ExportJob:
    """One export. A format's module writes plain files into `folder`, and need not sync them."""

    folder: Path
    splits: list[Split]
    one_split: bool  # the user named it
    dtype: np.dtype[Any]
    seq_len: int
    offset: int
    tokenizer: dict[str, Any]  # what a side file says of it: tokenizer, vocab_size, bos_id, eos_id
    tokenizer_json: bytes | None  # the one that the cache keeps, if it is of that kind
    destination: Path  # where `folder` will be
    has_mask: bool  # one is to be written
    notes: list[str]
    leftovers: dict[tuple[str, str], int] = field(default_factory=dict)  # unwritten tokens by split and source

    def create(self, name: str) -> BinaryIO:
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        return path.open("xb")

    def write_json(self, name: str, value: object) -> None:
        with self.create(name) as file:
            file.write(json.dumps(value, indent=2).encode() + b"\n")
