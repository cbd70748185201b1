"""Writing to the terminal. Whatever came from a user's data stays text: no escape sequence or markup acts."""

import dataclasses
import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, TextIO

# Control characters but tab and newline, and the marks that reorder a line.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    print(inert(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def warn(text: str) -> None:
    say(f"warning: {text}", sys.stderr)


def complain(text: str) -> None:
    say(f"error: {text}", sys.stderr)


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def say_result(result: Any, as_json: bool) -> None:
    """A summary or a plan."""
    if as_json:
        say_json(dataclasses.asdict(result))
    else:
        say(str(result))


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 1000 or unit == "TB":
            break
        size /= 1000
    return f"{size:,.0f} B" if unit == "B" else f"{size:,.1f} {unit}"


def has_unicode() -> bool:
    return "utf" in (sys.stdout.encoding or "").lower()


def marks() -> tuple[str, str]:
    """What goes around trained text."""
    return ("⟦", "⟧") if has_unicode() else ("[[", "]]")


def marked(pieces: Iterable[str], mask: Iterable[bool], between: str = "") -> str:
    """The pieces joined, with each run of trained ones in `marks`."""
    left, right = marks()
    runs = groupby(zip(pieces, mask, strict=True), lambda pair: bool(pair[1]))
    texts = ((between.join(piece for piece, _ in run), is_trained) for is_trained, run in runs)
    return between.join(left + text + right if is_trained else text for text, is_trained in texts)


def token_texts(decode: Callable[[list[int]], str], ids: list[int]) -> list[str]:
    """What each token adds to the text. A character that takes several tokens shows at the last of them."""
    pieces: list[str] = []
    context = first = 0  # decoders drop a leading space, so each token is decoded after its predecessor
    for stop in range(1, len(ids) + 1):
        before, after = decode(ids[context:first]), decode(ids[context:stop])
        if after.endswith("\ufffd") and stop - first < 4 and stop < len(ids):
            pieces.append("")
        else:
            pieces.append(after[len(before) :] if after.startswith(before) else decode(ids[first:stop]))
            context, first = first, stop
    return pieces


def table(rows: Sequence[Sequence[str]], sides: str) -> str:
    """`sides` has "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = ([f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)] for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in cells)
