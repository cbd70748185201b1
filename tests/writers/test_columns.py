import datetime
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmap
from tests.support import TOKENIZER, manifest, texts
from tokmap import Source, TokMapError

TEXTS = [f"{at} {text}" for at, text in enumerate(texts(600))]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """Files of each kind, and for each text the file and the row that it is in."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n\n" for text in TEXTS[:200]))
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(json.dumps({"text": TEXTS[200]}).encode()))
    pq.write_table(pa.table({"text": TEXTS[201:400]}), "c.parquet", row_group_size=20)
    (tmp_path / "d.txt").write_text("".join(f"{text}\r\n \r\n\r\n" for text in TEXTS[400:]))
    places = [("a.jsonl", 2 * at + 1) for at in range(200)] + [("b.jsonl.gz", 1)]
    places += [("c.parquet", at + 1) for at in range(199)] + [("d.txt", 3 * at + 1) for at in range(200)]
    return Source(["a.jsonl", "b.jsonl.gz", "c.parquet", "d.txt"], docs="paragraphs"), places


def origins(path):
    caches = [tokmap.open(path, split) for split in sorted({one["split"] for one in manifest(path)["streams"]})]
    rows = ((cache, cache.columns(["_file", "_row"]).to_pylist()) for cache in caches)
    return [(cache.text(at), row["_file"], row["_row"]) for cache, some in rows for at, row in enumerate(some)]


@pytest.mark.parametrize(
    "options",
    [
        {"val": 0.3},
        pytest.param({}, marks=pytest.mark.slow),
        pytest.param({"val_tokens": 3000}, marks=pytest.mark.slow),
        pytest.param({"val_tail": 0.3}, marks=pytest.mark.slow),
        pytest.param({"max_tokens": 9001, "stop": "exact"}, marks=pytest.mark.slow),
        pytest.param({"workers": 2, "max_tokens": 20_000}, marks=pytest.mark.slow),
    ],
)
def test_every_document_knows_its_file_and_row(inputs, options):
    source, places = inputs
    tokmap.build("out", source, tokenizer=TOKENIZER, shard_tokens=1000, **options)
    tokmap.verify("out")
    found = origins("out")
    assert len(found) > 100 and all(text in TEXTS[places.index((file, row))] for text, file, row in found)
    assert len({(file, row) for _, file, row in found}) >= len(found) - 1


@pytest.mark.slow
def test_origins_survive_a_resume_an_append_and_a_merge(inputs):
    source, places = inputs

    def stop(progress):
        if progress["tokens"] > 5000:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), pytest.MonkeyPatch.context() as patch:
        patch.setattr("tokmap.writers.jobs.progress._INTERVAL", 0)
        tokmap.build("out", source, tokenizer=TOKENIZER, shard_tokens=1000, workers=1, progress=stop)
    assert "continued" in tokmap.build("out", source, tokenizer=TOKENIZER, shard_tokens=1000).notes[-1]
    tokmap.TokMapWriter("out", TOKENIZER, mode="a").add_docs(["more"])
    tokmap.merge(["out"], "merged")
    assert origins("merged") == [(text, *place) for text, place in zip(TEXTS, places, strict=True)] + [
        ("more", None, None)
    ]


def kept(tmp_path, path, keep, **options):
    tokmap.build(tmp_path / "out", Source(path, keep=keep), tokenizer=TOKENIZER, overwrite=True, **options)
    return tokmap.open(tmp_path / "out").columns(keep)


def test_a_table_s_columns_keep_their_types(tmp_path):
    columns = {
        "score": pa.array([0.1, None, 3], pa.float32()),
        "at": pa.array([1, 2, 3], pa.timestamp("ns")),
        "day": [datetime.date(2020, 1, 1)] * 3,
    }
    table = pa.table({"text": ["a", "", "c"], "meta": [{"lang": "en"}, {"lang": "de"}, None], **columns})
    (tmp_path / "year=2020").mkdir()
    pq.write_table(table, tmp_path / "year=2020" / "a.parquet")
    got = kept(tmp_path, tmp_path / "year=2020", [*columns, "meta.lang", "year"])
    assert got.select([*columns]) == pa.table(columns).take([0, 2])
    assert got.select(["meta.lang", "year"]).to_pydict() == {"meta.lang": ["en", None], "year": ["2020", "2020"]}


def test_values_unify_and_what_is_absent_is_null(tmp_path):
    rows = [{"text": "a", "n": 1, "hash": 2**63}, {"text": "b", "n": 2.5, "meta": {}}, {"text": "c", "url": "\ud800"}]
    got = kept(tmp_path, write_rows(tmp_path / "a.jsonl", rows), ["n", "hash", "meta", "url"]).to_pydict()
    assert got == {"n": [1, 2.5, None], "hash": [2**63, None, None], "meta": [None] * 3, "url": [None, None, "\ufffd"]}


@pytest.mark.parametrize("shard_tokens", [pytest.param(500, marks=pytest.mark.slow), 2**20])
@pytest.mark.parametrize("odd", ["high", True, [1]])
def test_a_clash_names_its_row(tmp_path, odd, shard_tokens):
    rows = [{"text": text, "score": odd if at >= 400 else 0.5} for at, text in enumerate(TEXTS)]
    with pytest.raises(TokMapError, match="a.jsonl, (line|row) 401: the column 'score' holds"):
        kept(tmp_path, write_rows(tmp_path / "a.jsonl", rows), ["score"], shard_tokens=shard_tokens)


def test_a_field_that_no_row_has_is_noted(tmp_path):
    source = Source(write_rows(tmp_path / "a.jsonl", [{"text": "a", "score": 1}]), keep="scor")
    assert "no row has 'scor'" in tokmap.build(tmp_path / "out", source, tokenizer=TOKENIZER).notes[0]
