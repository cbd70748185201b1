"""What names say about the files of a dataset: which are not its data, and which split they belong to.

Builds, conversions and archives all go by these rules. A name is a path from the dataset's folder, with "/" in it.
"""

import json
import posixpath
import re
from collections.abc import Iterable, Mapping

SPLIT_WORDS = {"train": "train", "test": "test", **dict.fromkeys(("val", "valid", "validation", "eval", "dev"), "val")}
HIDDEN, LEFTOVER, SIDE_FILE = "hidden", "left behind by a tool", "a side file"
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
    rf"|({_METADATA}|state|dataset_infos?|tokenizer(_config)?|special_tokens_map)\.json)"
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
_SIDE_ARRAY = re.compile(
    r"(^|[-_.])(masks?|labels?|offsets?|lengths|lens|(token_type|position|segment|doc|document)_ids|(doc_)?(idx|index))"
    r"([-_.]?\d+)*\.\w+$"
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


def is_side_array(name: str) -> bool:
    """Whether a file among token files holds something else about them: masks, labels, offsets or lengths."""
    return _SIDE_ARRAY.search(posixpath.basename(name).lower()) is not None


def partitions(sizes: Mapping[str, int]) -> dict[str, list[str]]:
    """Each file that merges others, with those: their names are its own and a number, and their sizes add up to it.

    >>> partitions({"web_0_text.bin": 30, "web_1_text.bin": 20, "web_text.bin": 50})
    {'web_text.bin': ['web_0_text.bin', 'web_1_text.bin']}
    """
    groups: dict[str, list[str]] = {}
    for name in sizes:
        for number in re.finditer(r"[-_.]?((part|shard|chunk)[-_]?)?\d+([-_]of[-_]\d+)?(?=[^/]*$)", name):
            if (merge := name[: number.start()] + name[number.end() :]) in sizes:
                groups.setdefault(merge, []).append(name)
    return {
        merge: parts
        for merge, parts in groups.items()
        if len(parts) > 1 and sum(sizes[part] for part in parts) == sizes[merge]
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
    parts = path.split("/")
    depth = name.count("/") + 1
    for part in reversed(parts[-depth:]):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", part)
        if said := [_SPLIT_NAMES[word.lower()] for word in words if word.lower() in _SPLIT_NAMES]:
            return said[0]
    folder = "".join(parts[-depth - 1 : -depth]).lower()
    match = re.fullmatch(r"(?:.*[-_.=])?([a-z]+)", re.sub(r"[-_.]?(set|data|split|small|files)$", "", folder))
    return _SPLIT_NAMES.get(match[1] if match else folder.rstrip("0123456789-_"))
