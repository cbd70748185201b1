"""The rules for files that are not a dataset's data: hidden files, leftovers, side files and what an index omits."""

import json
import posixpath
import re

from tokmap.errors import TokMapError
from tokmap.format.file_names import is_own
from tokmap.inputs.fields import ABSENT, look_up
from tokmap.inputs.file import ROW_EXTENSIONS, InputFile, unpacked
from tokmap.inputs.listing import HIDDEN, Listing, Request, display_names
from tokmap.inputs.splits import SPLIT_WORDS
from tokmap.notes import Note, abbreviated

STATE = "state.json"  # the index that `datasets` saves
LEFTOVER, SIDE_FILE = "left behind by a tool", "a side file"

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
_ROWS = re.compile(rf".*\.(?!json$)({'|'.join(ROW_EXTENSIONS)})(\.\w+)?", re.IGNORECASE)
_SPARK_PART = re.compile(r"part-\d.*|.*\.parquet")
_ARRAYS = (".npy", ".npz", ".bin", ".pt", ".pth", ".pkl", ".pickle")
_SIDE_ARRAY = re.compile(
    r"(^|[-_.])(masks?|labels?|offsets?|lengths|lens|indices|boundaries"
    r"|(token_type|position|segment|doc|document)_ids|(doc_)?(idx|index))"
    rf"(\d|[-_.](part|shard|chunk|of|{'|'.join(SPLIT_WORDS)}|\d))*\.\w+$"
)
_LONGEST_SAMPLE = 1 << 24  # bytes


def why_not_data(name: str) -> str | None:
    """Why a file is not data, if its relative name alone shows that.

    >>> why_not_data("_temporary/0/part-0.parquet"), why_not_data("md5sums.txt"), why_not_data("_posts/a.md")
    ('left behind by a tool', 'a side file', None)
    """
    parts = name.split("/")
    if any(map(_LEFTOVER.fullmatch, parts)):
        return LEFTOVER
    return SIDE_FILE if _SIDE_FILE.fullmatch(parts[-1]) else None


def not_data(files: list[InputFile]) -> dict[InputFile, str]:
    """Those of a folder's files that are not its data, each with the reason. Some are known by what lies beside."""
    reasons, rest = {}, []
    for file in files:
        if reason := why_not_data(file.relative):
            reasons[file] = reason
        else:
            rest.append((file, file.base_name))
    data = [base for _, base in rest if not _TABLE_OF_FILES.fullmatch(base)]
    has_rows, is_table = any(map(holds_rows, data)), any(map(_SPARK_PART.fullmatch, data))
    for file, base in rest:
        if is_table and re.search(r"(^|/)_[^/=]*(/|$)", file.relative):  # as Spark, Hive and pyarrow have it
            reasons[file] = LEFTOVER
        elif (has_rows and _BESIDE_ROWS.fullmatch(base)) or (data and _TABLE_OF_FILES.fullmatch(base)):
            reasons[file] = SIDE_FILE
    return reasons


def holds_rows(name: str) -> bool:
    """Whether a file is surely a table. A plain `.json` may be anything."""
    return _ROWS.fullmatch(name) is not None


def is_side_array(name: str) -> bool:
    """Whether a file among token files holds something else about them: masks, labels, offsets or lengths."""
    return _SIDE_ARRAY.search(posixpath.basename(name).lower()) is not None


def cache_files(listing: Listing, request: Request) -> None:
    """The files of a tokmap cache are never inputs, and are not reported. A cache may lie among its own inputs."""
    listing.files = [file for file in listing.files if not is_own(file.base_name)]


def hidden_files(listing: Listing, request: Request) -> None:
    """A file or folder whose name starts with a dot is left out, unless a glob spells the dot."""
    listing.leave_out({file: HIDDEN for file in listing.files if file.is_hidden})


def links(listing: Listing, request: Request) -> None:
    """A link in an archive is left out, since what it leads to is a member too, or is not there."""
    listing.leave_out({file: "a link" for file in listing.files if file.is_link})


def unknown_kinds(listing: Listing, request: Request) -> None:
    """A folder gives only the files whose names say a format that can be read. A glob gives all that it matches."""
    unknown = [file for file in listing.files if file.reached_by == "folder" and not request.is_data(file)]
    listing.leave_out({file: why_not_data(file.relative) or "not data of a known kind" for file in unknown})


def side_files(listing: Listing, request: Request) -> None:
    """READMEs, checksums, metadata and what tools leave behind are left out.

    A glob among prose or code keeps its READMEs, which such a corpus may well want.
    """
    reasons = not_data(listing.files)
    prose = [
        file for file, why in reasons.items() if why == SIDE_FILE and file.reached_by == "glob" and _is_prose(file)
    ]
    if prose and not any(holds_rows(file.relative) for file in listing.files if file not in reasons):
        for file in prose:
            del reasons[file]
    listing.leave_out(reasons)


def _is_prose(file: InputFile) -> bool:
    return not re.search(r"\.(json|jsonl|csv|tsv)$|md5|sha\d|checksum", file.base_name, re.IGNORECASE)


def side_arrays(listing: Listing, request: Request) -> None:
    """Arrays of masks, labels or offsets are left out beside other arrays. Alone, they are what was asked for."""
    arrays = [file for file in listing.files if file.relative.endswith(_ARRAYS) and file.base_name != "meta.pkl"]
    if len(beside := [file for file in arrays if is_side_array(file.relative)]) < len(arrays):
        listing.leave_out(dict.fromkeys(beside, "masks, labels or offsets, not tokens"))


def saved_datasets(listing: Listing, request: Request) -> None:
    """A folder that `datasets` saved holds what its index lists, in that order, whatever else was left there."""
    arrow = {posixpath.dirname(file.relative): file for file in listing.files if file.relative.endswith(".arrow")}
    for folder, sample in arrow.items():
        states = request.files_near(sample, 0, STATE)
        if (listed := _indexed_files(request.read(states[0])) if states else None) is None:
            continue
        order = {posixpath.join(folder, name): at for at, name in enumerate(listed)}
        inside = [file for file in listing.files if posixpath.dirname(file.relative) == folder]
        listing.leave_out({file: f"not listed in {STATE}" for file in inside if file.relative not in order})
        if request.archive is None:
            _sort_by(order, listing)
        present = {file.relative for file in (*listing.files, *dict(listing.left_out))}
        gone = [name for name in listed if posixpath.join(folder, name) not in present]
        # A conversion's reader follows the index itself, and says what is wrong with it.
        if gone and sample.reached_by == "folder" and request.is_build and not request.is_partial:
            names = abbreviated([sample.address.folder().child(name).shown for name in gone])
            listing.refusals.append(f"{names}: missing, though {STATE} lists it. Fetch or save the dataset again.")


def _sort_by(order: dict[str, int], listing: Listing) -> None:
    """Put the files that `order` names in that order, among the places that they have. The others stay put."""
    named = [file for file in listing.files if file.relative in order]
    ranked = iter(sorted(named, key=lambda file: order[file.relative]))
    listing.files = [next(ranked) if file.relative in order else file for file in listing.files]


def _indexed_files(state: bytes) -> list[str] | None:
    """The data files that a `state.json` lists, in order. None if it is not one that `datasets` wrote."""
    try:
        return [str(file["filename"]) for file in json.loads(state)["_data_files"]]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def saved_splits(listing: Listing, request: Request) -> None:
    """The folder of a whole `DatasetDict` is refused at once, as a path with no files is."""
    for file, _ in listing.left_out:
        if file.reached_by == "folder" and file.base_name == "dataset_dict.json" and not file.is_hidden:
            remedy = "Give one of its folders"
            if archive := request.archive:
                train = posixpath.join(posixpath.dirname(file.relative), "train")
                remedy += f", as in {_chained(archive, train)}"
            raise TokMapError(
                f"{file.address.folder().shown}: holds a dataset's splits, which would be mixed. {remedy}."
            )


def webdataset_samples(listing: Listing, request: Request) -> None:
    """In a WebDataset, `0.json` is about the text in `0.txt`. No name proves that, so the first pair is looked into."""
    pairs = _json_beside_text(listing.files)
    if not pairs:
        return
    about, text = pairs[0]
    if (values := _texts_of_sample(about, request)) is None:
        return
    pattern = "**/*." + text.base_name.partition(".")[2]
    if archive := request.archive:
        glob = f"a chained URL, in which a glob can stand for many archives: {_chained(archive, pattern)}"
    else:
        glob = "the glob " + text.address.folder(text.relative.count("/")).child(pattern).shown
    remedy = f"To read the texts alone, give {glob}"
    content = request.read(text, _LONGEST_SAMPLE).decode(errors="replace").strip()
    is_doubled = any(isinstance(value, str) and value.strip() == content for value in values)
    would_fail = all(value is ABSENT for value in values) and not request.skips_bad_rows
    if (is_doubled or would_fail) and request.format != "text":  # a corpus of code wants its JSON as text
        fault = "repeats its text" if is_doubled else "has no text of its own"
        listing.refusals.append(f"{about.name}: describes {text.base_name}, as in a WebDataset, and {fault}. {remedy}")
    else:
        names = display_names(about for about, _ in pairs)
        said = f"read, though they may only describe the texts beside them, as in a WebDataset: {names}. {remedy}"
        listing.notes.append(Note("samples", said))


def _texts_of_sample(about: InputFile, request: Request) -> list[object] | None:
    """The values in a JSON file that a build would take for text. None if it holds rows, and so describes nothing."""
    try:
        value = json.loads(request.read(about, _LONGEST_SAMPLE))
        if isinstance(value, dict):
            return [look_up(value, field) for field in request.fields or ()]
    except (ValueError, LookupError, RecursionError):
        return None
    if not isinstance(value, list):  # a bare label
        return [ABSENT]
    return value if value and not isinstance(value[0], dict) else None  # tags or captions


def _sample_key(file: InputFile) -> str:
    """Its relative name up to the first dot of its base name, which the files of one WebDataset sample share."""
    folder, slash, name = file.relative.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _json_beside_text(files: list[InputFile]) -> list[tuple[InputFile, InputFile]]:
    described = [file for file in files if unpacked(file.relative).lower().endswith(".json")]
    texts = {_sample_key(file): file for file in files if file.format == "text"} if described else {}
    return [(file, texts[_sample_key(file)]) for file in described if _sample_key(file) in texts]


def _chained(archive: InputFile, members: str) -> str:
    return f"{'zip' if archive.format == 'zip' else 'tar'}://{members}::{archive.name}"


def named_side_files(listing: Listing, request: Request) -> None:
    """Side files that were named, or that a glob kept, are read. If other files are too, a note names them."""
    doubted = not_data([file for file in listing.files if file.reached_by != "folder" and not request.archive])
    if doubted and not all(file in doubted for file in listing.files):
        said = (
            f"read as asked, though a folder would leave them out as side files or leftovers: {display_names(doubted)}"
        )
        listing.notes.append(Note("asked for", said))
