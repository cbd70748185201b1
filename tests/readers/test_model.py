"""The readers against a model in plain Python, over random documents, shardings, lengths, ranks and resumes."""

import json
import tempfile
from collections import Counter
from contextlib import contextmanager

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import tokmap
from tests.shuffling import in_pass
from tests.support import documents, flat, fuzz, record, write_documents, write_ids


@st.composite
def corpora(draw):
    """Documents by source. No id comes twice, and none is 0."""
    lengths = draw(st.lists(st.lists(st.integers(0, 30), min_size=1, max_size=8), min_size=1, max_size=3))
    ids = iter(range(1, 1000))
    return {f"s{at}": [[next(ids) for _ in range(n)] for n in some] for at, some in enumerate(lengths)}


@contextmanager
def written(corpus, shard_tokens):
    with tempfile.TemporaryDirectory() as folder:
        yield write_ids(folder, corpus, shard_tokens=shard_tokens)


def blocks(corpus, width, stride):
    streams = [flat(docs) for docs in corpus.values()]
    return [stream[at : at + width] for stream in streams for at in range(0, len(stream) - width + 1, stride)]


def masked(row, firsts):
    positions = []
    for at, token in enumerate(row):
        positions.append(0 if at == 0 or token in firsts else positions[-1] + 1)
    return {
        "input_ids": row,
        "labels": [-100 if token in firsts else token for token in row],
        "position_ids": positions,
    }


shardings, lengths = st.integers(3, 200), st.integers(1, 12)


@fuzz(40)
@given(corpora(), shardings, lengths, lengths)
def test_documents_and_blocks(corpus, shard_tokens, seq_len, stride):
    assume(blocks(corpus, seq_len + 1, stride))
    with written(corpus, shard_tokens) as path:
        assert documents(path) == flat(corpus.values())
        assert tokmap.open(path).tokens().tolist() == flat(flat(corpus.values()))
        xy, tokens = (tokmap.TokMapDataset(path, seq_len, stride=stride, output=kind) for kind in ("xy", "tokens"))
        assert [(x.tolist(), y.tolist()) for x, y in xy] == [
            (r[:-1], r[1:]) for r in blocks(corpus, seq_len + 1, stride)
        ]
        assert [row.tolist() for row in tokens] == blocks(corpus, seq_len, stride)
        hf = tokmap.TokMapDataset(path, seq_len, stride=stride, output="hf", mask_documents=True)
        firsts = {docs[0] for docs in flat(corpus.values()) if docs}
        rows = [{key: value.tolist() for key, value in row.items()} for row in hf.__getitems__(range(len(hf)))]
        assert rows == [masked(row, firsts) for row in blocks(corpus, seq_len, stride)]


@pytest.mark.slow
@fuzz(25, long=800)
@given(corpora(), shardings, st.integers(1, 40))
def test_packing_keeps_every_token_and_cuts_only_long_documents(corpus, shard_tokens, width):
    pieces = {
        doc[at]: (source, doc[at : at + width])
        for source, docs in corpus.items() for doc in docs for at in range(0, len(doc), width)
    }  # fmt: skip
    assume(pieces)
    firsts = {doc[0] for doc in flat(corpus.values()) if doc}
    with written(corpus, shard_tokens) as path:
        for row in tokmap.TokMapDataset(path, width, mode="packed", output="hf", mask_documents=True):
            ids, labels, positions = (row[key].tolist() for key in ("input_ids", "labels", "position_ids"))
            at, sources = 0, set()
            while at < width and ids[at]:
                source, piece = pieces.pop(ids[at])
                stop = at + len(piece)
                assert ids[at:stop] == piece
                assert labels[at:stop] == [-100 if at or piece[0] in firsts else piece[0], *piece[1:]]
                assert positions[at:stop] == list(range(len(piece)))
                at, sources = stop, sources | {source}
            assert labels[at:] == [-100] * (width - at)
            assert len(sources) == 1
    assert not pieces


@st.composite
def long_corpora(draw):
    """As `corpora`, with up to several rounds of documents in a source, some of them far longer than a row."""
    runs = st.tuples(st.sampled_from([0, 1, 2, 5, 11]), st.integers(1, 70)) | st.just((400, 1))  # length, documents
    sources = draw(st.lists(st.lists(runs, min_size=1, max_size=5), min_size=1, max_size=3))
    ids = iter(range(1, 60_000))
    return {
        f"s{at}": [[next(ids) for _ in range(length)] for length, count in some for _ in range(count)]
        for at, some in enumerate(sources)
    }


def shuffled(corpus, seed, *numbers):
    return {source: in_pass(docs, seed, source, *numbers) for source, docs in corpus.items()}


@pytest.mark.slow
@fuzz(30)
@given(long_corpora(), st.integers(300, 9000), st.integers(1, 90), st.integers(1, 90), st.integers(1, 3), st.booleans())
@pytest.mark.filterwarnings("ignore:.*has a loss mask")
def test_shuffled_documents_with_masks_and_views(corpus, shard_tokens, seq_len, stride, every, has_mask):
    is_kept = [number % every == 0 for docs in corpus.values() for number in range(len(docs))]
    kept = {source: docs[::every] for source, docs in corpus.items()}
    assume(blocks(kept, seq_len, stride))
    firsts = {doc[0] for doc in flat(corpus.values()) if doc}
    untrained = {token for token in flat(flat(corpus.values())) if has_mask and token % 3 == 0}
    with tempfile.TemporaryDirectory() as folder:
        records = {
            source: [record(docs, [[token not in untrained for token in doc] for doc in docs])]
            for source, docs in corpus.items()
        }
        view = tokmap.open(write_documents(folder, records, shard_tokens=shard_tokens)).select(is_kept)
        options = {"output": "hf", "mask_documents": True, "shuffle_documents": True, "seed": 7}
        dataset = tokmap.TokMapDataset(view, seq_len, stride=stride, **options)
        windows = tokmap.TokMapDataset(view, seq_len, mode="random", num_samples=20, **options)
        for epoch in (0, 3):
            expected = [masked(row, firsts) for row in blocks(shuffled(kept, 7, epoch), seq_len, stride)]
            for row in expected:
                row["labels"] = [-100 if label in untrained else label for label in row["labels"]]
            batch = tokmap.TokMapLoader(dataset, len(dataset), shuffle=False, arrays="numpy").batch(epoch)
            assert {key: rows.tolist() for key, rows in batch.items()} == {
                key: [row[key] for row in expected] for key in expected[0]
            }
            anywhere = blocks(shuffled(kept, 7, epoch), seq_len, 1)
            assert all(row in anywhere for row in tokmap.TokMapLoader(windows, 20).batch(epoch)["input_ids"].tolist())


geometries = st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(0, 12))  # batch size, ranks, steps


@pytest.mark.slow
@pytest.mark.parametrize("shuffle_documents", [False, True])
@fuzz(20, long=800)
@given(corpora(), shardings, st.integers(1, 6), st.lists(geometries, min_size=1, max_size=4), st.booleans())
def test_any_resumes_follow_one_stream_of_samples(shuffle_documents, corpus, shard_tokens, seq_len, legs, drop_last):
    expected = blocks(shuffled(corpus, 0, 0) if shuffle_documents else corpus, seq_len + 1, seq_len)
    assume(len(expected) >= 12)
    with written(corpus, shard_tokens) as path:
        dataset = tokmap.TokMapDataset(path, seq_len, shuffle_documents=shuffle_documents)
        whole = tokmap.TokMapLoader(dataset, len(expected), seed=5)
        assert Counter(map(tuple, whole.batch(0)[1].tolist())) == Counter(tuple(row[1:]) for row in expected)
        state, epoch, consumed, step = None, 0, 0, 0
        for batch_size, world, steps in legs:
            ranks = [
                tokmap.TokMapLoader(dataset, batch_size, seed=5, drop_last=drop_last, rank=rank, world_size=world)
                for rank in range(world)
            ]
            for loader in ranks if state else ():
                loader.load_state_dict(json.loads(json.dumps(state)))
            needed = batch_size * world if drop_last else 1
            for _ in range(steps):
                if len(expected) - consumed < needed:
                    epoch, consumed = epoch + 1, 0
                batches = [next(iter(loader))[1].tolist() for loader in ranks]
                assert len(set(map(len, batches))) == 1
                rows = [row for row in flat(batches) if row != [-100] * seq_len]
                assert rows == whole.batch(epoch)[1][consumed : consumed + batch_size * world].tolist()
                consumed, step = consumed + len(rows), step + 1
            if len(expected) - consumed < needed:
                epoch, consumed = epoch + 1, 0
            state = ranks[0].state_dict()
            assert all(loader.state_dict() == state and loader.step == step for loader in ranks)
