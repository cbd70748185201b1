"""Damages valid files and reads them, in a process of its own, so that a crash, a hang or a huge allocation shows.

    python -m tests.faults.fuzzer JOB    where JOB is a pickle of (command, seeds, cases for each seed)

It prints a line for each broken promise. The file `case` says what it is trying, for when it dies.
"""

import faulthandler
import os
import pickle
import random
import resource
import shutil
import sys
import traceback
import warnings
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import tiktoken

import tokmap

ALLOCATED, RESIDENT = 3 << 30, 600 << 20  # bytes at most
PATIENCE = 300  # seconds for one case, on a machine that may be very busy
NUMBERS = [0, 1, 0x7F, 0xFF, 2**16, 2**30, 2**31 - 1, 2**32 - 1, 2**40, 2**62, 2**64 - 1]


class Seed(NamedTuple):
    """Sound files to damage, and what is promised of them once they are."""

    files: dict[str, bytes]
    cut: Literal["all", "whole documents", "anything"]  # what a cut file may give, if it is not refused
    has_checksum: bool = False  # then changed bytes, too, give all the documents or an error
    options: dict | None = None
    url: str = "{}"


def damaged(data, draw):
    """The kind of damage, a description from which it can be done again, and the damaged bytes."""
    near_an_end = draw.choice([-1, 1]) * int(draw.expovariate(1 / 50))  # where headers and indexes lie
    at = draw.choice([near_an_end, draw.randrange(len(data)), draw.randrange(len(data))]) % len(data)
    kind = draw.choice(["cut", "cut", "flip", "flip", "number", "number", "zeros", "insert", "delete"])
    if kind == "cut":
        at -= at % draw.choice([1, 8, 512])  # where messages and blocks end
        return kind, f"cut at {at}", data[:at]
    count = draw.choice([1, 4, 8, 64])
    at -= at % draw.choice([1, 4])
    removed, added = {
        "flip": (1, bytes([data[at] ^ 1 << draw.randrange(8)])),
        "number": (min(count, 8), draw.choice(NUMBERS).to_bytes(8, "little")[:count]),
        "zeros": (count, bytes(count)),
        "insert": (0, draw.randbytes(count)),
        "delete": (count, b""),
    }[kind]
    return kind, f"{removed} bytes at {at} replaced by {added.hex()!r}", data[:at] + added + data[at + removed :]


def build(seed, on_error):
    source = tokmap.Source(seed.url.format(Path("in", *seed.files)), on_error=on_error, **seed.options or {})
    return tokmap.build("out", source, tokenizer=tokenizer(), workers=1, engine="reference")


def convert(seed, on_error):
    return tokmap.convert("in", "out", **seed.options)


@cache
def tokenizer():
    """A token for each byte. It takes next to no time to load."""
    ranks = {bytes([byte]): byte for byte in range(256)}
    return tiktoken.Encoding("bytes", pat_str=r"\S+|\s", mergeable_ranks=ranks, special_tokens={"<|endoftext|>": 256})


def outcome(command, seed, files, on_error="raise"):
    """The documents and the notes, or None and the error."""
    for folder in ("in", "out"):
        shutil.rmtree(folder, ignore_errors=True)
    os.mkdir("in")
    for name, data in files.items():
        Path("in", name).write_bytes(data)
    try:
        summary = command(seed, on_error)
    except tokmap.TokMapError as error:
        return None, str(error)
    caches = (tokmap.open("out", stream.split, stream.source) for stream in summary.streams)
    return [document.tolist() for cache in caches for document in cache], summary.notes


def broken_promise(seed, kind, sound, documents, is_noted):
    """What is wrong with the `documents` that a damaged file gave, if anything. None stands for an error.

    No checksum covers the names in a zip's index, so a member may be left out under a wrong one, with a note.
    """
    if kind == "join" and documents == sound and not is_noted:
        return "only one of the two files was read"
    if documents is None or documents == sound or kind == "join":
        return None
    if kind == "cut" and seed.cut == "whole documents" and documents != sound[: len(documents)]:
        return "a cut gave part of a document"
    if (kind == "cut" and seed.cut == "all") or (seed.has_checksum and not is_noted):
        return f"{len(documents)} documents, which are not the {len(sound)} sound ones, and no error"
    return None


def trials(seed, cases):
    """For each case: the file's name, what `damaged` gives, and `on_error`.

    A file that the draws never cut is cut in half. A lone file is also joined to itself.
    """
    draw, uncut = random.Random(f"{list(seed.files)} {seed.options}"), set(seed.files)
    for _ in range(cases):
        name = draw.choice(sorted(seed.files))
        kind, how, data = damaged(seed.files[name], draw)
        if kind == "cut":
            uncut.discard(name)
        yield name, kind, how, data, "raise" if kind == "cut" else draw.choice(["raise", "skip"])
    for name in sorted(uncut):
        half = len(seed.files[name]) // 2
        yield name, "cut", f"cut at {half}", seed.files[name][:half], "raise"
    if len(seed.files) == 1:
        yield name, "join", "twice end to end", seed.files[name] * 2, "raise"


def fuzz(command, seed, cases):
    sound, usual = outcome(command, seed, seed.files)
    assert sound, (list(seed.files), usual)
    for name, kind, how, data, on_error in trials(seed, cases):
        Path("case").write_text(case := f"{name} {seed.options or ''}, {how}, on_error={on_error}")
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        try:
            documents, said = outcome(command, seed, seed.files | {name: data}, on_error)
        except Exception:
            yield f"{case}: {traceback.format_exc(-3)}"
            continue
        if fault := broken_promise(seed, kind, sound, documents, said != usual):
            yield f"{case}: {fault}: {said}"
        assert peak_resident() < RESIDENT, case


def peak_resident():
    """Of this program alone: `getrusage` would count what its parent had at the fork."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) << 10


def main(job):
    name, seeds, cases = pickle.loads(Path(job).read_bytes())
    resource.setrlimit(resource.RLIMIT_DATA, (ALLOCATED, ALLOCATED))
    faulthandler.enable()
    warnings.simplefilter("ignore")
    os.fsync = lambda _: None  # it would be most of the time taken
    for seed in seeds:
        for finding in fuzz({"build": build, "convert": convert}[name], seed, cases):
            print(finding, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
