"""A span's hash depends on all its bytes, and on nothing else."""

import numpy as np

from tokmap.arrays import hash_spans


def test_spans_have_one_hash_exactly_if_they_hold_the_same_bytes():
    rng = np.random.default_rng(0)
    data = (rng.random(300) < 0.05).astype(np.uint8)  # mostly zeros, so that spans repeat and end like the padding
    starts, sizes = np.array([(start, size) for size in range(42) for start in range(301 - size)]).T
    order = rng.permutation(len(starts))
    starts, sizes = starts[order], sizes[order]
    spans = [data[start : start + size].tobytes() for start, size in zip(starts, sizes, strict=True)]
    hashes = hash_spans(data, starts, sizes)
    pairs = set(zip(spans, hashes.tolist(), strict=True))
    assert len(spans) > len(pairs) == len(set(spans)) == len(set(hashes.tolist()))
    for size in range(42):
        assert hash_spans(data, starts[sizes == size], size).tolist() == hashes[sizes == size].tolist()


def test_no_spans_have_no_hashes():
    none = np.empty(0, np.int64)
    assert [len(hash_spans(np.empty(0, np.uint8), none, sizes)) for sizes in (none, 24)] == [0, 0]
