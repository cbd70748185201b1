"""A chat row that the second release accepted keeps its validation split, however it is now read."""

import json

import datasets
import pyarrow.parquet as pq
import pytest

import tokmap
from tests.chat import TEMPLATES, turns, write_chats, write_tokenizer
from tests.support import GOLDEN
from tokmap.writers.jobs import unit

if not hasattr(datasets, "Json"):
    pytest.skip("this release of datasets has no JSON type", allow_module_level=True)


def calling(arguments, **keys):
    call = {"type": "function", "function": {"name": "look", "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [call]} | keys


REPLY = {"role": "assistant", "content": "b"}
MIXED = [
    {"messages": turns("a", "é\ud83d")},
    {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}], "system": "s"},
    {
        "messages": [{"role": "developer", "content": "d"}, *turns("a"), calling('{"at":1}', content=None)],
        "system": "s",
    },
    {
        "messages": [*turns("a"), REPLY | {"function_call": {"name": "f", "arguments": "{}"}}],
        "functions": [{"name": "f"}],
    },
    {"messages": [*turns("a"), REPLY | {"loss": False, "seen": None}, *turns("c", "d")], "label": 0, "System": "s"},
    {
        "messages": turns([{"type": "text", "text": "a"}], "b"),
        "tools": '[{"name": "f"}]',
        "chat_template_kwargs": {"x": 1},
    },
    {"messages": [REPLY], "prompt": "lost", "system": "s"},
    {"prompt": "a", "completion": "b", "system": "lost"},
    {"prompt": turns("a"), "completion": "b", "system": "s", "instruction": "c", "output": "d"},
]
PREFERENCES = [
    {"prompt": prompt, "chosen": [REPLY], "rejected": [REPLY], "system": "s"} for prompt in ("a", turns("c"))
]
STRUCTS = {
    "messages": [[*turns("a"), calling({"at": "b", "x": None})], [*turns("a"), calling({"depth": 1}, weight=1)]],
    "tools": [[{"name": "look"}], [{"description": "Looks."}]],
}
AS_JSON = {"role": datasets.Value("string"), "content": datasets.Json(), "tool_calls": datasets.List(datasets.Json())}


def table(folder, features=None, as_file=True):
    if features:
        columns = {"messages": [[*turns("a"), calling({"at": "b", "x": None})], turns("a", [{"text": "b"}])]}
        dataset = datasets.Dataset.from_dict(columns, datasets.Features(messages=datasets.List(features)))
    else:
        dataset = datasets.Dataset.from_dict(STRUCTS)
    pq.write_table(dataset.data.table, folder / "a.parquet")
    return tokmap.Source(folder / "a.parquet" if as_file else dataset, chat=True)


SOURCES = {
    "jsonl": lambda folder: tokmap.Source(write_chats(folder / "a.jsonl", MIXED), chat=True),
    "chosen": lambda folder: tokmap.Source(write_chats(folder / "a.jsonl", PREFERENCES), chat=True, field="chosen"),
    "parquet": table,
    "parquet of JSON messages": lambda folder: table(folder, datasets.Json()),
    "parquet of JSON values": lambda folder: table(folder, AS_JSON),
    "dataset": lambda folder: table(folder, as_file=False),
    "dataset of JSON values": lambda folder: table(folder, AS_JSON, as_file=False),
}


def hashes_of(name, folder, monkeypatch):
    """The hashes by which a build divides the rows of a source."""
    found, text_hashes = [], unit.text_hashes

    def recorded(texts, seed):
        found.extend(f"{one:016x}" for one in text_hashes(texts, seed))
        return text_hashes(texts, seed)

    monkeypatch.setattr(unit, "text_hashes", recorded)
    sources = {"chat": SOURCES[name](folder), "other": iter(map(str, range(20)))}  # so that neither split is empty
    tokmap.build(folder / "out", sources, tokenizer=write_tokenizer(folder / "t", TEMPLATES["tools"]), val=0.5)
    return found[:-20]


@pytest.mark.parametrize("name", SOURCES)
def test_the_hash_that_chooses_the_split_is_as_released(tmp_path, monkeypatch, name):
    assert hashes_of(name, tmp_path, monkeypatch) == json.loads((GOLDEN / "chat-hashes.json").read_text())[name]
