import tracemalloc
import warnings

import numpy as np
import pytest
import torch

import tokmap
from tests.support import TOKENIZER, documents, encoded, litter, manifest, snapshot, texts, write_ids
from tokmap import TokMapError, TokMapWriter


@pytest.fixture
def existing(tmp_path):
    """A cache that must come through the test unchanged."""
    TokMapWriter(tmp_path, TOKENIZER).add_docs(texts(5))
    before = snapshot(tmp_path)
    yield tmp_path
    assert snapshot(tmp_path) == before


def test_text_and_ids_go_to_their_splits_and_sources(tmp_path):
    with TokMapWriter(tmp_path, TOKENIZER, shard_tokens=16, metadata={"run": [1]}) as writer:
        writer.add_docs(iter(["one", [7, 8], np.array([9], np.uint8), torch.tensor([5]), [], "two"]), source="a")
        writer.add_docs(texts(9), source="b")
        writer.add_docs(np.array([[1, 2], [3, 4]]), split="val")
        writer.add_docs(["three"], source="a")
    one, two, three = encoded(["one", "two", "three"])
    assert documents(tmp_path) == [one, [7, 8], [9], [5], [], two, three, *encoded(texts(9))]
    assert documents(tmp_path, "val") == [[1, 2], [3, 4]]
    assert tokmap.open(tmp_path).metadata == {"run": [1]}
    assert writer.summary.documents == 18


def test_modes_create_replace_and_append(tmp_path):
    writer = TokMapWriter(tmp_path, vocab_size=9, metadata={"a": 1})
    writer.add_docs([[1]])
    writer.add_docs([[2]])
    writer.close()
    write_ids(tmp_path, [[3]], vocab_size=9, mode="a", metadata={"b": 2})
    assert (documents(tmp_path), tokmap.open(tmp_path).metadata) == ([[1], [2], [3]], {"a": 1, "b": 2})
    (tmp_path / "notes.txt").write_text("mine")
    write_ids(tmp_path, [[4]], mode="w")
    assert (documents(tmp_path), litter(tmp_path)) == ([[4]], ["notes.txt"])


def test_the_bytes_do_not_depend_on_how_documents_were_batched(tmp_path):
    docs = [[1] * (n % 5) for n in range(40)]
    write_ids(tmp_path / "once", docs, shard_tokens=5)
    with TokMapWriter(tmp_path / "singly", vocab_size=60_000, shard_tokens=5) as writer:
        for document in docs:
            writer.add_docs([document])
    assert snapshot(tmp_path / "once") == snapshot(tmp_path / "singly")


def test_a_buffer_that_the_caller_reuses_is_copied(tmp_path):
    def refilled():
        buffer = np.zeros(2, np.int64)
        for value in (1, 2):
            buffer[:] = value
            yield buffer

    assert documents(write_ids(tmp_path, refilled())) == [[1, 1], [2, 2]]


@pytest.mark.parametrize(
    ("docs", "message"),
    [
        ([[1], [2, -1]], "document 1, position 1: the id -1 is negative"),
        ([[600]], "id 600 is beyond the vocabulary of 600"),
        ([np.array([2**63 + 5], np.uint64)], "id 9223372036854775813 is beyond"),
        ([[2**70]], "not an integer id"),
        ([[1, 2.5]], "holds 2.5"),
        ([np.ones(2)], "not an integer"),
        ([[True]], "holds True"),
        ([["a", "b"]], "holds 'a'"),
        ([1, 2], "pass \\[ids\\]"),
        ([None], "not None"),
        ([b"bytes"], "Decode it"),
        ([{"body": "a"}], "mapping with no text.*\\(keys: body\\)"),
        ("a bare string", "pass \\[text\\]"),
        ([], "no documents"),
    ],
)
@pytest.mark.parametrize("mode", ["w", "a"])
def test_bad_documents_are_refused(existing, docs, message, mode):
    with pytest.raises(TokMapError, match=message):
        TokMapWriter(existing, TOKENIZER, mode=mode).add_docs(docs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": TOKENIZER}, 'already holds a cache.*mode="w"'),
        ({"tokenizer": TOKENIZER, "mode": "a", "bos": "<bos>"}, "same tokenizer, bos, eos"),
        ({"tokenizer": TOKENIZER, "mode": "a", "parse_special": True}, "parse_special"),
        ({"vocab_size": 700, "mode": "a"}, "different vocabularies"),
        ({"vocab_size": 600, "mode": "w"}, "text needs a tokenizer"),
        ({"mode": "w"}, "give vocab_size"),
        ({"tokenizer": TOKENIZER, "mode": "r"}, "mode must be"),
        ({"tokenizer": TOKENIZER, "mode": "w", "metadata": {"when": object()}}, "JSON"),
    ],
)
def test_bad_arguments_are_refused(existing, options, message):
    with pytest.raises(TokMapError, match=message):
        TokMapWriter(existing, **options).add_docs(["text"])


def test_appending_with_another_tokenizer_is_refused(existing, gpt2_json):
    with pytest.raises(TokMapError, match="different vocabularies"):
        TokMapWriter(existing, gpt2_json, mode="a").add_docs(["text"])


def test_a_second_writer_is_refused(tmp_path):
    with TokMapWriter(tmp_path, vocab_size=9) as first:
        first.add_docs([[1]])
        for _ in range(2):  # a refused writer must not take the lock file with it
            with pytest.raises(TokMapError, match="another writer"):
                write_ids(tmp_path, [[2]], mode="w")
    assert documents(tmp_path) == [[1]]


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(TokMapError, match="other files \\(thesis.tex\\)"):
        write_ids(tmp_path, [[1]], mode="w")
    assert snapshot(tmp_path) == {"thesis.tex": b"mine"}


@pytest.mark.parametrize("error", [OSError("mine"), KeyboardInterrupt()])
def test_the_users_own_exception_passes_through_and_commits_nothing(existing, error):
    def failing():
        yield "text"
        raise error

    with pytest.raises(type(error)) as caught, TokMapWriter(existing, TOKENIZER, mode="w") as writer:
        writer.add_docs(texts(5))  # the very shard that the cache has
        writer.add_docs(failing())
    assert caught.value is error


def test_a_call_that_failed_half_way_cannot_be_committed_by_catching_its_error(existing):
    with pytest.raises(TokMapError, match="part of the way"), TokMapWriter(existing, TOKENIZER, mode="a") as writer:
        with pytest.raises(TokMapError, match="negative"):
            writer.add_docs(["fine", [-1]])
        writer.add_docs(["more"])


def test_a_call_that_wrote_nothing_can_be_caught(tmp_path):
    with TokMapWriter(tmp_path, vocab_size=9) as writer:
        with pytest.raises(TokMapError):
            writer.add_docs([[9]])
        writer.add_docs([[8]])
    assert documents(tmp_path) == [[8]]


def test_many_tiny_commits_earn_one_warning(tmp_path):
    writer = TokMapWriter(tmp_path, vocab_size=9)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(25):
            writer.add_docs([[1]])
    assert ["with TokMapWriter" in str(warning.message) for warning in caught] == [True]


@pytest.mark.slow
def test_memory_stays_flat_as_the_corpus_grows(tmp_path):
    def peak(count):
        tracemalloc.start()
        write_ids(tmp_path / str(count), (np.ones(10_000, np.int64) for _ in range(count)))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(6000) < 1.2 * peak(600)


def test_merge_joins_sources_and_splits_without_changing_its_inputs(tmp_path):
    for name, seed in (("a", 1), ("b", 2)):
        with TokMapWriter(tmp_path / name, TOKENIZER, shard_tokens=50) as writer:
            writer.add_docs(texts(5, seed))
            writer.add_docs(texts(2, seed), split="val", source=name)
    before = snapshot(tmp_path / "a")
    tokmap.merge([tmp_path / "a", tmp_path / "b"], tmp_path / "both")
    assert documents(tmp_path / "both") == encoded(texts(5, 1) + texts(5, 2))
    assert tokmap.open(tmp_path / "both", "val", "b").text(1) == texts(2, 2)[1]
    assert manifest(tmp_path / "both")["tokenizer"] == manifest(tmp_path / "a")["tokenizer"]
    assert snapshot(tmp_path / "a") == before
    for target, message in (("both", "overwrite"), ("a", "one of the inputs")):
        with pytest.raises(TokMapError, match=message):
            tokmap.merge([tmp_path / "a", tmp_path / "b"], tmp_path / target)


def test_merge_refuses_other_vocabularies_and_damaged_shards(tmp_path):
    a, b = write_ids(tmp_path / "a", [[1]], vocab_size=9), write_ids(tmp_path / "b", [[1]], vocab_size=10)
    with pytest.raises(TokMapError, match="different vocabularies"):
        tokmap.merge([a, b], tmp_path / "both")
    shard = next(a.glob("*.tokmap"))
    shard.write_bytes(shard.read_bytes()[:4096] + b"\2" + shard.read_bytes()[4097:])
    with pytest.raises(TokMapError, match="damaged"):
        tokmap.merge([a], tmp_path / "both")
    assert not (tmp_path / "both").exists()
