import itertools

import pytest

import tokmap
from tokmap.errors import TokMapError


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def convert(tmp_path):
    """Converts into a new cache, and gives its path and its notes as one text."""
    numbers = itertools.count()

    def run(path, **options):
        summary = tokmap.convert(path, tmp_path / f"cache{next(numbers)}", **options)
        return summary.path, "\n".join(summary.notes)

    return run


@pytest.fixture
def refused(tmp_path):
    def check(path, message, **options):
        with pytest.raises(TokMapError, match=message):
            tokmap.convert(path, tmp_path / "refused", **options)
        assert not (tmp_path / "refused").exists()

    return check
