import pytest

import tokmap


@pytest.fixture
def path(tmp_path):
    """Document `n` holds the id `n`, and has that as `id` and `u<n>` as `url`. The last two are for validation."""
    with tokmap.TokMapWriter(tmp_path / "cache", vocab_size=99, shard_tokens=5) as writer:
        for split, source, numbers in (("train", "a", range(4)), ("train", "b", range(4, 7)), ("val", "a", (7, 8))):
            rows = [{"input_ids": [number] * 2, "id": number, "url": f"u{number}"} for number in numbers]
            writer.add_docs(rows, split=split, source=source, keep=["id", "url"])
    return tmp_path / "cache"
