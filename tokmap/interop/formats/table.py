"""The table of foreign formats, and the checks of arguments against it."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tokmap.arguments import choice, is_url, redact
from tokmap.errors import UsageError
from tokmap.interop.convert_job import ConvertJob, Dtype, Folder, Part
from tokmap.interop.export_job import ExportJob
from tokmap.interop.formats import bin, datatrove, hf, jtok, litdata, llmc, mds, megatron, npy, pkl

INTEGERS = ("uint16", "uint32", "int32", "int64", "uint8", "int8", "int16", "uint64")
_UNSIGNED = ("uint16", "uint32")
_SIGNED_FIRST = ("int32", "int64", "uint8", "int8", "uint16", "int16", "uint32")


class Reader(NamedTuple):
    """How a format is converted to a cache."""

    read: Callable[[Folder, ConvertJob], list[Part]]
    suffixes: tuple[str, ...]  # of the files that it takes from a folder
    options: tuple[str, ...] = ()
    separator_first: bool = False  # the format's writers put the end-of-text id before each document


class Writer(NamedTuple):
    """How a cache is exported to a format, and what the format can hold."""

    write: Callable[[ExportJob], None]
    dtypes: tuple[str, ...]  # the default is the first that holds the vocabulary
    options: tuple[str, ...] = ()
    keeps_documents: bool = False
    keeps_mask: bool = False
    subfolders: tuple[str, ...] = ()  # that it may write, besides one for each split


class Format(NamedTuple):
    """A foreign format. Every one can be read, and some can be written."""

    reader: Reader
    writer: Writer | None = None


FORMATS = {
    "pkl": Format(Reader(pkl.read, (".pkl", ".pickle", ".pt", ".pth", ".bin"), ("field",))),
    "bin": Format(Reader(bin.read, (".bin", ".npy"), ("dtype",)), Writer(bin.write, INTEGERS, keeps_mask=True)),
    "npy": Format(Reader(npy.read, (".npy",)), Writer(npy.write, ("uint32", *INTEGERS), ("seq_len",))),
    "jtok": Format(Reader(jtok.read, (".bin", ".jtok")), Writer(jtok.write, ("int32",), ("offset",))),
    "llmc": Format(Reader(llmc.read, (".bin",), separator_first=True), Writer(llmc.write, _UNSIGNED)),
    "megatron": Format(
        Reader(megatron.read, (".idx",)), Writer(megatron.write, tuple(megatron.CODES), keeps_documents=True)
    ),
    "datatrove": Format(
        Reader(datatrove.read, (".ds",), ("dtype",)),
        Writer(datatrove.write, _UNSIGNED, keeps_documents=True, subfolders=(datatrove.TOKENIZER_FOLDER,)),
    ),
    "hf": Format(
        Reader(hf.read_saved, (".arrow", ".feather"), ("field", "keep")),
        Writer(hf.write_saved, _SIGNED_FIRST, keeps_documents=True, keeps_mask=True),
    ),
    "parquet": Format(
        Reader(hf.read_parquet, (".parquet",), ("field", "keep")),
        Writer(hf.write_parquet, _SIGNED_FIRST, keeps_documents=True, keeps_mask=True),
    ),
    "litdata": Format(Reader(litdata.read, (".bin",))),
    "mds": Format(Reader(mds.read, (".mds",), ("dtype", "field", "keep"))),
}


def check_options(format: str, allowed: tuple[str, ...], **given: object) -> None:
    for name, value in given.items():
        if value is not None and name not in allowed:
            raise UsageError(f"{name} does not apply to the {format} format. Leave it out.")


def checked_dtype(given: Any, allowed: tuple[str, ...] = INTEGERS) -> Dtype:
    """A name, or numpy's type of that name, as a little-endian dtype."""
    name = np.dtype(given).name if isinstance(given, np.dtype | type) else given
    return np.dtype(choice("dtype", name, dict.fromkeys(allowed))).newbyteorder("<")


def local_path(name: str, given: object) -> str:
    if not isinstance(given, str | os.PathLike) or not os.fspath(given) or "\0" in os.fspath(given):
        raise UsageError(f"{name} must be a path, not {given!r}.")
    if is_url(given):
        raise UsageError(f"{redact(given)}: foreign formats are read and written locally. Give a local {name}.")
    return os.fspath(given)
