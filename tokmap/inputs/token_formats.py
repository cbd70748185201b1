"""Telling other tools' token files apart, by their magic bytes and side files."""

import re
from contextlib import suppress
from pathlib import Path

from tokmap.inputs.archives import ZIP_MAGIC
from tokmap.inputs.side_files import STATE
from tokmap.inputs.splits import split_of

JTOK_MAGIC = b"JTOK"
NPY_MAGIC = b"\x93NUMPY"
MEGATRON_MAGIC = b"MMIDIDX\0\0"
LLMC_CORPORA = (20240520, 20240801)
LLMC_OTHERS = {
    20240326: "GPT-2 weights",
    20240327: "a debugging state",
    20240328: "a tokenizer",
    20240522: "evaluation examples",
    20240527: "a training state",
    20240803: "Llama 3 weights",
}

_BY_MAGIC = {
    JTOK_MAGIC: "jtok",
    NPY_MAGIC: "npy",
    MEGATRON_MAGIC: "megatron",
    b"PAR1": "parquet",
    **{magic.to_bytes(4, "little"): "llmc" for magic in (*LLMC_CORPORA, *LLMC_OTHERS)},
}
_BY_SUFFIX = {
    ".bin": "bin",
    ".npy": "bin",  # without numpy's magic, as OLMo writes it
    ".ds": "datatrove",
    ".arrow": "hf",
    ".feather": "hf",
    ".parquet": "parquet",
    ".mds": "mds",
    **dict.fromkeys((".pkl", ".pickle", ".pt", ".pth"), "pkl"),
}


def recognise(path: Path) -> str | None:
    """The name of the foreign format that a file or folder looks like.

    >>> recognise(Path("nanogpt")), recognise(Path("data/wiki"))
    ('bin', None)
    """
    with suppress(OSError):
        if not path.is_dir():
            return format_of(path)
        inside = sorted(each for each in path.iterdir() if not each.name.startswith("."))
        any_name = (path / "dataset_dict.json").is_file()
        splits = (each for each in inside if each.is_dir() and (any_name or split_of(each.name)))
        found = index_format(path) or min(filter(None, map(format_of, inside)), default=None)
        return found or next(filter(None, map(recognise, splits)), None)
    return None


def index_format(folder: Path) -> str | None:
    """The format of a folder whose index lists its token files."""
    index, state = (head(file, 64) if file.is_file() else b"" for file in (folder / "index.json", folder / STATE))
    marks = {"litdata": b'"chunks"' in index, "mds": b'"shards"' in index, "hf": b'"_data_files"' in state}
    return next((name for name, is_marked in marks.items() if is_marked), None)


def megatron_index(path: Path) -> Path:
    """The index that would describe a file of ids, or a piece of one such as `document-00003-of-00020.bin`."""
    own = path.with_suffix(".idx")
    return own if own.exists() else path.with_name(re.sub(r"-[0-9]+-of-[0-9]+$", "", path.stem) + ".idx")


def head(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def format_of(path: Path) -> str | None:
    """The format that one file looks like."""
    if path.name == "meta.pkl" or not path.is_file():
        return None
    is_index = path.suffix == ".idx" and path.with_suffix(".bin").is_file()
    if is_index or (path.suffix == ".bin" and megatron_index(path).is_file()):
        return "megatron"
    if path.match("chunk-*.bin") and path.with_name("index.json").is_file():
        return "litdata"
    if path.suffixes[-2:-1] == [".mds"]:  # compressed
        return "mds"
    start = head(path, 16)
    if path.suffix == ".bin" and start.startswith(ZIP_MAGIC):  # as torch.save writes it
        return "pkl"
    by_magic = (name for magic, name in _BY_MAGIC.items() if start.startswith(magic))
    return next(by_magic, _BY_SUFFIX.get(path.suffix))
