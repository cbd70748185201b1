"""`tokmap.json`: what a cache holds, in order. Replacing it is the only way a cache changes."""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict, replace
from xxhash import xxh3_128_hexdigest

from tokmap.arguments import LARGEST
from tokmap.errors import TokMapError, UsageError, warn
from tokmap.format.header import RESTORE
from tokmap.format.provenance import Append, MergedInput

VERSION = 1
_FEATURES = ("mask",)  # that a manifest may require
_OPENING = b'{\n "checksum": "%s",'
_OPENING_SIZE = len(_OPENING % (b"0" * 32))

Count = Annotated[int, Meta(ge=0, le=LARGEST)]
Version = Annotated[int, Meta(ge=1, le=LARGEST)]  # of a cache: each commit that adds documents makes the next one
Boundaries = Literal["exact", "inferred", "none"]


class FileEntry(Struct, frozen=True, gc=False):
    """A file of a cache, which is named by the hash of its content."""

    # The pattern keeps a manifest from naming anything outside its folder.
    name: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\.[a-z.]{1,32}\Z")]
    size: Count
    hash: str


class ColumnsFile(FileEntry, frozen=True, gc=False):
    """The Parquet file with the columns of one shard's documents."""

    types: dict[str, str]  # Arrow's name for the type of each column

    def __hash__(self) -> int:
        return hash(self.name)


class ShardEntry(FileEntry, frozen=True, gc=False, omit_defaults=True):
    """A shard, with its counts, its columns and the version that added it."""

    tokens: Count
    documents: Count
    trained: Count | None = None  # tokens, if the shard has a mask
    columns: ColumnsFile | None = None
    added_in: Version = 1

    def files(self) -> tuple[FileEntry, ...]:
        return (self, self.columns) if self.columns else (self,)


class TokenizerInfo(Struct, frozen=True, kw_only=True):
    """What made the ids. Every shard repeats it, so that a stray one can still be identified."""

    name: str | None = None
    vocab_size: Annotated[int, Meta(ge=1, le=2**32)]
    vocab_fingerprint: str | None = None
    encoder_fingerprint: str | None = None
    bos: Annotated[int, Meta(ge=0, lt=2**32)] | None = None
    eos: Annotated[int, Meta(ge=0, lt=2**32)] | None = None
    bos_added: bool = False
    eos_added: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<u1" if self.vocab_size <= 2**8 else "<u2" if self.vocab_size <= 2**16 else "<u4")


class TokenizerFile(FileEntry, frozen=True):
    """The file in which a cache keeps its tokenizer."""

    kind: str  # "tokenizers", "tiktoken", "sentencepiece" or "vocabulary"


class Stream(Struct, kw_only=True):
    """One source within one split. Its shards, in order, are one run of tokens."""

    split: str
    source: str
    tokens: Count = 0
    documents: Count = 0
    boundaries: Boundaries = "exact"
    row_length: Annotated[int, Meta(ge=1, le=LARGEST)] | None = None  # if rows are not contiguous text
    skipped: dict[str, int] = {}
    shards: list[ShardEntry] = []
    added_in: Version | UnsetType = UNSET  # not stored for version 1

    @property
    def trained(self) -> int:
        return sum(shard.tokens if shard.trained is None else shard.trained for shard in self.shards)


class BuildRecord(Struct, kw_only=True):
    """How `build` made the cache: enough to tell whether running it again would change anything."""

    recipe: dict[str, Any]
    inputs: FileEntry
    notes: list[str] = []
    amended: bool = False  # it holds documents that no build wrote
    # The rest are stored only if there are any.
    named_tokens: dict[str, str] | UnsetType = UNSET  # that the chat template was given, such as `bos_token`
    appends: list[Append] | UnsetType = UNSET


class _Opening(Struct):
    """The keys of a manifest that say whether this tokmap can read the rest."""

    format: Literal["tokmap"]
    version: int
    requires: list[str]


class Manifest(Struct, kw_only=True):
    """All that a cache holds: its tokenizer, how it was made, and its streams with their shards."""

    tokenizer: TokenizerInfo
    tokenizer_file: TokenizerFile | None = None
    metadata: dict[str, Any] = {}
    build: BuildRecord | None = None
    merged: list[MergedInput] | UnsetType = UNSET
    streams: list[Stream] = []

    def files(self) -> Iterator[FileEntry]:
        if self.tokenizer_file:
            yield self.tokenizer_file
        if self.build:
            yield self.build.inputs
        for shard in self.shards():
            yield from shard.files()

    def distinct_files(self) -> list[FileEntry]:
        """Equal contents are stored once, however often they are named."""
        return list({file.name: file for file in self.files()}.values())

    def splits(self) -> list[str]:
        return list(dict.fromkeys(stream.split for stream in self.streams))

    def shards(self) -> Iterator[ShardEntry]:
        return (shard for stream in self.streams for shard in stream.shards)

    @property
    def requires(self) -> list[str]:
        return ["mask"] if any(shard.trained is not None for shard in self.shards()) else []

    @property
    def last_version(self) -> int:
        """The version of the cache, counted from 1. It is 0 while there are no streams."""
        return max((added for stream in self.streams for added in _versions(stream)), default=0)

    def at_version(self, version: int) -> "Manifest":
        """The cache with only the documents that it had then. Its metadata and columns are today's."""
        if version >= self.last_version:
            return self
        streams = []
        for stream in self.streams:
            if (stream.added_in or 1) <= version:
                shards = [shard for shard in stream.shards if shard.added_in <= version]
                tokens, documents = sum(shard.tokens for shard in shards), sum(shard.documents for shard in shards)
                streams.append(replace(stream, shards=shards, tokens=tokens, documents=documents))
        return replace(self, streams=streams)

    def add_version(self, added: "Manifest") -> None:
        """Put the streams of `added` at the end of this cache's own, as its next version.

        Without a document there is no new version, and then no new stream either: that would change a fingerprint.
        """
        version, known = self.last_version + 1, {(stream.split, stream.source) for stream in self.streams}
        has_documents = any(stream.documents for stream in added.streams)
        for stream in added.streams:
            if has_documents or (stream.split, stream.source) in known:
                self.extend(stream.split, stream.source, stream.shards, skipped=stream.skipped, version=version)

    def extend(
        self,
        split: str,
        source: str,
        shards: list[ShardEntry],
        *,
        boundaries: Boundaries = "exact",
        row_length: int | None = None,
        skipped: dict[str, int] | None = None,
        version: int = 1,
    ) -> None:
        """Add shards to the end of a stream, which is created if it is new."""
        stream = next((s for s in self.streams if (s.split, s.source) == (split, source)), None)
        if stream is None:
            stream = Stream(split=split, source=source, added_in=UNSET if version == 1 else version)
            self.streams.append(stream)
        stream.shards += [replace(shard, added_in=version) for shard in shards]
        stream.tokens += sum(shard.tokens for shard in shards)
        stream.documents += sum(shard.documents for shard in shards)
        stream.boundaries = max(stream.boundaries, boundaries, key=("exact", "inferred", "none").index)
        stream.row_length = stream.row_length or row_length
        for reason, count in (skipped or {}).items():
            stream.skipped[reason] = stream.skipped.get(reason, 0) + count

    def select(self, place: str, split: str, source: str | None) -> list[Stream]:
        streams = [stream for stream in self.streams if stream.split == split]
        if not streams:
            splits = ", ".join(dict.fromkeys(stream.split for stream in self.streams))
            raise TokMapError(f"{place}: no split {split!r}. Choose one of: {splits}.")
        chosen = [stream for stream in streams if source in (None, stream.source)]
        if not chosen:
            sources = ", ".join(stream.source for stream in streams)
            raise TokMapError(f"{place}: no source {source!r} in split {split!r}. Choose one of: {sources}.")
        return chosen

    def pack(self) -> bytes:
        fields = {"format": "tokmap", "version": VERSION, "requires": self.requires, "dtype": self.tokenizer.dtype.name}
        fields |= {name: value for name, value in asdict(self).items() if value is not UNSET}
        body = msgspec.json.format(msgspec.json.encode(fields), indent=1)
        rest = body[1:] + b"\n"
        return _OPENING % xxh3_128_hexdigest(rest).encode() + rest


def parse_manifest(data: bytes, place: str) -> Manifest:
    try:
        # The version comes first: a newer one may lay out the rest, checksum included, differently.
        version = msgspec.json.decode(data, type=_Opening)
        unknown = [feature for feature in version.requires if feature not in _FEATURES]
        if version.version > VERSION or unknown:
            needs = ", ".join(unknown) or f"format version {version.version}"
            raise TokMapError(f"{place}: needs {needs}; this tokmap reads version {VERSION}. Upgrade tokmap.")
        if data[:_OPENING_SIZE] != _OPENING % xxh3_128_hexdigest(data[_OPENING_SIZE:]).encode():
            raise TokMapError(f"{place}: was edited or damaged (its checksum does not match). {RESTORE}")
        manifest = msgspec.json.decode(data, type=Manifest)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise TokMapError(f"{place}: not a valid tokmap manifest ({error}). {RESTORE}") from error
    if not _adds_up(manifest):
        raise TokMapError(f"{place}: its counts do not add up. {RESTORE}")
    return manifest


def _adds_up(manifest: Manifest) -> bool:
    width = manifest.tokenizer.dtype.itemsize
    return sum(file.size for file in manifest.files()) <= LARGEST and all(
        stream.tokens == sum(shard.tokens for shard in stream.shards)
        and stream.documents == sum(shard.documents for shard in stream.shards)
        and all(shard.tokens * width + shard.documents * 8 < shard.size for shard in stream.shards)
        and all((shard.trained or 0) <= shard.tokens for shard in stream.shards)
        and _versions(stream) == sorted(_versions(stream))
        for stream in manifest.streams
    )


def _versions(stream: Stream) -> list[int]:
    """The version that added a stream, and then those that added its shards."""
    return [stream.added_in or 1, *(shard.added_in for shard in stream.shards)]


def escaped(value: Any) -> Any:
    """JSON values as a manifest can hold them: the bytes of a file's name that are not UTF-8 are spelled out."""
    if isinstance(value, dict):
        return {escaped(key): escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(escaped, value)]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def checked_metadata(metadata: object) -> dict[str, Any]:
    """The user's metadata as it will read back, refused now rather than at the end of a long write."""
    try:
        text = json.dumps({} if metadata is None else metadata, allow_nan=False)
        return msgspec.json.decode(text, type=dict[str, Any])
    except (TypeError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UsageError(f"metadata must be a dict of values that JSON can hold: {error}.") from error


def check_same_vocabulary(tokenizers: Mapping[str, TokenizerInfo]) -> None:
    """Refuse to put ids side by side unless they agree. The keys name each party in messages."""
    known = [name for name, info in tokenizers.items() if info.vocab_fingerprint]
    first = known[0] if known else next(iter(tokenizers))
    expected = tokenizers[first]
    for name, info in tokenizers.items():
        if info.vocab_size != expected.vocab_size or (
            name in known and info.vocab_fingerprint != expected.vocab_fingerprint
        ):
            raise TokMapError(
                f"{first} ({_describe(expected)}) and {name} ({_describe(info)}) have different "
                "vocabularies, so the same id would mean two things. Use one tokenizer for both."
            )
    if len(tokenizers) > 1 and len(known) < len(tokenizers):
        unknown = ", ".join(name for name in tokenizers if name not in known)
        warn(f"No tokenizer is known for {unknown}, so only vocab_size was compared.")


def _describe(info: TokenizerInfo) -> str:
    made_by = f"{info.name}, {info.vocab_fingerprint[:8]}" if info.vocab_fingerprint else "no tokenizer"
    return f"{made_by}, {info.vocab_size:,} ids"
