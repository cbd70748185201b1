"""The numpy and Julia readers share no code with tokmap, so they also hold the specification to its word."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests/data/golden"
NUMPY_READER = ROOT / "readers/numpy_reader.py"
JULIA_READER = ROOT / "readers/julia_reader.jl"
EXPECTED = json.loads((GOLDEN / "expected.json").read_text())
STREAMS = [
    (cache, split, source, documents)
    for cache, splits in EXPECTED.items()
    for split, sources in splits.items()
    for source, documents in sources.items()
]
ODD_NAME = 'a "b", {c}: \\ / é \U0001f600\n'

# What to replace in which file of v1-uint8, and what the refusal must say.
DAMAGE = {
    "newer manifest": ("*.json", b'"version": 1', b'"version": 2', "upgrade"),
    "unknown feature": ("*.json", b'"requires": []', b'"requires": ["masks"]', "upgrade"),
    "name outside the folder": ("*.json", b'"name": "b4', b'"name": "../b4', "not a shard's name"),
    "other count": ("*.json", b'"tokens": 5', b'"tokens": 4', "does not match"),
    "wrong magic": ("*.tokmap", b"TOKMAP", b"TOKMOP", "not a tokmap shard"),
    "newer shard": ("*.tokmap", b"TOKMAP\n\x01", b"TOKMAP\n\x02", "upgrade"),
    "unknown required section": ("*.tokmap", b"metadata", b"lossmask", "upgrade"),
    "truncated shard": ("*.tokmap", b"\x48\xe6\x5e", b"", "does not match"),
}

needs_julia = pytest.mark.skipif(shutil.which("julia") is None, reason="julia is not on PATH")
open_streams = runpy.run_path(str(NUMPY_READER))["open_streams"]


def edited_copy(folder, pattern, old, new):
    shutil.copytree(GOLDEN / "v1-uint8", folder)
    (path,) = folder.glob(pattern)
    path.write_bytes(path.read_bytes().replace(old, new))
    return folder


def printed_lines(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def printed_documents(*command):
    return [[int(word) for word in line.split()] for line in printed_lines(*command)]


def julia(program, *arguments):
    """Compiling costs more than these few tokens do, so it is kept to a minimum."""
    return "julia", "--compile=min", "-e", f"include(popfirst!(ARGS)); {program}", JULIA_READER, *arguments


@pytest.mark.parametrize(("cache", "split", "source", "documents"), STREAMS)
def test_the_numpy_reader_gives_the_golden_documents_and_every_range(cache, split, source, documents):
    (stream,) = open_streams(GOLDEN / cache, split, source)
    assert [document.tolist() for document in stream.documents()] == documents
    ids = [token for document in documents for token in document]
    for stop in range(len(ids) + 1):
        for start in range(stop + 1):
            assert stream.tokens(start, stop).tolist() == ids[start:stop]


def test_the_numpy_reader_gives_every_range_of_a_loss_mask():
    (stream,), bits = open_streams(GOLDEN / "v1-masked"), [bit == "1" for bit in "0001100011111111010"]
    for stop in range(len(bits) + 1):
        for start in range(stop + 1):
            assert stream.mask(start, stop).tolist() == bits[start:stop]


def test_the_numpy_reader_runs_as_a_script_over_a_whole_split():
    sources = EXPECTED["v1-uint16"]["train"]
    printed = printed_documents(sys.executable, NUMPY_READER, GOLDEN / "v1-uint16")
    assert printed == sources["stories"] + sources["code"]


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_numpy_reader_refuses_what_the_specification_says_it_must(tmp_path, damage):
    *edit, message = DAMAGE[damage]
    with pytest.raises(ValueError, match=message):
        open_streams(edited_copy(tmp_path / "cache", *edit))


@needs_julia
def test_the_julia_reader_gives_the_golden_documents(tmp_path):
    renamed = edited_copy(tmp_path / "cache", "*.json", b'"default"', json.dumps(ODD_NAME).encode())
    streams = [*STREAMS, (renamed, "train", ODD_NAME, EXPECTED["v1-uint8"]["train"]["default"])]
    arguments = [word for cache, split, source, _ in streams for word in (GOLDEN / cache, split, source)]
    printed = printed_documents(*julia("foreach(TokMap.main, Iterators.partition(ARGS, 3))", *arguments))
    assert printed == [document for *_, documents in streams for document in documents]


@needs_julia
def test_the_julia_script_counts_ids_from_one_on_request_without_wrapping():
    printed = printed_documents("julia", "--compile=min", JULIA_READER, "--one-based", GOLDEN / "v1-uint32")
    assert printed == [[token + 1 for token in document] for document in EXPECTED["v1-uint32"]["train"]["default"]]


@needs_julia
def test_the_julia_reader_refuses_what_the_specification_says_it_must(tmp_path):
    folders = [edited_copy(tmp_path / name, *edit) for name, (*edit, _) in DAMAGE.items()]
    program = "for folder in ARGS; try TokMap.open_streams(folder) catch failure; println(failure.msg) end end"
    for line, (*_, message) in zip(printed_lines(*julia(program, *folders)), DAMAGE.values(), strict=True):
        assert message in line
