"""Whatever the parsers are given, they answer or raise `TokMapError`, within a cap on memory and time."""

import json
import shutil
import struct
import time
import tracemalloc
from contextlib import contextmanager, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

import tokmap
from tests.support import GOLDEN, TOKENIZER, fuzz, rewrite_manifest, write_ids, write_jsonl
from tokmap import TokMapError
from tokmap.format.header import parse_header
from tokmap.sources.planning import plan_all
from tokmap.sources.units import read_unit
from tokmap.where import parse_where
from tokmap.writers import recipe_file

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]
numbers = st.sampled_from([0, 1, -1, 2, 7, 4096, 2**31, 2**32 + 1, 2**62, 2**63 - 1, 0.5, 1e-9, 1e300])
words = st.sampled_from(
    ["", "a", "train", "none", "1M", "in.jsonl", "lines", "a > 1", "hf", "\0", "../x", "utf-16", "rot13"]
)
values = st.recursive(
    numbers | words | st.booleans(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=3,
)


@contextmanager
def capped():
    started = time.process_time()
    tracemalloc.start()
    try:
        with suppress(TokMapError):
            yield
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
    assert time.process_time() - started < 20


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    write_jsonl(folder / "in.jsonl", [{"text": "some text", "a": 2}] * 9)
    write_ids(folder / "a", [range(99)])
    tokmap.TokMapLoader  # noqa: B018  (imports torch now, outside the cap)
    return folder


@fuzz(300)
@given(
    st.lists(
        st.tuples(st.integers(2, 54).map(lambda word: 4 * word), numbers.map(lambda n: int(n) % 2**64)), max_size=3
    )
)
def test_headers_with_a_valid_checksum(edits):
    data = bytearray(next((GOLDEN / "v1-uint8").glob("*.tokmap")).read_bytes()[:4096])
    for offset, number in edits:
        struct.pack_into("<Q", data, offset, number)
    struct.pack_into("<Q", data, 4088, xxh3_64_intdigest(data[:4088]))
    with capped():
        header = parse_header(bytes(data), "shard")
        assert all(section.end <= header.length for section in header.sections.values())


def replace_one(tree, choices, value):
    """Walks down by the choices, and puts the value where they end."""
    for depth, choice in enumerate(choices, 1):
        key = list(tree)[choice % len(tree)] if isinstance(tree, dict) else choice % len(tree)
        if depth == len(choices) or not (isinstance(tree[key], dict | list) and tree[key]):
            tree[key] = value
            return
        tree = tree[key]


paths = st.lists(st.integers(0, 30), min_size=1, max_size=5)


@fuzz(60, long=4000)
@given(paths | paths.map(lambda rest: [-1, *rest]), values | st.none())
def test_manifests_with_a_valid_checksum(folder, choices, value):
    path = shutil.copytree(GOLDEN / "v1-uint16", folder / "cache", dirs_exist_ok=True)
    rewrite_manifest(path, lambda manifest: replace_one(manifest, choices, value))
    for read in (
        tokmap.info,
        lambda path: tokmap.open(path).text(0),
        lambda path: list(tokmap.TokMapDataset(path, 4, mode="packed")),
    ):
        with capped():
            read(path)


@fuzz(200)
@given(paths, values | st.none())
def test_loader_states(folder, choices, value):
    loader = tokmap.TokMapLoader(tokmap.Curriculum({"a": folder / "a"}, [tokmap.Stage("a", 4)]), 2)
    state = loader.state_dict()
    replace_one(state, choices, value)
    with capped():
        loader.load_state_dict(state)
        loader.batch(loader.step)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def saved(path, table):
    path.write_text("".join(f"{json.dumps(key)} = {toml(value)}\n" for key, value in table.items()))
    return path


def settings(keys, *leaving_out):
    return st.dictionaries(st.sampled_from([key for key in keys if key not in leaving_out]), values, max_size=2)


@fuzz(200)
@given(
    # Names that would be looked up on the hub, and paths to write to, are left as they are.
    settings(recipe_file._BUILD_KEYS, "path", "tokenizer", "workers"),
    settings(recipe_file._SOURCE_KEYS, "hub"),
)
def test_recipes(folder, top, source):
    recipe = {
        "path": "out",
        "tokenizer": str(TOKENIZER),
        "engine": "reference",
        "sources": [{"path": "in.jsonl"} | source],
    }
    shutil.rmtree(folder / "out", ignore_errors=True)
    with capped():
        tokmap.build(**recipe_file.read_recipe(saved(folder / "recipe.toml", recipe | top)))


@fuzz(200)
@given(
    settings(["caches", "stages", "output", "seed", "extent", "mask_documents"]),
    settings(["main", "seq_len", "tokens", "replay", "replay_ratio", "batch_size", "name"]),
)
def test_curricula(folder, top, stage):
    table = {"caches": {"a": "a"}, "stages": [{"main": "a", "seq_len": 4} | stage]} | top
    with capped():
        str(tokmap.Curriculum.from_toml(saved(folder / "curriculum.toml", table)).plan())


@fuzz(500)
@given(
    st.lists(
        st.sampled_from([*"a1.-e'\"[](), <>=!\n\\", " in ", " not ", "9" * 5000, " " * 5000, "a," * 2000]), max_size=9
    )
)
def test_where(parts):
    with capped():
        parse_where("a " + "".join(parts))


@fuzz(300)
@given(
    st.sampled_from(["jsonl", "csv", "txt", "jsonl.gz", "csv.zst", "parquet", "arrow"]),
    st.lists(
        st.sampled_from([b"text", b'{"text":', *(bytes([c]) for c in b'"{}[],;\n\r\0\xff\\1 '), b"NaN", b"\\ud800"]),
        max_size=12,
    ),
    st.sampled_from(["raise", "skip"]),
)
def test_input_files(folder, extension, parts, on_error):
    (folder / f"input.{extension}").write_bytes(b"".join(parts))
    source = tokmap.Source(folder / f"input.{extension}", on_error=on_error, docs="paragraphs")
    with capped():
        (planned,) = plan_all([("fuzz", source)], [None], 1000)
        for batch in read_unit(planned.units[0], planned.options):
            assert all(isinstance(text, str) and text for text in batch.texts)
