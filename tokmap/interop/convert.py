"""`tokmap.convert`: another tool's token files into a cache, without tokenizing again."""

from collections.abc import Sequence
from numbers import Integral
from pathlib import Path

import msgspec

from tokmap.arguments import PathLike, Size, choice, column_names, flag, label, names, size, whole
from tokmap.encoders.identity import Separator, find_eos, identify, keep_tokenizer
from tokmap.encoders.loading import load_tokenizer
from tokmap.encoders.tokenizer import Tokenizer
from tokmap.errors import TokMapError, os_errors
from tokmap.format.manifest import Manifest, TokenizerInfo
from tokmap.interop.boundaries import BoundaryFinder, boundary_notes, survey, survey_notes
from tokmap.interop.convert_job import ConvertJob, Part
from tokmap.interop.copying import checked, copy_stream, dtype_notes
from tokmap.interop.formats.table import FORMATS, Reader, check_options, checked_dtype, local_path
from tokmap.interop.inputs import Inputs, find_inputs
from tokmap.interop.side_arrays import attach_side_arrays, masks_at, masks_called
from tokmap.interop.streams import Streams, sort_parts
from tokmap.storage.sink import SHARD_TOKENS, Sink
from tokmap.storage.transaction import transaction
from tokmap.writers.summary import Summary, summarise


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
    mask: PathLike | Sequence[PathLike] | None = None,
    keep: str | Sequence[str] = (),
    split: str | None = None,
    source: str | None = None,
    shard_tokens: Size = SHARD_TOKENS,
    overwrite: bool = False,
) -> Summary:
    """Make a cache of `src`: a token file, a folder or a glob. No id is added, and only marked padding is dropped.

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
            documents, or only packed rows, one starts at each `bos` and after each `eos`.
        field: The column or key that holds the ids.
        mask: The loss mask: a field, which is `labels` or holds 0 and 1; or files with a byte for each token,
            as a glob or a list.
        keep: Fields to store as columns, beside `_file` and `_row`.
        split, source: What to call the tokens, in place of what the files' names say.

    What was chosen for you is listed in the summary's `notes`.
    """
    path = Path(local_path("src", src)).expanduser()
    limit = size("shard_tokens", shard_tokens)
    flag("overwrite", overwrite)
    for name, value in (("split", split), ("source", source)):
        if value is not None:
            label(name, value)
    if format is not None:
        choice("format", format, FORMATS)
    masks, kept = names("mask", mask), column_names(keep)
    with os_errors(path):
        inputs, mask_files, mask_field = _find(path, format, masks)
    kind, reader = inputs.format, FORMATS[inputs.format].reader
    check_options(kind, reader.options, dtype=dtype, field=field, keep=kept or None)
    stored = None if dtype is None else checked_dtype(dtype)
    loaded = None if tokenizer is None else load_tokenizer(tokenizer)
    if vocab_size is not None or loaded:
        vocab_size = identify(loaded, None, None, vocab_size).vocab_size

    with transaction(dst) as held:
        if not overwrite:
            held.refuse_existing("Pass overwrite=True (--overwrite) to replace it.")
        job = ConvertJob(stored, vocab_size, field, held.store.staging(), mask_field, kept)
        job.notes.append(f"read as the {kind} format")
        with os_errors(path):
            streams = _gather(path, inputs, mask_files, job, split, source)
        parts = [part for stream in streams.values() for part in stream]
        loaded = loaded or job.characters
        info = _identity(loaded, bos, eos, job, parts)
        opens, closes = _separators(info, bos, eos, reader)
        info = msgspec.structs.replace(info, bos=info.bos if opens is None else opens)

        manifest = Manifest(tokenizer=info, metadata={"converted": _origin(kind, job, parts)})
        with Sink(held.store, info, limit) as sink:
            for key, stream in streams.items():
                name, is_exact = "/".join(key), all(part.exact for part in stream)
                seen = survey((chunk for part in stream for chunk in part.read()), opens, closes)
                packed = seen.row_length if is_exact and seen.is_packed else None
                copied = copy_stream(sink, stream, info.vocab_size, BoundaryFinder(opens, closes), packed)
                manifest.extend(*key, sink.finish(), boundaries=copied.boundaries, row_length=copied.row_length)
                job.notes += survey_notes(name, seen, (opens, closes) != (None, None), eos != "auto", is_exact)
                job.notes += boundary_notes(name, copied.boundaries, opens, closes)
        if not any(stream.tokens for stream in manifest.streams):
            raise TokMapError(f"{path}: holds no tokens. Check that the program that wrote it finished.")
        if loaded:
            manifest.tokenizer_file = keep_tokenizer(held.store, loaded)
        held.commit(manifest)
    return summarise(held.store.place, manifest, notes=list(dict.fromkeys(job.notes)))


def _find(path: Path, format: str | None, masks: tuple[str, ...]) -> tuple[Inputs, list[Path], str | None]:
    """The token files, and the files or else the field that `mask=` names."""
    is_word = len(masks) == 1 and masks[0].isidentifier()
    found = {mask: [] if is_word else masks_at(mask, path) for mask in masks}
    inputs = find_inputs(path, format, {file for files in found.values() for file in files})
    if len(masks) == 1 and not found[masks[0]] and "field" in FORMATS[inputs.format].reader.options:
        return inputs, [], masks[0]
    if is_word:
        found[masks[0]] = masks_called(masks[0], inputs.folders) or masks_at(masks[0], path)
    if absent := [mask for mask in masks if not found[mask]]:
        raise TokMapError(
            f"{path}: no mask file matches {absent[0]!r}. Give mask= (--mask) a file or glob, such as '*_mask.bin'."
        )
    return inputs, sorted({file for files in found.values() for file in files}), None


def _gather(
    path: Path, inputs: Inputs, masks: list[Path], job: ConvertJob, split: str | None, source: str | None
) -> Streams:
    """Open the input files, and sort them into streams."""
    parts = [part for folder in inputs.folders for part in FORMATS[inputs.format].reader.read(folder, job)]
    if not parts:
        raise TokMapError(f"{path}: holds no files of the {inputs.format} format. Check the path and format=.")
    streams = sort_parts(parts, inputs, split, source, job.notes)
    if job.dtype is not None:
        job.notes += [note for stream in streams.values() for note in dtype_notes(stream[0], job.dtype)]
    attach_side_arrays(streams, masks, job)
    job.notes += inputs.notes(job.accounted_for | {part.path for part in parts})
    return streams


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
        ids = [int(chunk.ids.max(initial=0)) for part in parts for chunk in checked(part, 2**32)]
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
