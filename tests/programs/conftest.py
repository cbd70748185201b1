import pytest

import tokmap
from tests.support import TOKENIZER, texts


@pytest.fixture
def cache(tmp_path):
    """Enough for six steps of 12 samples of 16 tokens."""
    return tokmap.build(tmp_path / "cache", iter(texts(35)), tokenizer=TOKENIZER).path
