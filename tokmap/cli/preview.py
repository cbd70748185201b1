"""Printing a dry run."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tokmap.cli.printing import byte_size

if TYPE_CHECKING:
    from tokmap.writers.dry_run.preview import Preview, SourcePreview

_LISTED = 20  # files under one heading; --json has them all


def preview_lines(preview: "Preview") -> Iterator[str]:
    for source in preview.sources:
        yield from _source_lines(source)
        yield ""
    if preview.val_tokens is not None:
        yield f"val: about {_rounded(preview.val_tokens)} tokens would be moved there from train"
    if preview.tokens is not None and preview.disk is not None and len(preview.sources) > 1:
        yield f"in all: about {_rounded(preview.tokens)} tokens, {byte_size(preview.disk)} on disk"
    yield from (f"note: {note}" for note in preview.notes)
    yield f"This was a dry run: nothing was written to {preview.path}."


def _source_lines(source: "SourcePreview") -> Iterator[str]:
    yield f"{source.split}/{source.source}"
    if source.files:
        total = sum(source.files.values())
        yield f"  takes {_count(len(source.files), 'file')}" + (f", {byte_size(total)}" if total else "")
        yield from _listed([name + (f" ({byte_size(size)})" if total else "") for name, size in source.files.items()])
    reasons: dict[str, list[str]] = {}
    for name, reason in source.left_out.items():
        reasons.setdefault(reason, []).append(name)
    for reason, names in reasons.items():
        yield f"  leaves out {_count(len(names), 'file')}: {reason}"
        yield from _listed(names)
    yield "  first documents, as they would be stored" if source.first else "  no document was found at its start"
    for document in source.first:
        yield f"    {document.place}" + ("" if document.tokens is None else f" ({document.tokens:,} tokens)")
        for line in (document.text, *(f"trained: {text}" for text in (document.trained or [])[:3])):
            yield "      " + line.replace("\n", "\\n").replace("\t", "\\t")
    if source.skipped:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in source.skipped.items())
        yield f"  skipped, of {source.sampled_rows:,} rows sampled: {counts}"
    yield f"  estimate: {_estimate(source)}"
    yield from (f"  note: {note}" for note in source.notes)


def _estimate(source: "SourcePreview") -> str:
    if source.tokens is None or source.disk is None:
        return "none, since its length is not known"
    disk = f"{byte_size(source.disk)} on disk"
    if source.documents is None:
        return f"at most {source.tokens:,} tokens (its budget), {disk}"
    if source.is_exact:
        return f"{source.tokens:,} tokens in {_count(source.documents, 'document')}, {disk}"
    return f"about {_rounded(source.tokens)} tokens in {_rounded(source.documents)} documents, {disk}"


def _listed(lines: list[str]) -> Iterator[str]:
    if len(lines) > _LISTED + 1:
        lines = [*lines[: _LISTED - 2], f"... and {len(lines) - _LISTED:,} more (--json lists all)", *lines[-2:]]
    return (f"    {line}" for line in lines)


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _rounded(count: int) -> str:
    """To three figures, which is as much as a sample can tell."""
    return f"{round(count, min(3 - len(str(count)), 0)):,}"
