"""The rule for Delta Lake, Iceberg and Hudi tables, whose logs say which of their Parquet files hold current rows.

tokmap follows no log. So it takes a table's files only if the log has done nothing but add exactly those files.
"""

import io
import json
import os
import posixpath
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from tokmap.arguments import is_url
from tokmap.inputs.file import InputFile
from tokmap.inputs.listing import Listing, Request
from tokmap.inputs.opening import is_member
from tokmap.inputs.side_files import not_data
from tokmap.notes import Note
from tokmap.remote.address import Address
from tokmap.remote.retry import RemoteError

Files = list[InputFile]
Read = Callable[[InputFile], bytes]

_HUDI_FILE = re.compile(r"(?P<group>[^_]+)_\d+-\d+-\d+_\d+\.parquet")
_DEEPEST_PARTITION = 4  # folders, where their names do not show that they are partitions


class _Format(NamedTuple):
    """One kind of table, and how to judge its log."""

    name: str
    log_file: str  # the pattern of the files in the log's folder that matter
    fault: Callable[[Files, Files, Read], str | None]  # given the log and the data files; None if they agree
    reader: str  # Python that gives its current rows


def _delta_fault(log: Files, files: Files, read: Read) -> str | None:
    """Each commit is a numbered file of JSON lines that add or remove files. A checkpoint has the same in Parquet."""
    commits = {_version(file): file for file in log if file.relative.endswith(".json")}
    checkpoints = [file for file in log if file.relative.endswith(".parquet")]
    # Old commits are cleaned up once a checkpoint stands for them.
    start = -1 if 0 in commits else max(map(_version, checkpoints), default=-1)
    later = sorted(version for version in commits if version > start)
    if later != [*range(start + 1, start + 1 + len(later))]:
        return "a commit is missing from its log"
    actions = [action for file in checkpoints if _version(file) == start for action in _parquet_rows(read(file))]
    actions += [json.loads(line) for version in later for line in read(commits[version]).splitlines() if line.strip()]
    added = [action["add"] for action in actions if action.get("add")]
    if any(action.get("remove") for action in actions) or any(add.get("deletionVector") for add in added):
        return "its log deletes or rewrites rows"
    settings = (dict(action["metaData"].get("configuration") or ()) for action in actions if action.get("metaData"))
    if any(each.get("delta.columnMapping.mode", "none") != "none" for each in settings):
        return "its log may rename columns"
    return _unless_same({unquote(add["path"]) for add in added}, {file.relative for file in files})


def _version(file: InputFile) -> int:
    return int(re.findall(r"\d+", file.relative)[0])


def _parquet_rows(data: bytes) -> list[dict[str, Any]]:
    from tokmap.inputs.arrow import open_table

    table = open_table("a checkpoint", "parquet", data[:8], io.BytesIO(data))
    columns = [name for name in ("add", "remove", "metaData") if name in table.schema.names]
    return [row for batch in table.batches(columns, len(data)) for row in batch.to_pylist()]


def _iceberg_fault(log: Files, files: Files, read: Read) -> str | None:
    """The newest metadata gives the number of its files and their size in all. The manifests spell out their names."""
    versions = {file: _version(file) for file in log if not file.relative.endswith(".avro")}
    latest = max(versions.values())
    newest, *rivals = (file for file, version in versions.items() if version == latest)
    if rivals:
        return "only its catalog can tell which version is current"
    # Some writers name a compressed one v1.gz.metadata.json.
    table = json.loads(read(newest._replace(relative="a.gz") if ".gz." in newest.relative else newest))
    summaries = {snapshot["snapshot-id"]: snapshot["summary"] for snapshot in table.get("snapshots", ())}
    current = summaries.get(table.get("current-snapshot-id"), {})
    if any(each["operation"] != "append" for each in summaries.values()) or int(current.get("total-delete-files", 0)):
        return "its log deletes or rewrites rows"
    columns = {(field["id"], field["name"]) for schema in table.get("schemas", ()) for field in schema["fields"]}
    if any(len(set(side)) < len(columns) for side in zip(*columns, strict=True)):
        return "its log renames columns"
    said = [int(current.get(key, 0)) for key in ("total-data-files", "total-files-size")]
    listed = {name for file in log if file not in versions for name in _parquet_names(_avro_blocks(read(file)))}
    known = [file.size for file in files if file.base_name in listed]
    return _unless_same(said, [len(known), sum(known)]) or _unless_same(len(known), len(files))


def _avro_blocks(data: bytes) -> bytes:
    """An Avro file's records, undecoded. Each block is two numbers, its bytes, and the mark that the file ends with."""
    blocks = [re.sub(rb"\A([\x80-\xff]*[\0-\x7f]){2}", b"", block) for block in data.split(data[-16:])[1:-1]]
    return b"".join(zlib.decompress(block, -15) if b"avro.codec\x0edeflate" in data else block for block in blocks)


def _parquet_names(data: bytes) -> set[str]:
    """The base names of the Parquet files that a log spells out, in JSON or in Avro."""
    return {name.decode(errors="replace") for name in re.findall(rb'(?<=[/"\0-\x1f])[^/"\0-\x1f]+?\.parquet', data)}


def _hudi_fault(log: Files, files: Files, read: Read) -> str | None:
    """A commit is JSON, or from Hudi 1.0 on Avro. Either spells out the names of the files that it wrote."""
    commits = b"\n".join(read(file) for file in log if file.relative.endswith("commit"))
    written = _parquet_names(commits)
    groups = [match["group"] for match in map(_HUDI_FILE.fullmatch, written) if match]
    is_replaced = any(file.relative.endswith("replacecommit") for file in log)
    if is_replaced or len(set(groups)) < len(groups) or re.search(rb'\.log\.\d|"prevCommit" ?: ?"\d', commits):
        return "its log deletes or rewrites rows"
    return _unless_same(written, {file.base_name for file in files})


def _unless_same(logged: object, present: object) -> str | None:
    return None if logged == present else "its log does not list exactly the files that are there"


_FORMATS = {  # by the name of the log's folder
    "_delta_log": _Format(
        "a Delta Lake table",
        r"\d+\.(json|checkpoint(\..+)?\.parquet)|_last_checkpoint",
        _delta_fault,
        "deltalake.DeltaTable({path!r}).to_pyarrow_dataset()",
    ),
    "metadata": _Format(
        "an Iceberg table",
        r"v?\d+(-[\w-]+)?(\.gz)?\.metadata\.json(\.gz)?|.+\.avro",
        _iceberg_fault,
        "catalog.load_table(NAME).scan().to_arrow_batch_reader()",
    ),
    ".hoodie": _Format(
        "a Hudi table",
        r"hoodie\.properties|(timeline/)?\d+(_\d+)?\.(delta|replace)?commit",
        _hudi_fault,
        "hudi.HudiTable({path!r}).read()",
    ),
}


def table_folders(listing: Listing, request: Request) -> None:
    """Refuses a table that the walk passed, or that it started in, unless its files can be read as they are."""
    tables = [file for file in listing.files if _may_be_parquet(file, request)]
    if not tables or request.is_partial:
        return
    for log in sorted(folder for folder in listing.folders if posixpath.basename(folder) in _FORMATS):
        top, name = log[: log.rfind("/") + 1], posixpath.basename(log)
        if sample := next((file for file in tables if file.relative.startswith(top)), None):
            is_table, fault = _examine(sample, sample.relative.count("/") - top.count("/"), name, request)
            inside = (file for file in listing.files if is_table and file.relative.startswith(f"{log}/"))
            listing.leave_out(dict.fromkeys(inside, "a table's log"))
            listing.refusals += [fault] if fault else []
    if request.archive is None:
        listing.refusals += _faults_above(tables[0], tables[0].relative.count("/"), request)


def _may_be_parquet(file: InputFile, request: Request) -> bool:
    """Some engines give their files no extension, and those are read once a format is given."""
    return file.format == "parquet" or (not file.extensions and not file.is_folder and request.is_data(file))


def named_table_files(listing: Listing, request: Request) -> None:
    """Files that are named outright are read, since the table's own library may have chosen them.

    A shell's glob may have named them instead, so they get a note if their folder would be refused.
    """
    named = (file for file in listing.files if file.reached_by == "name" and file.format == "parquet")
    samples = {os.path.dirname(file.path): file for file in named if not is_url(file.path) and not request.archive}
    for file in samples.values():
        faults = (fault for name in _FORMATS if (fault := _examine(file, 0, name, request)[1]))
        if fault := next(faults, None) or next(_faults_above(file, 0, request), None):
            listing.notes.append(Note("asked for", f"read as asked, though their folder would be refused: {fault}"))
            return


def _faults_above(file: InputFile, up: int, request: Request) -> Iterator[str]:
    """The refusals for tables that lie above the folder that was given, which is `up` levels above the file's own.

    It looks further up only while a folder seems to lie in a table: `lang=en`, Iceberg's `data`, or any of Hudi's.
    """
    if not is_url(file.path):
        folder = file.address.folder(up).path
        if (target := os.path.realpath(folder)) != os.path.abspath(folder):  # a link to a partition
            file = file._replace(path=os.path.join(target, os.path.relpath(file.path, folder)))
    folders = Address.parse(file.path if is_url(file.path) else os.path.abspath(file.path)).parts[-2::-1]
    for at, folder in enumerate(folders[up:], up):
        is_hudi = at < _DEEPEST_PARTITION and _HUDI_FILE.fullmatch(file.base_name)
        names = [*_FORMATS] if "=" in folder or is_hudi else ["metadata"] if folder == "data" else []
        try:
            yield from filter(None, (_examine(file, at + 1, name, request)[1] for name in names))
        except RemoteError:  # the user may have no right to look there
            return
        if not names:
            return


def _examine(file: InputFile, up: int, log_name: str, request: Request) -> tuple[bool, str | None]:
    """Whether the folder `up` above a file's own is a table with such a log, and why it is refused, if it is."""
    format = _FORMATS[log_name]
    log = [each for each in request.files_near(file, up, log_name) if re.fullmatch(format.log_file, each.relative)]
    if all(each.relative.endswith(".avro") for each in log):  # manifests alone, or nothing, make no table
        return False, None
    inside = [each for each in request.files_near(file, up) if not each.relative.startswith(f"{log_name}/")]
    known = [each for each in inside if (each.format or _may_be_parquet(each, request)) and not each.is_hidden]
    others = not_data(known)
    try:
        fault = format.fault(log, [each for each in known if each not in others], request.read)
    except RemoteError:
        raise
    except Exception:  # a damaged log can have any shape
        fault = "its log cannot be read"
    path = file.address.folder(up).shown.rstrip("/")
    is_packed = request.archive or is_member(file.address)
    reader = format.reader.format(path="UNPACKED" if is_packed else path)
    return True, fault and (
        f"{path}: is {format.name}, and {fault}, so its files are not its rows. Write those out with its own library, "
        f"as in pyarrow.dataset.write_dataset({reader}, 'rows', format='parquet'), and give that folder."
    )
