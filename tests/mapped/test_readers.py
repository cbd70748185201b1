"""Shards, chosen documents and joins of both answer every question as plain Python lists do."""

import random
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pytest

import tokmap
from tests.support import flat, write_documents
from tokmap.arrays import Documents
from tokmap.mapped.indexes.index import index_in_memory
from tokmap.mapped.run_index import RunIndex, Runs, write_runs
from tokmap.mapped.runs import ChosenTokens, joined
from tokmap.mapped.spans import WIDEST, copy_spans


@pytest.fixture(autouse=True)
def quick_fsync(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


def stored(path, draw, vocab_size):
    """A reader, and its documents as (ids, mask, label). Some are empty, and some pieces lack a mask or columns."""
    records, documents = [], []
    for _ in range(6):
        ids = [draw.choices(range(vocab_size), k=draw.choice([0, 1, 3, 9, 40])) for _ in range(draw.randint(1, 8))]
        masks = [[draw.random() < share for _ in one] for one in ids for share in [draw.choice([0.5, 1, 1])]]
        labels = [draw.random() for _ in ids] if draw.random() < 0.7 else None
        plain = Documents.of(ids)
        mask = None if all(flat(masks)) else np.array(flat(masks), bool)
        records.append(Documents(plain.ids, plain.edges, mask, labels and pa.table({"label": labels})))
        documents += zip(ids, masks, labels or [None] * len(ids), strict=True)
    write_documents(path, {"default": records}, vocab_size, draw.choice([13, 64, 9999]))
    return tokmap.open(path)._view.tokens, documents


def chosen(path, draw, vocab_size):
    base, documents = stored(path, draw, vocab_size)
    firsts = [draw.randrange(len(documents) - 2) for _ in range(12)]
    counts = [draw.randint(1, 3) for _ in firsts]
    some = flat(documents[first : first + count] for first, count in zip(firsts, counts, strict=True))
    runs = [Runs(np.array(firsts[at : at + 5]), np.array(counts[at : at + 5])) for at in range(0, 12, 5)]
    index = RunIndex(index_in_memory(lambda writer: write_runs(writer, base, "", runs, 36)))
    return ChosenTokens(base, index, [range(index.bounds[-1])]), some


def both(path, draw, vocab_size):
    parts = [make(path / str(at), draw, vocab_size) for at, make in enumerate([chosen, stored, chosen])]
    return joined([reader for reader, _ in parts]), flat(documents for _, documents in parts)


@pytest.mark.slow
@pytest.mark.parametrize("make", [stored, chosen, both])
@pytest.mark.parametrize("seed", range(6))
def test_a_reader_agrees_with_lists(tmp_path, make, seed):
    draw = random.Random(seed)
    reader, documents = make(tmp_path, draw, [256, 2**16, 2**20][seed % 3])
    ids, mask = flat(one[0] for one in documents), flat(one[1] for one in documents)
    edges = [0, *accumulate(len(one[0]) for one in documents)]
    assert reader.has_mask == (not all(mask))
    assert reader.document_edges(0, len(documents)).tolist() == edges
    for first, stop in (sorted(draw.choices(range(len(edges)), k=2)) for _ in range(20)):
        assert reader.document_edges(first, stop).tolist() == edges[first : stop + 1]
    every = range(len(ids) + 1)
    assert reader.count_before(np.array(every)).tolist() == [sum(edge < at for edge in edges[:-1]) for at in every]

    for count in (1, 20, 600):
        starts = [draw.randrange(len(ids) - 7) for _ in range(count)]
        spans = [(start, draw.randint(1, len(ids) - start)) for start in starts]
        starts, lengths = np.array(spans).T
        for gather, whole in ((reader.gather, ids), (reader.gather_mask, mask)):
            assert gather(starts, lengths).tolist() == flat(whole[start : start + size] for start, size in spans)
            assert gather(starts, 7).tolist() == [whole[start : start + 7] for start, _ in spans]
        found = reader.starts_within(starts, lengths, 10_000 * np.arange(count))
        assert set(found.tolist()) == {
            10_000 * row + edge - start for row, (start, size) in enumerate(spans) for edge in edges
            if start <= edge < start + size
        }  # fmt: skip

    def labels(table, count):
        return table["label"].to_pylist() if table and table.num_columns else [None] * count

    some = draw.choices(range(len(documents)), k=30)
    assert labels(reader.columns(np.array(some)), 30) == [documents[at][2] for at in some]
    chunks = list(reader.chunks(0, len(ids), 17))
    assert flat(chunk.ids.tolist() for chunk in chunks) == ids
    assert flat((chunk.starts + 17 * at).tolist() for at, chunk in enumerate(chunks)) == edges[:-1]
    assert flat(labels(chunk.columns, len(chunk)) for chunk in chunks) == [one[2] for one in documents]


@pytest.mark.parametrize("longest", [1, 2, 5, 700, WIDEST + 9])
def test_copying_spans_touches_nothing_between_them(longest):
    draw = np.random.default_rng(longest)
    source = draw.integers(1, 256, 2 * longest + 50, dtype=np.uint8)
    lengths = np.append(draw.integers(1, longest + 1, 299), longest)
    starts, places = draw.integers(0, len(source) - lengths + 1), np.cumsum(lengths + 1) - lengths
    out = np.zeros(places[-1] + longest, np.uint8)
    copy_spans(source, starts, lengths, out, places)
    spans = zip(starts, lengths, strict=True)
    assert out.tobytes() == b"".join(b"\0" + source[start : start + size].tobytes() for start, size in spans)
