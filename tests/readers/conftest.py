import numpy as np
import pytest

from tests.support import write_ids


@pytest.fixture(scope="session")
def counting(tmp_path_factory):
    """Makes a cache whose ids count up from `first`, so that a token tells where it is from."""

    def make(tokens, first=0, **options):
        docs = np.array_split(np.arange(first, first + tokens), max(tokens // 37, 1))
        return write_ids(tmp_path_factory.mktemp("cache"), docs, vocab_size=2**20, **options)

    return make


@pytest.fixture(scope="session")
def cache(counting):
    return counting(1001, shard_tokens=150)
