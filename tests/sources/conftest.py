import itertools

import pytest

import tokmap
from tests.support import TOKENIZER


@pytest.fixture
def read(tmp_path):
    """Builds a cache from one source, and gives back its texts and what was skipped."""
    numbers = itertools.count()

    def read(path=None, shard_tokens=2**20, **options):
        out = tmp_path / f".cache{next(numbers)}"
        source = tokmap.Source(path, **options)
        summary = tokmap.build(out, source, tokenizer=TOKENIZER, shard_tokens=shard_tokens, workers=1)
        cache = tokmap.open(out)
        read.summary, read.skipped = summary, summary.streams[0].skipped
        return [cache.text(index) for index in range(len(cache))]

    return read
