"""What a file's first bytes say that it is. They name a fault or find a container, and never choose an encoding."""

import codecs
import json
import re
from collections.abc import Iterable

from tokmap.errors import TokMapError
from tokmap.inputs.content import Content
from tokmap.inputs.fields import look_up

_EXPORT = "Save its content as text, JSONL, CSV or Parquet first"
_KINDS = [
    (re.compile(pattern, re.DOTALL), kind, remedy)
    for pattern, kind, remedy in [
        (rb"\x1f\x8b\x08", "compressed with gzip", "Add .gz to its name"),
        (rb"\x28\xb5\x2f\xfd", "compressed with zstd", "Add .zst to its name"),
        (rb"\xfd7zXZ\0", "compressed with xz", "Add .xz to its name"),
        (rb"BZh\d1AY&SY", "compressed with bzip2", "Add .bz2 to its name"),
        (rb"\x04\x22\x4d\x18|7z\xbc\xaf\x27\x1c|Rar!\x1a\x07", "packed with lz4, 7z or rar", "Unpack it first"),
        (rb"PK\x03\x04.*(\[Content_Types\]\.xml|docProps/|xl/|mimetypeapp)", "an office document", _EXPORT),
        (rb"\xd0\xcf\x11\xe0\xa1\xb1", "an office document", _EXPORT),
        (rb"PK\x03\x04", "a zip archive", "Add .zip to its name"),
        (rb"PAR1\x15", "a Parquet file", 'Pass format="parquet" (--format parquet)'),
        (rb"ARROW1\0\0|\xff{4}..\0\0", "an Arrow file", 'Pass format="arrow" (--format arrow)'),
        (rb"%PDF-\d", "a PDF document", _EXPORT),
        (rb"SQLite format 3\0", "an SQLite database", _EXPORT),
        (rb"\x89PNG\r\n|\xff\xd8\xff[\xdb-\xee]|GIF8[79]a.{0,8}\0", "an image", "Leave it out"),
        (rb"\x93NUMPY|\x80[\x04\x05]\x95", "a numpy or pickle file", "If it holds tokens, use `tokmap convert`"),
    ]
]
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROLS = re.compile(r"[\0-\x08\x0e-\x1a]")
_JSON_DOCUMENT = re.compile(r'\s*(\[\s*([]{"]|$)|\{\s*\n\s+")')
_WEB_PAGE = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)


def check_stored(content: Content, format: str) -> None:
    """Refuse what a failed download leaves in a file's place."""
    name, head, is_packed = content.file.name, content.head, content.file.compression
    check_not_pointer(name, head)
    if not head and (is_packed or format in ("tar", "zip")):
        raise TokMapError(f"{name}: is empty, so it is truncated. Fetch or copy it again.")
    if (is_packed or format != "text") and _WEB_PAGE.match(head):
        raise TokMapError(f"{name}: is a web page, not the data. Fetch it again, from the address of the file itself.")


def check_not_pointer(name: object, head: bytes) -> None:
    """Refuse a Git LFS pointer. `head` is the file's first 1,024 bytes or more."""
    if head.startswith(b"version https://git-lfs.github.com/spec/") and len(head) < 1024:
        raise TokMapError(f"{name}: is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")


def is_tar(head: bytes) -> bool:
    return head[257:263] == b"ustar\0" or head[257:265] == b"ustar  \0"


def is_warc(head: bytes) -> bool:
    return re.match(rb"WARC/\d\.\d+\r?\n(.+\n)*?WARC-Type:", head) is not None


def is_json_document(head: bytes, encoding: str | None) -> bool:
    """Whether it is an array, or an object laid out over several lines, rather than a row on each line."""
    return _JSON_DOCUMENT.match(_text(head, encoding)) is not None


def why_not_text(head: bytes, encoding: str | None, separator: str | None) -> str | None:
    """Why a file is no text, and the remedy. None if it may be. A `separator` may itself be a NUL."""
    for pattern, kind, remedy in _KINDS:
        if pattern.match(head):
            return f"is {kind}, not text. {remedy}"
    marked = next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None)
    if marked and not codecs.lookup(encoding or "utf-8").name.startswith(marked):
        return f'starts with the mark of {marked.upper()}. Pass encoding="{marked}" (--encoding {marked})'
    text = _text(head, encoding) if encoding or b"\0" in head else ""
    if is_full_of_nuls(text.replace(separator or "\n", "\n")):
        return (
            "is full of NUL bytes, so it is binary, damaged, or in a wide encoding. Leave it out, fetch it again, "
            "or give its encoding, such as --encoding utf-16-le"
        )
    return None


def is_full_of_nuls(text: str) -> bool:
    """Whether a text is binary or damaged. Real text has a stray NUL at most.

    A crash leaves whole blocks of them, and UTF-16 has one for each space.
    """
    if "\0" not in text or text.count("\0") < 3:
        return False
    return "\0" * 256 in text or 8 * len(_CONTROLS.findall(text, 0, 1 << 16)) > min(len(text), 1 << 16)


def json_rows_note(content: Content, encoding: str | None, fields: Iterable[str]) -> str | None:
    """A note if a file that is to be read as plain text holds JSON rows. An error if they have the text's field."""
    text = _text(content.head, encoding).lstrip()
    if not re.match(r'\[\s*\{\s*"|\{ ?"', text):
        return None
    try:
        row = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    except (ValueError, RecursionError):  # the first row may be longer than the head
        row = dict.fromkeys(re.findall(r'"(\w+)": ?"', text), "") if len(text) > 1000 and "\n" not in text else {}
    said = (
        f'{content.file.name}: holds JSON rows, but its name does not say so. Pass format="jsonl" (--format jsonl) '
        'to read their text, or format="text" to tokenize the JSON itself'
    )
    if any(isinstance(look_up({str(key).lower(): row[key] for key in row}, name), str) for name in fields):
        raise TokMapError(f"{said}.")
    return f"{said}, as was done" if row else None


def _text(head: bytes, encoding: str | None) -> str:
    return head.decode(encoding or "utf-8", errors="replace").removeprefix("\ufeff")
