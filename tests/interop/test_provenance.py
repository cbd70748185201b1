"""What a cache says of how it was made."""

import json
from pathlib import Path

import pytest

import tokmap
from tests.support import TOKENIZER, encoded, flat, manifest, run, write_jsonl
from tokmap import Source


def tokens(*texts):
    return len(flat(encoded(texts)))


@pytest.fixture(autouse=True)
def grown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, texts in {"a": ["one", "two"], "b": ["three"]}.items():
        file = write_jsonl(Path(f"{name}.jsonl"), [{"text": text, "score": len(text)} for text in texts])
        tokmap.build("web", {"crawl": Source(file, keep="score")}, tokenizer=TOKENIZER, append=True, seed=4)
    tokmap.TokMapWriter("web", "web", mode="a").add_docs(["four"], source="notes")


def test_info_lists_what_each_version_added():
    facts = tokmap.info("web")
    assert (facts.version, facts.cache_version) == (1, 3)
    assert [(one.version, one.documents, one.tokens, one.appended) for one in facts.versions] == [
        (1, 2, tokens("one", "two"), {}),
        (2, 1, tokens("three"), {"crawl": ["b.jsonl"]}),
        (3, 1, tokens("four"), {}),
    ]
    assert tokmap.info(tokmap.open("web", version=2)).versions == facts.versions[:2]


def test_a_merge_records_its_inputs_their_recipes_and_how_views_were_chosen():
    view = tokmap.open("web", source="crawl", version=2, where="score > 3").sample(1.0, seed=2)
    tokmap.merge(["web", view, "web"], "first")
    whole, chosen = tokmap.info("first").merged
    (crawl,) = (stream for stream in manifest("web")["streams"] if stream["source"] == "crawl")
    recipe = tokmap.info("web").recipe
    all_tokens = tokens("one", "two", "three", "four")
    assert whole == {"path": "web", "version": 3, "documents": 4, "tokens": all_tokens, "times": 2, "recipe": recipe}
    assert chosen == {
        "path": "web",
        "version": 2,
        "documents": 1,
        "tokens": tokens("three"),
        "split": "train",
        "source": "crawl",
        "chosen": ["where score > 3", "a sample of 1.0 with seed 2"],
        "chosen_from": {"crawl": [shard["hash"] for shard in crawl["shards"]]},
        "recipe": recipe,
    }
    assert tokmap.info(tokmap.merge(["first"], "second").path).merged[0]["merged"] == [whole, chosen]


@pytest.mark.slow
def test_the_command_shows_how_a_cache_was_made():
    assert f"2 added {tokens('three')} tokens in 1 documents, from crawl: b.jsonl" in run("info", "web").stdout
    run("merge", "web", "best", "--where", "score > 3")
    shown = run("info", "best").stdout
    assert f"merged     web, version 3, train, where score > 3: {tokens('three')} tokens in 1 documents" in shown
    assert "  crawl: a.jsonl, b.jsonl (keep=['score'])\n             with seed=4" in shown
    assert json.loads(run("info", "best", "--json").stdout)["merged"][0]["chosen"] == ["where score > 3"]
