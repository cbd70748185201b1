"""Budgets and validation splits."""

from collections import Counter
from itertools import accumulate

import pytest

import tokmap
from tests.support import TOKENIZER, documents, encoded, flat, litter, manifest, texts, write_jsonl
from tokmap import Source, TokMapError
from tokmap.arguments import size

TEXTS = texts(400)
DOCS = encoded(TEXTS)
ENDS = list(accumulate(map(len, DOCS)))


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "corpus.jsonl", TEXTS)


@pytest.fixture
def build(tmp_path):
    def build(sources, **options):
        options = {"tokenizer": TOKENIZER, "shard_tokens": 3000, "overwrite": True} | options
        return tokmap.build(tmp_path / "out", sources, **options).path

    return build


def test_sizes_are_read_as_people_write_them():
    assert [size("n", text) for text in ("400M", "1.5B", "2t", "1_000", "8 k", 1e6)] == [
        4 * 10**8, 15 * 10**8, 2 * 10**12, 1000, 8000, 10**6,
    ]  # fmt: skip
    for wrong in ("", "M", "1.5", "-1", "4MB", "1,5M", 0, True, float("inf")):
        with pytest.raises(TokMapError, match="such as 5000, 400M"):
            size("n", wrong)


@pytest.mark.parametrize(
    ("stop", "budget", "expected"),
    [
        ("after", ENDS[200] + 1, DOCS[:202]),
        ("before", ENDS[200] + 1, DOCS[:201]),
        ("exact", ENDS[200] + 2, [*DOCS[:201], DOCS[201][:2]]),
        *[(stop, ENDS[200], DOCS[:201]) for stop in ("after", "before", "exact")],
        ("before", ENDS[-1], DOCS),
    ],
)
def test_a_budget_stops_as_asked(corpus, build, stop, budget, expected):
    assert documents(build(corpus, max_tokens=budget, stop=stop, strict=True)) == expected


def test_shares_divide_a_scaled_budget_and_leave_ready_splits_alone(corpus, build):
    sources = {"a": [Source(corpus, share=0.7), Source(corpus, split="val")], "b": Source(corpus, share=0.3)}
    streams = manifest(build(sources, max_tokens="2K", scale=2.5, stop="exact"))["streams"]
    assert [(s["split"], s["source"], s["tokens"]) for s in streams] == [
        ("train", "a", 3500), ("val", "a", ENDS[-1]), ("train", "b", 1500),
    ]  # fmt: skip


def test_rows_beyond_the_budget_are_neither_counted_nor_judged(tmp_path, build):
    path = write_jsonl(tmp_path / "a.jsonl", ["", "first", {}, "second", "", "third", {"text": 5}])
    (stream,) = manifest(build(path, max_tokens=len(encoded(["first"])[0]) + 1))["streams"]
    assert (stream["documents"], stream["skipped"]) == (2, {"empty": 1, "missing": 1})


def test_a_shortfall_is_reported_with_both_numbers_and_strict_refuses_it(corpus, build):
    message = f"{ENDS[-1]:,} tokens of a budget of 1,000,000"
    with pytest.raises(TokMapError, match=message):
        build(corpus, max_tokens="1M", strict=True)
    with pytest.warns(UserWarning, match=message):
        assert message in manifest(build(corpus, max_tokens="1M"))["build"]["notes"][0]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"val": 0.2}, {"val_tokens": 5000}])
def test_a_duplicate_never_lands_on_both_sides_and_reruns_agree(tmp_path, build, options):
    sources = {
        "a": write_jsonl(tmp_path / "a.jsonl", TEXTS + TEXTS[:150]),
        "b": write_jsonl(tmp_path / "b.jsonl", TEXTS[::-7] + texts(50, seed=1)),
    }
    path = build(sources, **options)
    train, val = documents(path), documents(path, "val")
    assert not set(map(tuple, train)) & set(map(tuple, val))
    assert sorted(train + val) == sorted(DOCS + DOCS[:150] + DOCS[::-7] + encoded(texts(50, seed=1)))
    assert litter(path) == []
    assert documents(build(sources, shard_tokens="1M", **options), "val") == val
    assert documents(build(sources, seed=1, **options), "val") != val


def test_val_takes_its_share_of_documents_and_keeps_their_order(corpus, build):
    path = build(corpus, val=0.25)
    val = documents(path, "val")
    assert 70 < len(val) < 130
    assert documents(path) == [document for document in DOCS if document not in val]


def test_a_quota_is_divided_by_budget_filled_to_a_document_and_spread(tmp_path, corpus, build):
    others = [*["spam"] * 700, *texts(400, seed=1)]
    sources = {"a": Source(corpus, max_tokens=ENDS[-1]), "b": Source(iter(others), max_tokens=ENDS[-1])}
    path = build(sources, val_tokens=6000)
    for name in sources:
        val = documents(path, "val", name)
        assert 3000 <= len(flat(val)) < 3000 + max(map(len, val))
    assert len(Counter(DOCS.index(document) // 100 for document in documents(path, "val", "a"))) == 4
    val = documents(build(sources | {"b": Source(corpus, max_tokens=ENDS[-1] // 5)}, val_tokens=6000), "val", "a")
    assert 5000 <= len(flat(val)) < 5000 + max(map(len, val))


@pytest.mark.parametrize("share", [0.1, 0.29, 0.999])
@pytest.mark.parametrize("shard_tokens", [40, 3000])
def test_val_tail_is_exactly_the_last_tokens(tmp_path, build, share, shard_tokens):
    path = build(write_jsonl(tmp_path / "a.jsonl", TEXTS[:30]), val_tail=share, shard_tokens=shard_tokens)
    tokens = flat(DOCS[:30])
    cut = len(tokens) - len(tokens) * round(share * 1000) // 1000
    train, val = documents(path), documents(path, "val")
    assert (flat(train), flat(val)) == (tokens[:cut], tokens[cut:])
    assert [*train[:-1], train[-1] + val[0], *val[1:]] == DOCS[:30] or train + val == DOCS[:30]


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda path: path, {"val": 1e-9}, "validation split came out empty"),
        (lambda path: path, {"val_tail": 1e-9}, "validation split came out empty"),
        (lambda path: path, {"val_tokens": "1B"}, "no documents for the split 'train'.*Hold out less"),
        (lambda path: [Source(path), Source(iter([""]), split="val")], {}, "split 'val' \\(skipped: 1 empty"),
        (lambda path: path, {"val": 0.1, "val_tail": 0.1}, "Give one of them"),
        (lambda path: path, {"val": 10}, "between 0 and 1"),
        (lambda path: Source(path, share=1), {}, "part of max_tokens"),
        (lambda path: {"a": path, "b": path}, {"max_tokens": 5}, "have none: a, b"),
        (lambda path: Source(path, share=0.5), {"max_tokens": 5}, "add up to 0.5"),
        (lambda path: path, {"scale": 2}, "must be a max_tokens"),
        (lambda path: [], {}, "no sources"),
        (lambda path: {"a": [path, "x.txt"], "b": "y/*.txt"}, {}, "(?s)x.txt.*y/\\*.txt"),
    ],
)
def test_a_recipe_that_cannot_be_met_is_an_error(corpus, build, tmp_path, make, options, message):
    with pytest.raises(TokMapError, match=message):
        build(make(corpus), **options)
    assert not (tmp_path / "out" / "tokmap.json").exists()
