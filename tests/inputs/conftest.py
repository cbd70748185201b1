import itertools

import pytest

import tokmap
from tests.sources.conftest import read  # noqa: F401
from tests.support import TOKENIZER


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Builds a cache in an empty working folder, and gives its training texts and its notes as one text."""
    monkeypatch.chdir(tmp_path)
    numbers = itertools.count()

    def build(sources, path=None, **options):
        path = path or f".cache{next(numbers)}"
        build.summary = tokmap.build(path, sources, tokenizer=TOKENIZER, workers=1, engine="reference", **options)
        cache = tokmap.open(path)
        return [cache.text(index) for index in range(len(cache))], " ".join(build.summary.notes)

    return build
