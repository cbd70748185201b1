"""Telling other tools' token files apart, by their magic bytes and side files."""

from contextlib import suppress
from pathlib import Path

JTOK_MAGIC = b"JTOK"
NPY_MAGIC = b"\x93NUMPY"
MEGATRON_MAGIC = b"MMIDIDX\0\0"
ZIP_MAGIC = b"PK\x03\x04"  # what torch.save writes
LLMC_CORPORA = (20240520, 20240801)
LLMC_OTHERS = {
    20240326: "GPT-2 weights",
    20240327: "a debugging state",
    20240328: "a tokenizer",
    20240522: "evaluation examples",
    20240527: "a training state",
    20240803: "Llama 3 weights",
}
SPLIT_WORDS = {"train": "train", "test": "test", **dict.fromkeys(("val", "valid", "validation", "eval", "dev"), "val")}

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
        return next(iter(formats_in(path)), None)
    return None


def formats_in(path: Path) -> list[str]:
    """Every format found in a file or folder, or failing that in the folder's split folders."""
    if not path.is_dir():
        return list(filter(None, [_of_file(path)]))
    if (path / "index.json").is_file():
        index = head(path / "index.json", 64)
        if b'"chunks"' in index or b'"shards"' in index:
            return ["litdata" if b'"chunks"' in index else "mds"]
    found = set(filter(None, map(_of_file, visible(path))))
    return sorted(found or {name for folder in split_folders(path) for name in formats_in(folder)})


def split_folders(folder: Path) -> list[Path]:
    """Subfolders such as `train` and `val`. In a saved `DatasetDict`, a split may have any name."""
    any_name = (folder / "dataset_dict.json").is_file()
    return [each for each in visible(folder) if each.is_dir() and (any_name or each.name in SPLIT_WORDS)]


def visible(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if not each.name.startswith("."))


def head(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _of_file(path: Path) -> str | None:
    if path.name == "meta.pkl" or not path.is_file():
        return None
    if path.suffix in (".bin", ".idx") and all(path.with_suffix(each).is_file() for each in (".bin", ".idx")):
        return "megatron"
    if path.match("chunk-*.bin") and path.with_name("index.json").is_file():
        return "litdata"
    start = head(path, 16)
    if path.suffix == ".bin" and start.startswith(ZIP_MAGIC):
        return "pkl"
    by_magic = (name for magic, name in _BY_MAGIC.items() if start.startswith(magic))
    return next(by_magic, _BY_SUFFIX.get(path.suffix))
