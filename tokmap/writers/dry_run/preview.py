"""What a dry run reports: each source's files, first documents and estimated size."""

from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Any

from tokmap.encoders.encoder import Encoder
from tokmap.notes import LEFT_OUT, note_texts
from tokmap.writers.append import prepare_build
from tokmap.writers.dry_run.sample import First, sample_of
from tokmap.writers.jobs.source_job import SourceJob
from tokmap.writers.options import BuildOptions
from tokmap.writers.preparation import Prepared
from tokmap.writers.reuse import examine

_START, _END = 64, 12  # tokens that are shown of a long document
_PAGE, _OFFSET = 4096, 8  # bytes of a shard's header, and for each document


@dataclass(frozen=True)
class FirstDocument:
    """One of the first documents of a source, as it would be stored."""

    place: str
    text: str  # decoded from its ids, separators included
    tokens: int | None  # None for one that is too long to tokenize for this
    trained: list[str] | None = None  # with a loss mask, the start of each run of trained tokens


@dataclass(frozen=True)
class SourcePreview:
    """What a build would take from one `Source`, and about how much that is."""

    split: str
    source: str
    files: dict[str, int]  # those taken, and their sizes
    left_out: dict[str, str]  # and why
    first: list[FirstDocument]
    tokens: int | None  # None if there is no telling
    documents: int | None
    disk: int | None  # bytes
    is_exact: bool
    sampled_rows: int
    skipped: dict[str, int]  # of those
    notes: list[str]


@dataclass(frozen=True)
class Preview:
    """The result of a dry run. Its fields are the keys of `--dry-run --json`."""

    path: str
    sources: list[SourcePreview]
    tokens: int | None  # in all
    disk: int | None
    val_tokens: int | None  # that a validation option would move out of train
    notes: list[str]


def preview(**arguments: Any) -> Preview:
    """Make a dry run of `build` with these arguments."""
    prepared = prepare_build(BuildOptions(**arguments), is_dry_run=True)
    notes = _about_existing(prepared)
    if prepared.writes:
        prepared.check_sources()
    sources = [_source(job, prepared) for job in prepared.jobs]
    options = prepared.options
    train = _total([source.tokens for source in sources if source.split == "train"])
    share = options.val or options.val_tail
    moved = round(train * share) if share and train is not None else options.val_tokens
    return Preview(
        prepared.store.place,
        sources,
        _total([source.tokens for source in sources]),
        _total([source.disk for source in sources]),
        moved if sources else None,
        notes,
    )


def _about_existing(prepared: Prepared) -> list[str]:
    """The notes on what the build would do to a cache that is at its path."""
    store = prepared.store
    about_growth = note_texts([*prepared.growth.notes, *prepared.growth.warnings]) if prepared.growth else []
    if prepared.existing is None:
        return []
    if prepared.writes:
        version = prepared.existing.last_version
        return [f"{store.place} is at version {version}, and this would add to it", *about_growth]
    changes, doubts = examine(prepared, prepared.existing)
    if changes:
        return [f"{store.place} holds a cache that differs ({changes[0]}), so the build needs --overwrite"]
    return [f"{store.place} is up to date, so the build would do nothing", *about_growth, *doubts]


def _source(job: SourceJob, prepared: Prepared) -> SourcePreview:
    source, sample = job.source, sample_of(job, prepared.encoder)
    files = {file.name: file.size for file in source.listing.files}
    # The listing's first note would repeat what is shown in full here.
    notes = [note for note in source.notes if note.kind != LEFT_OUT]
    result = SourcePreview(
        split=source.split,
        source=source.name,
        files=files or {name: 0 for name, _ in source.stamps},
        left_out={file.name: reason for file, reason in source.listing.left_out},
        first=[_document(first, prepared.encoder) for first in sample.first],
        tokens=None,
        documents=None,
        disk=None,
        is_exact=False,
        sampled_rows=sample.rows,
        skipped=dict(sample.skipped),
        notes=note_texts([*notes, *sample.notes, *filter(None, [source.refusal])]),
    )
    tokens, documents = round(sample.tokens), round(sample.documents)
    if source.budget and (tokens > source.budget or not sample.is_known):
        tokens, documents = source.budget, round(documents * source.budget / tokens) if sample.is_known else 0
    elif not sample.is_known:
        return result
    elif source.budget and tokens < source.budget:
        result.notes.append(f"{source.name} is likely to fall short of its budget of {source.budget:,} tokens")
    shards = -(-tokens // prepared.options.shard_tokens)
    disk = tokens * prepared.encoder.info.dtype.itemsize + documents * _OFFSET + shards * _PAGE
    is_exact = sample.is_exact and tokens == round(sample.tokens)
    return replace(
        result, tokens=tokens, documents=documents if sample.is_known else None, disk=disk, is_exact=is_exact
    )


def _document(first: First, encoder: Encoder) -> FirstDocument:
    ids, decode = first.encoded.ids.tolist(), encoder.tokenizer.decode
    text = decode(ids) if len(ids) <= 2 * _START else f"{decode(ids[:_START])} [...] {decode(ids[-_END:])}"
    trained = None
    if first.encoded.mask is not None:
        runs = groupby(zip(ids, first.encoded.mask.tolist(), strict=True), itemgetter(1))
        trained = [decode([index for index, _ in run][: 2 * _START]) for is_trained, run in runs if is_trained]
    return FirstDocument(first.place, text, len(ids) if first.is_whole else None, trained)


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))
