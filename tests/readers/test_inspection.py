import dataclasses
import json

import pytest

import tokmap
from tests.support import GOLDEN, run, write_ids


@pytest.mark.slow
@pytest.mark.parametrize("command", ["info", "verify"])
def test_the_record_is_what_the_command_prints(command):
    path = GOLDEN / "v1-built-val"
    record = getattr(tokmap, command)(path)
    assert json.loads(json.dumps(dataclasses.asdict(record))) == json.loads(run(command, path, "--json").stdout)
    assert getattr(tokmap, command)(tokmap.open(path, "val")) == record


def test_info_counts_tokens_documents_and_lengths(tmp_path):
    facts = tokmap.info(write_ids(tmp_path, {"a": [[1], [2, 3, 4]], "b": [[5, 6]]}, shard_tokens=3))
    assert (facts.tokens, facts.documents, facts.shards, facts.tokenizer.vocab_size) == (6, 3, 3, 60_000)
    assert [(stream.source, stream.tokens) for stream in facts.streams] == [("a", 4), ("b", 2)]
    assert [(one.min, one.max, one.documents) for one in facts.histogram] == [(1, 1, 1), (2, 3, 2)]


def test_verify_raises_with_every_bad_file(tmp_path):
    missing, damaged, whole = write_ids(tmp_path, [range(9)], shard_tokens=3).glob("*.tokmap")
    missing.unlink()
    damaged.write_bytes(damaged.read_bytes()[:-1])
    with pytest.raises(tokmap.TokMapError) as error:
        tokmap.verify(tmp_path)
    assert [file.name in str(error.value) for file in (missing, damaged, whole)] == [True, True, False]
