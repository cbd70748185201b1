"""A dry run tells what the build then does."""

import gzip
import os

import pyarrow
import pyarrow.parquet
import pytest

import tokmap
from tests.support import TOKENIZER, encoded, flat, texts, write_jsonl
from tokmap import Source, TokMapError
from tokmap.writers.dry_run import sample
from tokmap.writers.dry_run.preview import preview

TEXTS = texts(40, words=(1, 8))


@pytest.fixture
def dry(tmp_path):
    return lambda sources, **options: preview(path=tmp_path / "out", sources=sources, tokenizer=TOKENIZER, **options)


def test_a_small_corpus_is_counted_exactly_and_nothing_is_written(tmp_path, dry):
    path = write_jsonl(tmp_path / "a.jsonl", ["", *TEXTS])
    (tmp_path / "README.md").write_text("about")
    (source,) = dry(tmp_path, bos="<bos>").sources
    assert sorted(os.listdir(tmp_path)) == ["README.md", "a.jsonl"]
    assert source.files == {str(path): path.stat().st_size}
    assert source.left_out == {str(tmp_path / "README.md"): "a side file"}
    assert [first.text for first in source.first] == [f"<bos>{text}<eos>" for text in TEXTS[:3]]
    assert source.first[0].place == f"{path}, line 2"
    assert (source.tokens, source.documents, source.is_exact) == (len(flat(encoded(TEXTS))) + 40, 40, True)
    assert source.skipped == {"empty": 1}
    tokmap.build(tmp_path / "out", path, tokenizer=TOKENIZER, bos="<bos>")
    assert source.disk == pytest.approx(next((tmp_path / "out").glob("*.tokmap")).stat().st_size, rel=0.1)
    assert "up to date" in dry(path, bos="<bos>").notes[0]
    assert "--overwrite" in dry(path).notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "*.jsonl.gz"])
def test_the_estimate_holds_for_a_corpus_whose_start_is_unlike_the_rest(tmp_path, dry, monkeypatch, name):
    for constant, value in {"_WHOLE": 0, "_SLICE": 4096, "_PLACES": 16, "_TOKENIZED": 2048, "_SECONDS": 60}.items():
        monkeypatch.setattr(sample, constant, value)
    rows = [f"{n} QZXJ" * 20 for n in range(500)] + texts(1500)
    lines = write_jsonl(tmp_path / "a.jsonl", rows).read_bytes().splitlines(keepends=True)
    pyarrow.parquet.write_table(pyarrow.table({"text": rows}), tmp_path / "a.parquet", row_group_size=50)
    for at in range(0, 2000, 50):
        (tmp_path / f"{at:04}.jsonl.gz").write_bytes(gzip.compress(b"".join(lines[at : at + 50])))
    (source,) = dry(tmp_path / name).sources
    assert source.sampled_rows < 1000
    assert source.tokens == pytest.approx(len(flat(encoded(rows))), rel=0.1)
    assert source.documents == pytest.approx(2000, rel=0.15)


def test_budgets_and_validation_show_in_the_estimate(tmp_path, dry):
    path = write_jsonl(tmp_path / "a.jsonl", TEXTS)
    result = dry({"a": Source(path, max_tokens=100), "b": Source(iter(TEXTS), max_tokens=60)}, val=0.5)
    assert ([source.tokens for source in result.sources], result.val_tokens) == ([100, 60], 80)
    tokmap.build(tmp_path / "built", path, tokenizer=TOKENIZER, val=0.5)
    expected = [f"{tokmap.open(tmp_path / 'built').text(at)}<eos>" for at in range(3)]
    assert [first.text for first in result.sources[0].first] == expected
    assert dry(iter(TEXTS)).tokens is None


def test_a_terabyte_is_only_sampled_and_a_later_fault_is_noted(tmp_path, dry):
    path = write_jsonl(tmp_path / "a.jsonl", TEXTS * 400)
    size = path.stat().st_size
    os.truncate(path, 10**12)
    (source,) = dry(Source(path, max_doc_bytes=1000), engine="reference").sources
    assert source.tokens == pytest.approx(len(flat(encoded(TEXTS))) * 400 * 10**12 / size, rel=0.1)
    assert "the build would stop" in source.notes[0]


def test_a_fault_at_the_start_is_the_error_of_the_build(tmp_path, dry):
    with pytest.raises(TokMapError, match="--field content"):
        dry(write_jsonl(tmp_path / "a.jsonl", [{"content": "a"}]))
