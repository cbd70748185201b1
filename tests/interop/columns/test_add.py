"""The values that `add_columns` takes, and which document gets each."""

import pickle
import tempfile
import tracemalloc
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tokmap
from tests.support import (
    column,
    fuzz,
    litter,
    record,
    snapshot,
    write_documents,
)
from tokmap import TokMapError
from tokmap.interop.columns import placing, values

SCORES = [0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5]
pytestmark = pytest.mark.filterwarnings("ignore:.*have changed")


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"score": SCORES},
        lambda: {"score": np.array(SCORES, ">f4")},
        lambda: {"score": torch.tensor(SCORES, dtype=torch.bfloat16, requires_grad=True)},
        lambda: {"score": list(torch.tensor(SCORES))},
        lambda: {"score": iter(SCORES)},
        lambda: {"score": pa.chunked_array([SCORES[:2], [], SCORES[2:]])},
        lambda: {"score": pd.Series(SCORES, index=range(7, 0, -1))},
        lambda: pd.DataFrame({"score": SCORES}, index=range(7, 0, -1)),
        lambda: pa.table({"score": SCORES}),
        lambda: pa.record_batch({"score": SCORES}),
        lambda: pa.table({"score": SCORES}).to_reader(2),
        lambda: (pa.record_batch({"score": part}) for part in (SCORES[:5], [], SCORES[5:])),
    ],
)
def test_each_kind_of_values_gives_a_value_to_each_document_and_writes_only_column_files(path, make, monkeypatch):
    monkeypatch.setattr(values, "_AT_ONCE", 3)
    before = snapshot(path)
    summary = tokmap.add_columns(path, make())
    assert (column(path, "score"), column(path, "score", "val")) == (SCORES, [None, None])
    assert column(path, "url") == [f"u{number}" for number in range(7)]
    assert (summary.documents, summary.reused) == (9, False)
    assert all(name.endswith(".columns.parquet") for name in before.keys() ^ snapshot(path).keys())
    assert tokmap.verify(path).ok and not litter(path)


def test_a_column_keeps_its_type(path):
    vectors = np.arange(14, dtype=np.float32).reshape(7, 2)
    tags = pd.Categorical(["x", None, "y", "x", "x", "x", "x"])
    tokmap.add_columns(
        path, {"ok": np.arange(7) > 3, "vector": vectors, "tag": pd.Series(tags), "meta": [{"n": 1}] * 7}
    )
    cache = tokmap.open(path)
    assert cache.columns(["vector"])["vector"].type == pa.list_(pa.float32())
    assert column(path, "vector") == vectors.tolist()
    assert column(cache.select("ok == true or tag is null or meta.n > 1"), "id") == [1, 4, 5, 6]


@pytest.mark.parametrize(
    ("given", "stored", "kind"),
    [
        (pd.array([2**60 + 1, None], "Int64"), [2**60 + 1, None], "int64"),
        (pd.array([True, None], "boolean"), [True, None], "bool"),
        (pd.Categorical(["a", None]), ["a", None], "string"),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None], "int64"),
        (list(torch.tensor([0.5, 1.5])), [0.5, 1.5], "float"),
        (list(torch.tensor([[1, 2], [3, 4]])), [[1, 2], [3, 4]], "list<element: int64>"),
    ],
)
def test_an_array_keeps_its_nulls_and_its_width(path, given, stored, kind):
    tokmap.add_columns(cache := tokmap.open(path, "val"), {"x": given})
    assert (column(cache, "x"), str(cache.columns()["x"].type).removeprefix("large_")) == (stored, kind)


@pytest.mark.parametrize("wrap", [lambda lists: lists, lambda lists: pa.StructArray.from_arrays([lists], ["a"])])
def test_lists_of_a_fixed_size_can_be_given_for_some_documents_only(path, wrap):
    vectors = wrap(pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)))
    tokmap.add_columns(path, {"id": [1, 7, 8], "vector": vectors}, on="id")
    first, *others = vectors.to_pylist()
    assert column(path, "vector") + column(path, "vector", "val") == [None, first, *[None] * 5, *others]


def test_a_column_file_that_would_not_be_read_back_is_not_stored(path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2)))
    with suppress(TokMapError):  # a later pyarrow may be able to
        tokmap.add_columns(path, {"id": [1], "tensor": tensors}, on="id")
    assert tokmap.open(path).columns()["id"].to_pylist() == [*range(7)]


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ({"score": SCORES[:6]}, {}, "6 rows for the 7 documents of the split 'train'"),
        ({"score": SCORES + SCORES}, {}, "14 rows for the 7"),
        ([], {}, "0 rows for the 7"),
        ({"a": SCORES, "b": [1]}, {}, "a has 7, b has 1"),
        ({"score": 0.5}, {}, "must be an array"),
        ({"score": "1234567"}, {}, "must be an array"),
        ({"score": np.zeros((7, 1))}, {}, "squeeze"),
        ({"score": np.zeros(7, complex)}, {}, "cannot be stored"),
        ({"score": [1, 2, 3, "x", 5, 6, 7]}, {}, "Row 3 of the values.*'x'"),
        ({1: SCORES}, {}, "must be text"),
        ({}, {}, "no column"),
        (SCORES, {}, "dict of arrays"),
        ({"_tokens": SCORES}, {}, "built-in"),
        (pa.table([SCORES, SCORES], ["a", "a"]), {}, "name of its own"),
        ({"id": [1, 2, 1], "a": [1, 2, 3]}, {"on": "id"}, "id 1 is given twice, in rows 1 and 3"),
        ({"id": [1, 1], "url": ["u1"] * 2, "a": [1, 1]}, {"on": ["id", "url"]}, "id 1, url 'u1' is given twice"),
        ({"url": ["U1"], "a": [1]}, {"on": "url"}, "no key.*url 'U1', and the first document url 'u0'"),
        ({"id": ["one"], "a": [1]}, {"on": "id"}, "int64 in the cache"),
        ({"id": [1]}, {"on": "id"}, "no column to store"),
        ({"id": [], "a": []}, {"on": "id"}, "no rows"),
        ({"a": [1]}, {"on": "id"}, "no column 'id' to join on"),
        ({"name": [1], "a": [1]}, {"on": "name"}, "no column 'name'. Choose from: id, url"),
        ({"_document": [1], "a": [1]}, {"on": "_document"}, "each split counts"),
        ({"id": [0, 1, 2, 3, 4, 5, 0]}, {}, "document 6 would lose 6 for 0.*join by it.*overwrite=True"),
        ({"id": [2.0**53, float("nan")], "a": [1, 2]}, {"on": "id"}, "too large to be exact"),
        ({"id": np.array([2**24], np.float32), "a": [1]}, {"on": "id"}, "too large to be exact"),
        ({"id": [1.5], "a": [1]}, {"on": "id"}, "int64 in the cache"),
        ({"score": dict(enumerate(SCORES))}, {}, "must be an array"),
        ([{"score": score} for score in SCORES], {}, "from_pylist"),
        ({"id": [0, 1, 2, None, 4, 5, 6]}, {}, "document 3 would lose 3 for None"),
        ({"id": list("abcdefg")}, {"overwrite": True}, "both string and int64"),
    ],
)
def test_bad_values_are_refused_and_leave_the_cache_as_it_was(path, given, options, message):
    before = snapshot(path)
    with pytest.raises(TokMapError, match=message):
        tokmap.add_columns(path, given, **options)
    assert snapshot(path) == before


def test_a_join_covers_all_splits_and_counts_its_misses(path):
    rows = pd.DataFrame({"flag": [True, False, True, True, True]}, pd.Index([8, 2, 40, None, None], name="id"))
    notes = tokmap.add_columns(path, rows, on="id").notes
    assert column(path, "flag") + column(path, "flag", "val") == [None, None, False, *[None] * 5, True]
    assert notes == (
        "flag (bool) was given for 2 documents",
        "3 of 5 rows matched no document, such as id 40",
        "7 of 9 documents matched no row and stay as they were, such as id 0",
    )


def test_nulls_are_filled_freely_and_only_a_change_warns(path):
    def add(given, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            summary = tokmap.add_columns(path, given, **options)
        return summary.reused, ["may now choose other documents" in str(warning.message) for warning in caught]

    assert add({"score": [1, None, 3, None, 5, 6, 7]}) == (False, [])
    view = tokmap.open(path, where="score >= 5")
    assert add({"score": [1.0, float("nan"), 3, None, 5, 6, 7]}) == (True, [])
    assert add({"id": [1], "score": [9.5]}, on="id") == (False, [True])
    assert add({"id": [6], "score": [None]}, on="id", overwrite=True) == (False, [True])
    assert column(view, "score") == column(pickle.loads(pickle.dumps(view)), "score") == [5, 6, None]
    assert column(tokmap.open(path, where="score >= 5"), "id") == [1, 4, 5]
    assert add({"score": list("abcdefg")}, overwrite=True) == (False, [True])
    assert column(path, "score") == list("abcdefg")


@pytest.mark.slow
@fuzz(12)
@given(st.data(), st.integers(1, 9), st.sampled_from([2, 2**20]))
def test_any_sequence_of_additions_equals_a_dict(data, shard_tokens, at_once):
    lengths = data.draw(st.lists(st.integers(0, 3), min_size=2, max_size=12))
    count, expected = len(lengths), {}
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(placing, "_AT_ONCE", at_once)
        docs = [[1] * length for length in lengths]
        keys = {"big": [number * 10**12 for number in range(count)], "half": [f"h{n // 2}" for n in range(count)]}
        keys["parity"] = [number % 2 for number in range(count)]
        cache = tokmap.open(write_documents(Path(folder), {"a": [record(docs, **keys)]}, 9, shard_tokens))
        for _ in range(3):
            some = data.draw(st.lists(st.integers(0, count - 1), min_size=1, unique=True))
            new = data.draw(st.lists(st.none() | st.integers(0, 9), min_size=len(some), max_size=len(some)))
            on = data.draw(st.sampled_from([[], ["big"], ["half", "parity"], ["_document"]]))
            rows = {name: column(cache.select(some), name) for name in on} | {"x": new}
            target = data.draw(st.sampled_from([cache.select(some), *[cache, folder] * bool(on)]))
            tokmap.add_columns(target, rows, on=on, overwrite=True)
            expected |= dict(zip(some, new, strict=True))
            assert column(cache, "x") == [expected.get(number) for number in range(count)]


def test_a_view_gets_only_its_own_documents_and_none_twice(path):
    tokmap.add_columns(tokmap.open(path, source="b").select([2, 0]), {"a": [6, 4]})
    tokmap.add_columns(tokmap.open(path, "val"), {"a": [7, 8]})
    assert column(path, "a") + column(path, "a", "val") == [None] * 4 + [4, None, 6, 7, 8]
    repeats = tokmap.open(path).select([3, 3, 2])
    assert "share a key" not in str(tokmap.add_columns(repeats, {"id": range(9), "b": range(9)}, on="id").notes)
    assert column(path, "b") == [None, None, 2, 3, None, None, None]
    with pytest.raises(TokMapError, match="document 3 twice"):
        tokmap.add_columns(repeats, {"c": [1, 1, 2]})


def test_documents_that_share_a_key_all_get_its_value(path):
    notes = tokmap.add_columns(path, {"_source": ["b", "a"], "weight": [2, 1]}, on="_source").notes
    assert column(path, "weight") == [1] * 4 + [2] * 3
    assert "2 rows went to 9 documents, since some documents share a key" in notes[-1]


def test_a_frame_that_was_sorted_goes_by_position_with_a_warning(path):
    frame = pd.DataFrame({"id": range(7), "score": SCORES}).sort_values("score", ascending=False)
    with pytest.warns(match="sort_index"):
        tokmap.add_columns(path, {"backwards": frame["score"]})
    with warnings.catch_warnings(action="error"):
        tokmap.add_columns(path, frame, on="id")
        tokmap.add_columns(path, {"sorted": frame.sort_index()["score"]})
    assert column(path, "backwards")[::-1] == column(path, "score") == column(path, "sorted") == SCORES


@pytest.mark.parametrize(("first", "second"), [(2**53 + 1, 0.5), (2**63, 1)])
def test_values_that_would_make_those_of_another_shard_unreadable_are_refused(path, first, second):
    tokmap.add_columns(path, {"id": [0], "hash": [first]}, on="id")
    with pytest.raises(TokMapError, match="no type holds all"):
        tokmap.add_columns(path, {"id": [6], "hash": [second]}, on="id")
    assert column(path, "hash") == [first, *[None] * 6]


@pytest.mark.slow
def test_memory_without_on_does_not_grow_with_the_cache(tmp_path):
    one, peaks = write_documents(tmp_path / "one", {"a": [record([[1]] * 50_000)]}), []
    for times in (2, 20):
        path, held = tokmap.merge([one] * times, tmp_path / str(times)).path, [0]

        def scores(times=times, held=held):
            for _ in range(times):
                held.append(pa.total_allocated_bytes() + tracemalloc.get_traced_memory()[0])
                yield {"score": np.arange(50_000.0)}

        tracemalloc.start()
        tokmap.add_columns(path, scores())
        tracemalloc.stop()
        peaks.append(max(held) - held[1])
    assert peaks[1] < peaks[0] + 2 * 8 * 50_000
