import itertools
import json
import pickle
import tracemalloc
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch

import tokmap
from tests.support import GOLDEN, TOKENIZER, documents, litter, record, run, write_documents, write_ids
from tokmap import Curriculum, TokMapDataset, TokMapError, TokMapLoader
from tokmap.mapped.indexes import index
from tokmap.readers.choosing import columns

WEB = [[10, 11, 12], [20], [], [40, 41, 42, 43], [50, 51]]
BOOKS = [[60, 61], [70, 71, 72]]


@pytest.fixture(params=[2, 2**20], ids=["in pieces", "at once"])
def cache(tmp_path, request, monkeypatch):
    """`score` is an int in some shards and a float in others, and the books have no `lang`."""
    monkeypatch.setattr(columns, "_AT_ONCE", request.param)
    monkeypatch.setattr(index, "AT_ONCE", request.param)
    web = [record(WEB[:2], score=[1, 4], lang=["en", "de"]), record(WEB[2:], score=[3.5, None, 5.0], lang=["en"] * 3)]
    return tokmap.open(write_documents(tmp_path / "c", {"web": web, "books": [record(BOOKS, score=[3, 0])]}, 99, 4))


def ids(view):
    return [document.tolist() for document in view]


def test_columns_have_a_row_for_each_document(cache):
    assert cache.columns().to_pydict() == {
        "score": [1.0, 4.0, 3.5, None, 5.0, 3.0, 0.0],
        "lang": ["en", "de", "en", "en", "en", None, None],
        "_source": ["web"] * 5 + ["books"] * 2,
        "_document": [*range(7)],
        "_tokens": [3, 1, 0, 4, 2, 2, 3],
    }
    assert cache.columns(["_tokens", "score"]).column_names == ["_tokens", "score"]
    assert cache.row(-2) == {"score": 3.0, "lang": None, "_source": "books", "_document": 5, "_tokens": 2}
    assert tokmap.open(cache, source="books").columns("lang").to_pydict() == {"lang": [None, None]}
    with pytest.raises(TokMapError, match="no column 'scor'. Choose from: score, lang, _source"):
        cache.columns(["scor"])


def test_a_cache_from_before_columns_has_those_of_its_index():
    old = tokmap.open(GOLDEN / "v1-built-val")
    assert old.columns().column_names == ["_source", "_document", "_tokens"]
    assert ids(old.select("_tokens > 20")) == [document for document in ids(old) if len(document) > 20] != []


@pytest.mark.parametrize(
    ("which", "chosen"),
    [
        ("score >= 3", [1, 2, 4, 5]),
        ("not score >= 3", [0, 6]),
        ("score is null or _source == books", [3, 5, 6]),
        ("lang in ['de', null] and _tokens < 3", [1, 5]),
        ("score > 9", []),
        ([True, False, False, True, True, True, False], [0, 3, 4, 5]),
        (pa.chunked_array([[True, None, False], [None, None, True, False]]), [0, 5]),
        (torch.tensor([4, 0, 0, 6]), [4, 0, 0, 6]),
        ({5, 1}, [1, 5]),
        (range(3, 6), [3, 4, 5]),
        (iter([-1]), [6]),
        ([], []),
    ],
)
def test_a_view_has_the_chosen_documents_and_their_rows(cache, which, chosen):
    view = cache.select(iter([-1]) if hasattr(which, "__next__") else which)
    for copy in (view, pickle.loads(pickle.dumps(view))):
        assert ids(copy) == [(WEB + BOOKS)[number] for number in chosen]
        assert copy.num_tokens == sum(map(len, ids(copy)))
        assert copy.columns().to_pylist() == [cache.row(number) for number in chosen]


def test_a_view_of_a_view_and_of_one_of_its_sources_keep_the_numbers_of_the_base(cache):
    good = tokmap.open(cache.path, where="score >= 3")
    assert good.select([2, 0, 3]).columns()["_document"].to_pylist() == [4, 1, 5]
    books = pickle.loads(pickle.dumps(tokmap.open(good, source="books")))
    assert (ids(books), books.row(0)["_document"]) == ([BOOKS[0]], 5)
    assert good.select("_document < 5").sources == ("web",)


def test_sorted_indices_give_an_order_from_easy_to_hard(cache):
    web = tokmap.open(cache, source="web")
    view = web.select(pc.sort_indices(web.columns(["_tokens"])["_tokens"]))
    rows = TokMapLoader(TokMapDataset(view, 10, output="tokens"), 1, shuffle=False).batch(0)
    assert rows.tolist() == [[20, 50, 51, 10, 11, 12, 40, 41, 42, 43]]
    with pytest.warns(match="interleave.*source="):
        assert ids(cache.select([6, 1, 5, 0])) == [WEB[1], WEB[0], BOOKS[1], BOOKS[0]]


@pytest.mark.parametrize(
    ("which", "message"),
    [
        ("scor > 1", "score, lang"),
        ("score >", r"\^"),
        ([True] * 6, "6 bools for 7"),
        ([7], "no document 7"),
        ([0.0, 1.0] * 3 + [1.0], "float64.*pass bools"),
        (None, "NoneType"),
        ([[1], [2]], "shape"),
    ],
)
def test_a_bad_choice_is_refused(cache, which, message):
    with pytest.raises(TokMapError, match=message):
        cache.select(which)


@pytest.mark.parametrize("kind", [list, np.uint8, torch.tensor, pa.array, iter])
@pytest.mark.parametrize("flags", [[1, 0, 1, 1, 0, 0, 1], [1] * 7, [0] * 7])
def test_a_0_or_1_for_each_document_is_refused(cache, kind, flags):
    with pytest.raises(TokMapError, match="all 0 or 1.*bools"):
        cache.select(kind(flags))


@pytest.mark.parametrize(
    ("size", "numbers", "warns"),
    [
        (2, [1, 0], False),
        (1, [0], False),
        (3, [0, 1, 2], False),
        (3, [0, 1, -1], False),
        (3, [0, 1] * 4, False),
        (3, [0, 1] * 4 + [1], True),
        (2, [0, 1] * 5, True),
        (3, [1] * 9, False),
        (3, [0, 1] * 5 + [2], False),
    ],
)
def test_other_lists_are_numbers_and_a_long_one_of_0_and_1_gets_a_warning(tmp_path, size, numbers, warns):
    cache = tokmap.open(write_ids(tmp_path, [[number] for number in range(size)]))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert ids(cache.select(numbers)) == [[number % size] for number in numbers]
    assert ["bools" in str(warning.message) for warning in caught] == [True] * warns


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda cache: cache[1:3], "one whole number, not by slice.*call select"),
        (lambda cache: cache["score"], "not by 'score'.*columns"),
        (lambda cache: cache.row(1.0), "not by 1.0"),
        (lambda cache: cache.mask([0, 1]), "select"),
        (lambda cache: cache.tokens(0, 1e3), "A token"),
        (lambda cache: cache.columns(0), "by its name, not by 0.*score, lang"),
        (lambda cache: cache.columns([["score"]]), "by its name"),
        (lambda cache: cache.select(3), "not int"),
    ],
)
def test_an_index_or_column_of_the_wrong_kind_is_a_type_error_that_says_what_to_pass(cache, call, message):
    with pytest.raises(TypeError, match=message) as caught:
        call(cache)
    assert isinstance(caught.value, TokMapError)


def test_decode_leaves_out_untrained_targets_and_refuses_what_is_no_id(tmp_path):
    tokmap.TokMapWriter(tmp_path, TOKENIZER).add_docs(["the baker"])
    cache = tokmap.open(tmp_path)
    _, y = TokMapLoader(TokMapDataset(cache, 16, mode="packed"), 1).batch(0)
    assert -100 in y
    assert cache.decode([cache[0][0]]) + cache.decode(y[0]) == "the baker<eos>"
    for wrong, message in ((y, "each row"), (5, "one list"), ("text", "one list"), ([-1], "-1"), ([2**32], "no id")):
        with pytest.raises(TokMapError, match=message):
            cache.decode(wrong)


@pytest.mark.parametrize("narrow", ["float16", "float32"])
@pytest.mark.parametrize("condition", ["{} >= 0.7", "{} == 0.7", "{} in [0.7, 5]", "not ({0} < 0.7 or {0} > 0.7)"])
def test_a_condition_compares_at_the_width_of_each_shard(tmp_path, narrow, condition):
    def scored(dtype, **more):
        scores = pa.array(np.array([0.1, 0.7], dtype))
        meta = pa.StructArray.from_arrays([scores, *more.values()], ["score", *more])
        return [record([[1], [2]], score=scores, meta=meta)]

    sources = {"old": scored(narrow), "bare": [record([[3]])], "new": scored("float64", lang=pa.array(["en", "de"]))}
    cache = tokmap.open(write_documents(tmp_path, sources))
    for name in ("score", "meta.score"):
        for view in (cache, cache.select([1, 0, 2, 4])):
            assert view.select(condition.format(name)).columns()["_document"].to_pylist() == [1, 4]
    assert len(cache.select("meta.lang is null")) == 3


def test_a_view_never_stands_for_another_split(tmp_path):
    with pytest.raises(TokMapError, match="only.*split='val'"):
        TokMapDataset(tokmap.open(GOLDEN / "v1-built-val", where="_tokens > 0"), 4, split="val")


def test_a_smaller_sample_is_part_of_a_larger_one(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "AT_ONCE", 64)
    cache = tokmap.open(write_ids(tmp_path, [[number] * (1 + number % 5) for number in range(1000)]))
    views = [cache.sample(0.1), cache.sample(tokens=600), cache.sample(0.5), cache.sample(tokens="3K")]
    numbers = [[document[0] for document in ids(view)] for view in views]
    assert [len(numbers[0]), len(numbers[2]), len(numbers[3])] == [100, 500, 1000]
    assert 600 <= views[1].num_tokens < 605
    assert all(set(less) < set(more) and less == sorted(less) for less, more in itertools.pairwise(numbers))
    assert 400 < np.mean(numbers[0]) < 600
    assert ids(cache.sample(0.1, seed=1)) != ids(views[0])
    for arguments in ({}, {"share": 10}, {"share": 0.1, "tokens": 5}, {"tokens": 3001}):
        with pytest.raises(TokMapError):
            cache.sample(**arguments)


def test_a_view_keeps_24_bytes_for_each_run(tmp_path):
    cache = tokmap.open(write_documents(tmp_path, {"a": [record([[1]] * 200_000)]}))
    wanted = np.arange(len(cache)) % 4 < 2
    cache.select([0])[0]
    tracemalloc.start()
    view = cache.select(wanted)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert (len(view), round(kept / 50_000)) == (100_000, 24)


def test_a_state_belongs_to_its_view(cache):
    def loader(which):
        return TokMapLoader(TokMapDataset(cache.select(which), 2), 1)

    loader([0, 1, 3]).load_state_dict(loader("_document in [0, 1, 3]").state_dict())
    with pytest.raises(TokMapError, match="data was"):
        loader([1, 0, 3]).load_state_dict(loader([0, 1, 3]).state_dict())


def test_a_row_of_a_view_is_traced_to_the_documents_of_the_base(cache):
    pieces = TokMapLoader(TokMapDataset(cache.select([4, 0, 1, 6]), 6, output="tokens"), 1).locate(0)
    assert [(one.row, one.source, one.start, one.stop, one.documents) for one in pieces] == [
        (0, "web", 8, 10, range(4, 5)),
        (0, "web", 0, 4, range(2)),
    ]
    assert pieces[1].rows() == [cache.row(0), cache.row(1)]
    mixed = tokmap.Mixture(TokMapDataset(cache, 4, output="tokens"), {"web": 0, "books": 1})
    assert TokMapLoader(mixed, 1).locate(0)[0].rows() == [cache.row(5), cache.row(6)]


def test_merge_writes_a_view_out_with_its_columns(cache, tmp_path):
    view = cache.select([4, 2, 0, 6])
    tokmap.merge([view, tokmap.open(cache, source="books"), cache.path], tmp_path / "out")
    merged = tokmap.open(tmp_path / "out")
    assert documents(tmp_path / "out") == [WEB[4], [], WEB[0], *WEB, BOOKS[1], *BOOKS, *BOOKS]
    assert merged.columns(["score"])["score"].to_pylist() == [5, 3.5, 1, 1, 4, 3.5, None, 5, 0, 3, 0, 3, 0]
    assert tokmap.verify(merged).ok and not litter(tmp_path / "out")
    with pytest.raises(TokMapError, match="no document was chosen"):
        tokmap.merge([cache.select([])], tmp_path / "none")


def test_columns_that_clash_are_not_merged(cache, tmp_path):
    other = write_documents(tmp_path / "other", {"web": [record([[1]], score=["high"], _file=["b.csv"], _row=[7])]}, 99)
    with pytest.raises(TokMapError, match="b.csv, row 7: the column 'score' holds string"):
        tokmap.merge([cache.path, other], tmp_path / "out")


@pytest.mark.slow
def test_where_is_a_flag_and_a_key_of_a_curriculum(cache, tmp_path):
    assert run("show", cache.path, 1, "--where", "score > 3.5").stdout == "50 51\n"
    facts = json.loads(run("info", cache.path, "--where", "score >= 3", "--json").stdout)
    assert [(one["source"], one["tokens"], one["percentiles"]["p50"]) for one in facts["streams"]] == [
        ("web", 3, 1),
        ("books", 2, 2),
    ]
    assert facts["columns"] == {field.name: str(field.type) for field in cache.columns().schema}
    assert run("merge", cache.path, tmp_path / "out", "--where", "lang == de").returncode == 0
    assert documents(tmp_path / "out") == [[20]]
    (tmp_path / "plan.toml").write_text(
        'caches = { a = { path = "c", where = "score < 2" } }\nstages = [{ main = "a", seq_len = 2 }]'
    )
    with pytest.warns(match="no whole extent"):
        assert sorted(x.tolist() for x, _ in Curriculum.from_toml(tmp_path / "plan.toml")[0]) == [[10, 11], [70, 71]]
