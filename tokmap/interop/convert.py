"""`tokmap.convert`: another tool's token files into a cache, without tokenizing again."""

from collections.abc import Iterator
from numbers import Integral
from pathlib import Path

import msgspec
import numpy as np

from tokmap.arguments import PathLike, Size, choice, flag, label, size, whole
from tokmap.arrays import Documents
from tokmap.encoders.identity import Separator, find_eos, identify, keep_tokenizer
from tokmap.encoders.loading import load_tokenizer
from tokmap.encoders.tokenizer import Tokenizer
from tokmap.errors import TokMapError, UsageError, os_errors
from tokmap.format.manifest import Boundaries, Manifest, TokenizerInfo
from tokmap.interop.convert_job import BoundaryFinder, ConvertJob, Part, printable, splits_of
from tokmap.interop.formats.table import FORMATS, Reader, check_options, checked_dtype, local_path
from tokmap.storage.base import MANIFEST
from tokmap.storage.detect import SPLIT_WORDS, formats_in, recognise, split_folders, visible
from tokmap.storage.sink import SHARD_TOKENS, Sink
from tokmap.storage.transaction import transaction
from tokmap.writers.summary import Summary, summarise

Streams = dict[tuple[str, str], list[Part]]  # by split and source


def convert(
    src: PathLike,
    dst: PathLike,
    *,
    format: str | None = None,
    tokenizer: object = None,
    dtype: object = None,
    vocab_size: int | None = None,
    bos: Separator = "auto",
    eos: Separator = "auto",
    field: str | None = None,
    split: str | None = None,
    source: str | None = None,
    shard_tokens: Size = SHARD_TOKENS,
    overwrite: bool = False,
) -> Summary:
    """Make a cache of the token file or folder `src`, which is never changed. No id is added or dropped.

    >>> summary = tokmap.convert("nanogpt", "data/converted", dtype="uint16", vocab_size=50257, eos=50256)
    >>> [(stream.split, stream.documents, stream.tokens) for stream in summary.streams]
    [('train', 200, 2200), ('val', 20, 220)]

    Args:
        format: pkl, bin, npy, jtok, llmc, megatron, datatrove, hf, parquet, litdata or mds. By default it
            is recognised from magic bytes and side files.
        tokenizer: The one that made the ids. The cache keeps it, and takes the vocabulary and separators
            from it. One that a side file only names is not fetched.
        dtype: Of ids in a file that does not record it.
        vocab_size: By default the tokenizer's, else a side file's, else one more than the largest id.
        bos, eos: The separators in the data: a token, an id, None or "auto". Where the format records no
            documents, one starts at each `bos` and after each `eos`.
        field: The column or key that holds the ids.
        split, source: What to call the tokens, in place of what the files' names say.

    What was chosen for you is listed in the summary's `notes`.
    """
    path = Path(local_path("src", src)).expanduser()
    limit = size("shard_tokens", shard_tokens)
    flag("overwrite", overwrite)
    for name, value in (("split", split), ("source", source)):
        if value is not None:
            label(name, value)
    with os_errors(path):
        path.stat()
        kind = _recognised(path) if format is None else choice("format", format, FORMATS)
    reader = FORMATS[kind].reader
    check_options(kind, reader.options, dtype=dtype, field=field)
    stored = None if dtype is None else checked_dtype(dtype)
    loaded = None if tokenizer is None else load_tokenizer(tokenizer)
    if vocab_size is not None or loaded:
        vocab_size = identify(loaded, None, None, vocab_size).vocab_size

    with transaction(dst) as held:
        if not overwrite:
            held.refuse_existing("Pass overwrite=True (--overwrite) to replace it.")
        job = ConvertJob(stored, vocab_size, field, held.store.staging(), [f"read as the {kind} format"])
        with os_errors(path):
            streams = _gather(path, kind, job, split, source)
        parts = [part for stream in streams.values() for part in stream]
        loaded = loaded or job.characters
        info = _identity(loaded, bos, eos, job, parts)
        opens, closes = _separators(info, bos, eos, reader)
        info = msgspec.structs.replace(info, bos=info.bos if opens is None else opens)

        manifest = Manifest(tokenizer=info, metadata={"converted": _origin(kind, job, parts)})
        with Sink(held.store, info, limit) as sink:
            for names, stream in streams.items():
                row_length = _row_length(stream)
                boundaries = _write(sink, stream, info.vocab_size, BoundaryFinder(opens, closes))
                manifest.extend(*names, sink.finish(), boundaries=boundaries, row_length=row_length)
                job.notes += _boundary_notes("/".join(names), boundaries, opens, closes)
        if not any(stream.tokens for stream in manifest.streams):
            raise TokMapError(f"{path}: holds no tokens. Check that the program that wrote it finished.")
        if loaded:
            manifest.tokenizer_file = keep_tokenizer(held.store, loaded)
        held.commit(manifest)
    return summarise(held.store.place, manifest, notes=list(dict.fromkeys(job.notes)))


def _recognised(path: Path) -> str:
    if (path / MANIFEST).is_file():
        raise TokMapError(f"{path}: is a tokmap cache already. Open it, or use `tokmap export`.")
    found = formats_in(path)
    if len(found) > 1:
        raise TokMapError(
            f"{path}: holds files of several formats ({', '.join(found)}). "
            "Give one file, or choose with format= (--format)."
        )
    if not found:
        raise TokMapError(
            f"{path}: is no token file, or folder of them, that tokmap recognises. Name its format with "
            f"format= (--format): {', '.join(FORMATS)}. For text, use `tokmap build`."
        )
    return found[0]


def _gather(path: Path, kind: str, job: ConvertJob, split: str | None, source: str | None) -> Streams:
    """Find the input files, and sort them into streams."""
    read = FORMATS[kind].reader.read
    folders = split_folders(path) if path.is_dir() and not any(map(_is_token_file, visible(path))) else []
    if folders and not (path / "index.json").exists():
        named = [
            (SPLIT_WORDS.get(folder.name, printable(folder.name)), part)
            for folder in folders
            for part in read(folder, job)
        ]
    else:
        parts = read(path, job)
        named = list(zip(splits_of([part.path for part in parts]), parts, strict=True))
    if not named:
        raise TokMapError(f"{path}: holds no files of the {kind} format. Check the path and format=.")
    splits = sorted({name for name, _ in named}, key=lambda name: (name != "train", name))
    if split is not None and len(splits) > 1:
        raise UsageError(
            f"{path}: holds the splits {', '.join(splits)}, which split= would mix. Leave it out, or give one file."
        )
    streams: Streams = {}
    for name, part in sorted(named, key=lambda pair: splits.index(pair[0])):
        streams.setdefault((split or name, source or part.source), []).append(part)
        job.accounted_for |= {part.path, *part.path.parents}
    if path.is_dir():
        unread = [each.name for each in visible(path) if each not in job.accounted_for and recognise(each)]
        if unread:
            job.notes.append(f"not converted, though they look like tokens: {', '.join(unread)}")
    return streams


def _is_token_file(path: Path) -> bool:
    return path.is_file() and recognise(path) is not None


def _identity(
    tokenizer: Tokenizer | None, bos: Separator, eos: Separator, job: ConvertJob, parts: list[Part]
) -> TokenizerInfo:
    """Settle the vocabulary and separators: the user's word first, then the tokenizer's or a side file's."""
    declared = job.declared
    if bos == "auto":
        bos = declared.get("bos", bos)
    if eos == "auto":
        eos = declared.get("eos", find_eos(tokenizer) if tokenizer else None)
    vocab_size = job.vocab_size or declared.get("vocab_size")
    if vocab_size is None:
        ids = [int(chunk.ids.max(initial=0)) for part in parts for chunk in _checked(part, 2**32)]
        ids += [whole("a separator", each, 0) for each in (bos, eos) if isinstance(each, Integral)]
        vocab_size = max(ids, default=0) + 1
        job.notes.append(
            f"the vocabulary is not recorded, so vocab_size is one more than the largest id: {vocab_size:,}. "
            "Pass tokenizer= or vocab_size= if a model is sized from it, or to mix it with other caches"
        )
    if declared.get("vocab_size", vocab_size) != vocab_size:
        job.notes.append(f"vocab_size is {vocab_size:,}, though the side file says {declared['vocab_size']:,}")
    if tokenizer is None and "tokenizer" in declared:
        job.notes.append(f"the side file names the tokenizer {declared['tokenizer']!r}; pass tokenizer= to keep it")
    # Whether every document got its separators is more than the files can tell.
    return msgspec.structs.replace(identify(tokenizer, bos, eos, vocab_size), bos_added=False, eos_added=False)


def _separators(info: TokenizerInfo, bos: Separator, eos: Separator, reader: Reader) -> tuple[int | None, int | None]:
    """The ids that open and close a document. An id that is both BOS and EOS does only one of the two."""
    if reader.separator_first and bos == eos == "auto" and info.bos in (None, info.eos):
        return info.eos, None
    if info.bos != info.eos:
        return info.bos, info.eos
    return (info.bos, None) if bos != "auto" and eos == "auto" else (None, info.eos)


def _origin(kind: str, job: ConvertJob, parts: list[Part]) -> dict[str, str]:
    """What an export needs to give the same files back."""
    origin = {"format": kind, "tokenizer": job.declared.get("tokenizer")}
    if len({part.dtype for part in parts}) == 1 and parts[0].dtype is not None:
        origin["dtype"] = parts[0].dtype.name
    return {key: value for key, value in origin.items() if value}


def _row_length(parts: list[Part]) -> int | None:
    for part in parts:
        if part.row_length != parts[0].row_length:
            raise TokMapError(
                f"{part.path}: its rows differ in length from those of {parts[0].path.name}. "
                "Convert the two apart, each with its own source=, and merge the caches."
            )
    return parts[0].row_length


def _write(sink: Sink, parts: list[Part], vocab_size: int, finder: BoundaryFinder) -> Boundaries:
    for part, before in zip(parts, [parts[0], *parts], strict=False):
        finder.next_file(before.exact)
        for chunk in _checked(part, vocab_size):
            sink.write(chunk if part.exact else Documents.starting_at(chunk.ids, finder.starts(chunk.ids)))
    return "exact" if all(part.exact for part in parts) else finder.boundaries


def _checked(part: Part, vocab_size: int) -> Iterator[Documents]:
    position = 0
    for chunk in part.read():
        ids = chunk.ids
        if len(ids) and (int(ids.max()) >= vocab_size or (ids.dtype.kind == "i" and ids.min() < 0)):
            at = int(np.argmax((ids < 0) | (ids >= vocab_size)))
            raise TokMapError(
                f"{part.path}, token {position + at:,}: the id {ids[at]:,} is outside the vocabulary "
                f"(0 to {vocab_size - 1:,}). Check the tokenizer, vocab_size and dtype against what wrote it."
            )
        yield chunk
        position += len(ids)


def _boundary_notes(stream: str, boundaries: Boundaries, opens: int | None, closes: int | None) -> list[str]:
    rules = [f"{where} each id {at}" for where, at in (("at", opens), ("after", closes)) if at is not None]
    if boundaries == "inferred":
        return [f"documents are inferred to start {' and '.join(rules)}"]
    if boundaries == "none" and rules:
        return [f"{stream} holds no separator, so its document boundaries are unknown"]
    if boundaries == "none":
        return ["document boundaries are unknown; pass eos=, bos= or tokenizer= to infer them"]
    return []
