"""The shapes of chat rows, from every kind of source."""

import csv
import itertools
import json

import datasets
import pyarrow.parquet as pq
import pytest

import tokmap
from tests.chat import TEMPLATES, trained, turns, write_chats, write_tokenizer
from tests.support import documents, run
from tokmap import Source, TokMapError
from tokmap.errors import UsageError
from tokmap.writers.dry_run.preview import preview


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("chat") / "tokenizer", TEMPLATES["tools"])


@pytest.fixture
def build(tmp_path, tokenizer):
    """Gives each document's text without its tokens, and its trained runs."""
    numbers = itertools.count()

    def build(rows, **source):
        given = write_chats(tmp_path / "sft.jsonl", rows) if isinstance(rows, list) else rows
        out = tmp_path / f"cache{next(numbers)}"
        build.summary = tokmap.build(out, Source(given, chat=True, **source), tokenizer=tokenizer)
        cache = tokmap.open(out)
        texts = (cache.text(at).replace("<|start|>", "").replace("<|end|>\n", "|") for at in range(len(cache)))
        return [(text, [run.removesuffix("<|end|>") for run in trained(cache, at)]) for at, text in enumerate(texts)]

    return build


def reply(content, **keys):
    return {"role": "assistant", "content": content} | keys


def test_alpaca_rows_are_conversations(build):
    rows = [
        {"instruction": "Add.", "input": "2, 2", "output": "4"},
        {"Instruction": "More.", "input": "", "Output": "5", "System": "Be brief.", "history": [["Count.", "4"]]},
        {"instruction": "Unused.", "output": "unused", "prompt": "a", "completion": "b"},
        {"instruction": "Unanswered.", "output": None},
    ]
    assert build(rows) == [
        ("user\nAdd.\n\n2, 2|assistant\n4|", ["4"]),
        ("system\nBe brief.|user\nCount.|assistant\n4|user\nMore.|assistant\n5|", ["4", "5"]),
        ("ab", ["b<eos>"]),
    ]
    assert build.summary.streams[0].skipped == {"missing": 1}
    assert [note.split("'")[1] for note in build.summary.notes] == ["instruction", "output"]
    with pytest.raises(TokMapError, match="line 1: its history .* pairs"):
        build([{"instruction": "a", "output": "b", "history": ["c"]}])


def test_a_mapping_names_the_fields_of_any_other_shape(build):
    rows, pair = [{"q": "Why?", "a": {"text": "So."}, "s": "Be brief."}], {"user": "q", "assistant": "a.text"}
    assert build(rows, field=pair | {"system": "s"}) == [("system\nBe brief.|user\nWhy?|assistant\nSo.|", ["So."])]
    assert build(rows, field={"prompt": "q", "completion": "a.text"}) == [("Why?So.", ["So.<eos>"])]
    build(rows, field=pair | {"system": "sys"})
    assert "no row has 'sys'" in build.summary.notes[0]
    with pytest.raises(TokMapError, match='no field "answer" \\(found: q, a'):
        build(rows, field=pair | {"assistant": "answer"})
    with pytest.raises(TokMapError, match="--field user=NAME"):
        build(rows)
    for wrong in ({"field": {"user": "q"}}, {"field": pair | {"user": 1}}, {"field": pair, "chat": False}):
        with pytest.raises(UsageError, match="field"):
            Source("a.jsonl", **{"chat": True} | wrong)


@pytest.mark.slow
def test_a_mapping_is_the_same_as_flags_and_in_a_recipe(tmp_path, tokenizer):
    rows = write_chats(tmp_path / "sft.jsonl", [{"q": "Why?", "a": "So."}])
    fields = ["--field", "user=q", "--field", "assistant=a"]
    run("build", tmp_path / "out", rows, "--chat", *fields, "--tokenizer", tokenizer)
    assert trained(tokmap.open(tmp_path / "out"), 0) == ["So.<|end|>"]
    recipe = tmp_path / "recipe.toml"
    recipe.write_text('[sources.default]\npath = "sft.jsonl"\nchat = true\nfield = {assistant = "a", user = "q"}')
    assert "up to date" in run("build", tmp_path / "out", "--recipe", recipe, "--tokenizer", tokenizer).stdout


def test_a_row_that_is_labelled_false_is_skipped_unless_the_label_is_named(build):
    rows = [{"messages": turns("a", str(label)), "label": label} for label in (False, True, 0, "spam")]
    assert [runs for _, (runs,) in build(rows)] == ["True", "0", "spam"]
    assert build.summary.streams[0].skipped == {"untrained": 1}
    assert "1 conversation had a label that may mean false" in build.summary.notes[0]
    assert [runs for _, runs in build(rows[:2], where="label == false")] == [["False"]]
    assert len(build(rows[:2], keep="label")) == 2
    as_arrays = datasets.Dataset.from_list(rows[:2]).with_format("numpy")
    assert [runs for _, runs in build(as_arrays)] == [["True"]]


def test_a_preference_row_is_refused_unless_it_is_clear_which_reply_to_train(build):
    pair = {"chosen": [reply("good")], "rejected": [reply("bad")]}
    for row in (
        pair | {"prompt": "a"},
        pair | {"messages": turns("a", "b", "c")},
        pair | {"messages": turns("a", "bad")},
    ):
        with pytest.raises(TokMapError, match='line 1: .*field="chosen"'):
            build([row])
    whole = {"messages": turns("a", "good"), "chosen": turns("a", "good"), "rejected": turns("a", "bad")}
    counts = {"messages": turns("a", "good"), "chosen": 7, "rejected": 2}
    assert (
        build([whole, whole | {"chosen": "good", "rejected": "bad"}, counts])
        == [("user\na|assistant\ngood|", ["good"])] * 3
    )


@pytest.mark.parametrize(
    ("before", "text"),
    [
        ({"prompt": turns("a", "b", "c")}, "user\na|assistant\nb|user\nc|"),
        ({"prompt": "c", "messages": turns("a", "b", "c")}, "user\na|assistant\nb|user\nc|"),
        ({"messages": turns("a", "good")}, "user\na|"),
        ({"messages": turns("a", "bad")}, "user\na|"),
        ({"prompt": "a", "system": "s"}, "system\ns|user\na|"),
        ({"instruction": "a", "input": "b"}, "user\na\n\nb|"),
    ],
)
def test_a_named_field_of_replies_follows_the_prompt_which_is_not_trained(build, before, text):
    rows = [before | {"chosen": [reply("good")], "rejected": reply("bad")}]
    assert build(rows, field="chosen") == [(f"{text}assistant\ngood|", ["good"])] and not build.summary.notes
    assert build(rows, field="rejected") == [(f"{text}assistant\nbad|", ["bad"])]


def test_a_named_field_of_one_text_is_a_completion_unless_it_looks_like_messages(build):
    assert build([{"prompt": "Sky:", "chosen": " 42", "rejected": "x"}], field="chosen") == [("Sky: 42", [" 42<eos>"])]
    with pytest.raises(TokMapError, match="expected records"):
        build([{"prompt": "a", "chosen": str([reply("b")])}], field="chosen")
    with pytest.raises(TokMapError, match="--field assistant=chosen"):
        build([{"question": "a", "chosen": "b"}], field="chosen")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"system": "s", "prompt": "a", "completion": "b"}, "a field 'system' that was dropped"),
        ({"system": "s", "messages": turns("a", "b", system="other")}, "a field 'system' that was dropped"),
        ({"messages": turns("a", "b", "c"), "completion": "d"}, "a field 'completion' that was dropped"),
        ({"prompt": json.dumps(turns("a")), "completion": json.dumps([reply("b")])}, "looks like messages"),
        ({"prompt": "<|start|>a", "completion": "b"}, "special token"),
        ({"messages": [*turns("a"), reply("b", thinking="c")]}, "reasoning that the template drops"),
    ],
)
def test_the_summary_and_the_dry_run_count_what_is_lost_and_name_its_first_row(tmp_path, tokenizer, row, said):
    fine = {"system": "s", "prompt": "a", "messages": turns("a", "b", system="s")}
    source = Source(write_chats(tmp_path / "sft.jsonl", [*[fine] * 150, row, fine, row, *[fine] * 50]), chat=True)
    arguments = {"path": tmp_path / "out", "sources": source, "tokenizer": tokenizer, "shard_tokens": 1000}
    (foreseen,), (note,) = preview(**arguments).sources[0].notes, tokmap.build(**arguments).notes
    assert note == foreseen and note.startswith("default: 2 conversations had") and said in note
    assert note.endswith("sft.jsonl, line 151)")


def test_a_completion_gets_no_second_separator_and_one_without_a_stop_is_counted(tmp_path, tokenizer):
    rows = [{"prompt": "a", "completion": "b"}, {"prompt": "<bos>a", "completion": "b<eos>"}]
    tokmap.TokMapWriter(tmp_path / "both", tokenizer, bos="<bos>", parse_special=True).add_docs(rows)
    cache = tokmap.open(tmp_path / "both")
    assert [(cache.decode(cache[at]), trained(cache, at)) for at in (0, 1)] == [("<bos>ab<eos>", ["b<eos>"])] * 2
    writer = tokmap.TokMapWriter(tmp_path / "none", tokenizer, eos=None, parse_special=True)
    writer.add_docs(rows)
    (note,) = writer.summary.notes
    assert "1 conversation had a trained reply that does not end" in note and note.endswith("document 0)")


def calling(**arguments):
    return reply("", tool_calls=[{"type": "function", "function": {"name": "look", "arguments": arguments}}])


STRUCTS = [
    {"messages": [*turns("a"), calling(at="Oslo")], "tools": [{"name": "look"}], "system": None, "label": True},
    {"messages": [*turns("a"), calling(depth=2), *turns("b"), reply("c", train=False)], "system": "s", "tools": None},
    {"messages": turns("a", "skipped"), "label": False},
    {"instruction": "a", "output": "b", "history": [["c", "d"]]},
]
NULLS = [
    {"messages": [*turns("a"), calling(at=None, depth=1)]},
    {"messages": [*turns("a"), calling(depth=1.5, at="b")]},
]


@pytest.mark.slow
@pytest.mark.parametrize("train_on", ["assistant", "each"])
@pytest.mark.parametrize("rows", [STRUCTS, NULLS], ids=["structs", "JSON"])
def test_the_same_rows_give_the_same_ids_from_every_kind_of_source(tmp_path, tokenizer, rows, train_on):
    if rows is NULLS and not hasattr(datasets, "Json"):
        pytest.skip("this release of datasets has no JSON type")
    columns = {key: [row.get(key) for row in rows] for row in rows for key in row}
    features = datasets.Features(messages=datasets.List(datasets.Json())) if rows is NULLS else None
    dataset = datasets.Dataset.from_dict(columns, features)
    pq.write_table(dataset.data.table, tmp_path / "sft.parquet")
    sources = [
        write_chats(tmp_path / "sft.jsonl", rows),
        tmp_path / "sft.parquet",
        dataset,
        dataset.to_iterable_dataset(),
    ]
    for at, source in enumerate(sources):
        tokmap.build(tmp_path / str(at), Source(source, chat=True, train_on=train_on), tokenizer=tokenizer)
    for at, docs in enumerate([rows, dataset], len(sources)):
        tokmap.TokMapWriter(tmp_path / str(at), tokenizer).add_docs(docs, train_on=train_on)
    caches = [tokmap.open(tmp_path / str(at)) for at in range(6)]
    wanted, *others = ([(one[at].tolist(), one.mask(at).tolist()) for at in range(len(one))] for one in caches)
    assert others == [wanted] * 5 and len(wanted) == (2 if rows is NULLS else 3 + (train_on == "each"))
    assert ("null" in caches[0].text(0)) == (rows is NULLS)


def test_alpaca_rows_are_read_from_csv_and_in_add_docs_after_any_text(tmp_path, tokenizer, build):
    row = {"instruction": "a", "input": "", "output": "b", "history": json.dumps([["c", "d"]])}
    with (tmp_path / "sft.csv").open("w") as file:
        csv.writer(file).writerows([row, row.values()])
    assert build(tmp_path / "sft.csv") == [("user\nc|assistant\nd|user\na|assistant\nb|", ["d", "b"])]
    writer = tokmap.TokMapWriter(tmp_path / "added", tokenizer)
    writer.add_docs([row, row | {"text": "e"}])
    assert documents(tmp_path / "added")[0] == documents(tmp_path / "cache0")[0]
    assert tokmap.open(tmp_path / "added").text(1) == "e"
    with pytest.raises(UsageError, match="train_on"):
        writer.add_docs([row], train_on="user")
