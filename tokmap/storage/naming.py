"""What names say about the files of a dataset: which are not its data, and which split they belong to.

Builds, conversions and archives all go by these rules. A name is a path from the dataset's folder, with "/" in it.
"""

import json
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import unquote

from tokmap.arguments import is_web, named_part

SPLIT_WORDS = {"train": "train", "test": "test", **dict.fromkeys(("val", "valid", "validation", "eval", "dev"), "val")}
HIDDEN, LEFTOVER, SIDE_FILE = "hidden", "left behind by a tool", "a side file"
SIDE_ARRAY, UNKNOWN_KIND = "masks, labels or offsets, not tokens", "not data of a known kind"
STATE = "state.json"  # the index that `datasets` saves

_SPLIT_NAMES = SPLIT_WORDS | {"training": "train", "testing": "test", "heldout": "val", "holdout": "val"}
_LEFTOVER = re.compile(
    r"_(temporary|SUCCESS|(common_)?metadata|spark_metadata|delta_log|(started|committed)_\w+)|.*_\$folder\$"
    r"|__MACOSX|__pycache__|lost\+found|Thumbs\.db|desktop\.ini|cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow"
    r"|.*~|#.*#|~\$.*|.*\.(bak|orig|swp|tmp|crc|part|partial|incomplete|crdownload|aria2|_COPYING_)"
)
_PROSE = r"(\.(txt|text|md|rst|html|pdf|cff))?"
_ABOUT = "README|LICEN[CS]ES?|COPYING|COPYRIGHT|NOTICE|CHANGELOG|CHANGES|CITATION|CONTRIBUTING|AUTHORS|CODE_OF_CONDUCT"
_METADATA = "meta|metadata|manifest|stats|statistics|info|config|schema|index|summary|croissant"
_SIDE_FILE = re.compile(
    rf"({_ABOUT})([-_.][A-Za-z0-9]{{1,6}}){{0,2}}{_PROSE}"
    r"|(?i:(readme|license)(\.\w+)?|readme[-_.][a-z]{2}([-_][a-z]{2,4})?\.(txt|md|rst)"
    r"|(.*[-_.])?((md5|sha\d+)(sums?)?|checksums?)(\.(txt|json))?"
    rf"|({_METADATA}|state|dataset_(infos?|dict)|tokenizer(_config)?|special_tokens_map)\.json)"
)
# In a folder of prose, or of one JSON file for each document, these may well be documents.
_BESIDE_ROWS = re.compile(
    rf"({_ABOUT}|data_?card|dataset_card|requirements|urls|file_?list|{_METADATA})([-_.].*)?\.(txt|md|rst)"
    rf"|({_ABOUT})|.*[-_.]({_METADATA})\.json",
    re.IGNORECASE,
)
_TABLE_OF_FILES = re.compile(r"(metadata|manifest|checksums?)\.(jsonl|csv|tsv)", re.IGNORECASE)
_ROWS = re.compile(r".*\.(jsonl|ndjson|jl|jsonlines|csv|tsv|parquet|pq|arrow|feather|wet|json(?=\.))(\.\w+)?", re.I)
_SPARK_PART = re.compile(r"part-\d.*|.*\.parquet")
_ARRAYS = (".npy", ".npz", ".bin", ".pt", ".pth", ".pkl", ".pickle")
_PART_NUMBER = re.compile(r"[-_.]?((part|partition|shard|chunk)[-_]?)?\d+([-_]of[-_]\d+)?")
_NPY_HEADER = 128  # bytes
_SHOWN = 5  # names in a note
_SIDE_ARRAY = re.compile(
    r"(^|[-_.])(masks?|labels?|offsets?|lengths|lens|indices|boundaries"
    r"|(token_type|position|segment|doc|document)_ids|(doc_)?(idx|index))"
    r"(\d|[-_.](part|shard|chunk|of|train|val|valid|validation|eval|test|\d))*\.\w+$"
)


def why_not_data(name: str) -> str | None:
    """What one name says by itself, as that of an archive's member must.

    >>> why_not_data("_temporary/0/part-0.parquet"), why_not_data("md5sums.txt"), why_not_data("_posts/a.md")
    ('left behind by a tool', 'a side file', None)
    """
    parts = [part for part in name.split("/") if part not in ("", ".", "..")] or [""]
    if any(part.startswith(".") for part in parts):
        return HIDDEN
    if any(map(_LEFTOVER.fullmatch, parts)):
        return LEFTOVER
    return SIDE_FILE if _SIDE_FILE.fullmatch(parts[-1]) else None


def not_data(names: Iterable[str]) -> dict[str, str]:
    """Those of a folder's files that are not its data, each with the reason. Some are known by what lies beside."""
    reasons = {name: why_not_data(name) for name in names}
    rest = {name: posixpath.basename(name) for name, reason in reasons.items() if not reason}
    data = [base for base in rest.values() if not _TABLE_OF_FILES.fullmatch(base)]
    has_rows, is_table = any(map(holds_rows, data)), any(map(_SPARK_PART.fullmatch, data))
    for name, base in rest.items():
        if is_table and re.search(r"(^|/)_[^/=]*(/|$)", name):  # as Spark, Hive and pyarrow have it
            reasons[name] = LEFTOVER
        elif (has_rows and _BESIDE_ROWS.fullmatch(base)) or (data and _TABLE_OF_FILES.fullmatch(base)):
            reasons[name] = SIDE_FILE
    return {name: reason for name, reason in reasons.items() if reason}


def holds_rows(name: str) -> bool:
    """Whether it is surely a table. A plain `.json` may be anything."""
    return _ROWS.fullmatch(name) is not None


def is_prose(name: str) -> bool:
    """Whether a side file is one for people, such as a README, which a corpus of prose or code may well want."""
    return not re.search(r"\.(json|jsonl|csv|tsv)$|md5|sha\d|checksum", posixpath.basename(name), re.IGNORECASE)


def is_side_array(name: str) -> bool:
    """Whether a file among token files holds something else about them: masks, labels, offsets or lengths."""
    return _SIDE_ARRAY.search(posixpath.basename(name).lower()) is not None


def side_arrays(names: Iterable[str]) -> list[str]:
    """Those that lie beside other arrays. Alone, they are what was asked for."""
    candidates = (name for name in names if name.endswith(_ARRAYS) and posixpath.basename(name) != "meta.pkl")
    arrays = {name: is_side_array(name) for name in candidates}
    return [] if all(arrays.values()) else [name for name, is_side in arrays.items() if is_side]


def partitions(sizes: Mapping[str, int]) -> dict[str, list[str]]:
    """Each file that merges others, with those: their names are its own and a number, and their sizes add up to it.

    >>> partitions({"web_0_text.bin": 30, "web_1_text.bin": 20, "web_text.bin": 50})
    {'web_text.bin': ['web_0_text.bin', 'web_1_text.bin']}
    """
    groups: dict[str, list[str]] = {}
    for name in sizes:
        for number in _PART_NUMBER.finditer(name, name.rfind("/") + 1):
            if (merge := name[: number.start()] + name[number.end() :]) in sizes:
                groups.setdefault(merge, []).append(name)

    def content(name: str) -> int:
        return sizes[name] - _NPY_HEADER * name.endswith(".npy")

    return {
        merge: parts for merge, parts in groups.items() if len(parts) > 1 and sum(map(content, parts)) == content(merge)
    }


def indexed_files(state: bytes) -> list[str] | None:
    """The data files that a `state.json` lists, in order. None if it is not one that `datasets` wrote."""
    try:
        return [str(file["filename"]) for file in json.loads(state)["_data_files"]]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def split_in(name: str) -> str | None:
    """`val` for `fineweb_val_000000.bin` and for `eval0.npy`."""
    words = re.findall(r"[a-z]+", name.lower())
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)


def split_of(path: str, name: str = "") -> str | None:
    """The split that the file at `path` is said to hold: by its `name` within the dataset, or by the folder above.

    That folder may be anyone's, so it must be called little else than the split.

    >>> split_of("c4/val_small/0.mds"), split_of("d/test/en/0.txt", "test/en/0.txt"), split_of("test_run/0.txt")
    ('val', 'test', None)
    """
    parts = [*folders(path), base_name(path)]
    depth = name.count("/") + 1
    for part in reversed(parts[-depth:]):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", part)
        if said := [_SPLIT_NAMES[word.lower()] for word in words if word.lower() in _SPLIT_NAMES]:
            return said[0]
    folder = "".join(parts[-depth - 1 : -depth]).lower()
    match = re.fullmatch(r"(?:.*[-_.=])?([a-z]+)", re.sub(r"[-_.]?(set|data|split|small|files)$", "", folder))
    return _SPLIT_NAMES.get(match[1] if match else folder.rstrip("0123456789-_"))


def split_note(names: Iterable[str], split: str) -> str | None:
    """Names the members of an archive, or the like, that go into `split` though they say they are of another.

    >>> split_note(["train.txt", "test.txt"], "train")
    "the split 'train' takes files whose names say test (test.txt)"
    """
    return refiling_note({name: split_of(name, name) for name in names}, split)


def refiling_note(said: Mapping[str, str | None], split: str) -> str | None:
    """The same, given the split that each name says."""
    others: dict[str, list[str]] = {}
    for name, word in said.items():
        if word and word != (split_of(split) or "train"):
            others.setdefault("validation" if word == "val" else word, []).append(name)
    named = " and ".join(f"{word} ({some(names)})" for word, names in others.items())
    return f"the split {split!r} takes files whose names say {named}" if others else None


def left_out_notes(left_out: Iterable[tuple[str, str]]) -> list[str]:
    """A note for these names and reasons, if there are any. Nobody expects hidden files to be read.

    >>> left_out_notes([("README.md", SIDE_FILE), (".git", HIDDEN)])
    ['left out 1 file: README.md (a side file)']
    """
    by_reason: dict[str, list[str]] = {}
    for name, reason in left_out:
        if reason != HIDDEN:
            by_reason.setdefault(reason, []).append(name)
    count = sum(map(len, by_reason.values()))
    named = "; ".join(f"{some(names)} ({reason})" for reason, names in list(by_reason.items())[: 2 * _SHOWN])
    return [f"left out {count:,} file{'s' * (count > 1)}: {named}"] if count else []


def some(names: Sequence[str]) -> str:
    """The first few, for a message."""
    more = f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN + 1 else ""
    return ", ".join(names[:_SHOWN] if more else names) + more


def base_name(path: str) -> str:
    """The name of the file itself, in a path or any URL."""
    return _parts(path)[-1]


def folders(path: str) -> list[str]:
    """The names of the folders above it, from the top."""
    return _parts(path)[:-1]


def _parts(path: str) -> list[str]:
    parts = named_part(path).rpartition("://")[2].split("/")
    return [*map(unquote, parts[1:] or parts)] if is_web(path) else parts


def partition_values(path: str) -> dict[str, str | None]:
    """The fields that Hive keeps in the names of folders.

    >>> partition_values("crawl/lang=pt%2FBR/year=__HIVE_DEFAULT_PARTITION__/0.parquet")
    {'lang': 'pt/BR', 'year': None}
    """
    pairs = (folder.split("=", 1) for folder in folders(path) if "=" in folder)
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}
