"""Writing to the terminal. Whatever came from a user's data stays text: no escape sequence or markup acts."""

import dataclasses
import json
import re
import sys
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
