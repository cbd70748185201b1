"""Where converted documents came from, the fields kept with them, and exporting some of them."""

import pytest

import tokmap
from tests.interop.layouts import DOCS, IDS, jtok, mds, megatron, parquet, put, raw
from tokmap.interop import convert_job


def columns(cache, *names):
    return [tuple(row.values()) for row in tokmap.open(cache).columns(list(names)).to_pylist()]


def test_fields_are_kept_with_their_documents_across_files_and_shards(folder, convert, refused):
    first = parquet(folder / "0.parquet", input_ids=DOCS, score=[1, 2, None, 4], meta=[{"lang": "en"}, None] * 2)
    second = parquet(folder / "1.parquet", input_ids=[[7]], score=[0.5], meta=[{"lang": "de"}])
    cache, notes = convert(folder, keep=["score", "meta.lang"], shard_tokens=3)
    assert columns(cache, "score", "meta.lang", "_file", "_row") == [
        (1, "en", str(first), 1),
        (2, None, str(first), 2),
        (None, "en", str(first), 3),
        (4, None, str(first), 4),
        (0.5, "de", str(second), 1),
    ]
    assert "not converted" not in notes
    refused(folder, r"no field 'meta.url' \(found: lang\)", keep="meta.url")
    refused(folder, "_row", keep="_row")
    refused(put(folder / "a.bin", jtok(IDS)), "keep does not apply", keep="score")


def test_mds_keeps_text_and_numbers(folder, convert):
    fields = {
        "id": ("int", 8, [raw([7], "<i8"), raw([-1], "<i8")]),
        "tokens": ("ndarray:uint16:1", 2, [raw([5]), raw([6])]),
        "url": ("str", None, ["é".encode(), b""]),
    }
    assert columns(convert(mds(folder, fields), keep=["url", "id"])[0], "url", "id", "_row") == [
        ("é", 7, 1),
        ("", -1, 2),
    ]


def test_a_document_in_packed_rows_has_the_row_in_which_it_starts(folder, convert):
    path = parquet(folder / "a.parquet", input_ids=[[5, 3, 6, 6], [6, 6, 6, 6], [3, 7, 3, 8]], url=["a", "b", "c"])
    cache, _ = convert(path, eos=3, keep="url")
    assert columns(cache, "url", "_row", "_tokens") == [("a", 1, 2), ("a", 1, 7), ("c", 3, 2), ("c", 3, 1)]


@pytest.mark.parametrize("chunk", [1, 3, 100])
def test_files_without_rows_count_their_documents(folder, convert, monkeypatch, chunk):
    monkeypatch.setattr(convert_job, "CHUNK_TOKENS", chunk)
    first, second = (str(put(folder / f"{n}.bin", jtok(values))) for n, values in enumerate([[5, 3, 6], [3, 7, 3, 8]]))
    assert columns(convert(folder, eos=3)[0], "_file", "_row") == [(first, 1), (first, 2), (second, 1), (second, 2)]
    assert columns(convert(megatron(folder / "x", DOCS))[0], "_row") == [(1,), (2,), (3,), (4,)]
