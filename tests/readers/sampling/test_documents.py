"""One document in each row."""

import pickle

import pytest

import tokmap
from tests.support import write_ids
from tokmap import Curriculum, Mixture, Stage, TokMapDataset, TokMapError, TokMapLoader

SOURCES = {"a": [[1, 2, 3], [4, 5, 6, 7], [*range(10, 19)]], "b": [[20], [21, 22]]}
SHORT = [[100 * number + at for at in range(2 + number % 5)] for number in range(1, 41)]


@pytest.fixture
def path(tmp_path):
    return write_ids(tmp_path / "cache", SOURCES)


def unpadded(batches):
    return [[label for label in row if label != -100] for batch in batches for row in batch["labels"].tolist()]


def rows(cache, **options):
    dataset = TokMapDataset(cache, 4, mode="documents", output="hf", **options)
    return unpadded(TokMapLoader(pickle.loads(pickle.dumps(dataset)), 1, shuffle=False))


def test_rows_are_in_stored_order_and_overlong_is_as_for_packed_rows(path):
    before, after = SOURCES["a"][:2], SOURCES["b"]
    assert rows(path) == [*before, [10, 11, 12, 13], [14, 15, 16, 17], [18], *after]
    with pytest.warns(UserWarning, match="1 of 5 documents .* truncated"):
        assert rows(path, overlong="truncate") == [*before, [10, 11, 12, 13], *after]
    with pytest.warns(UserWarning, match="1 of 5 documents .* dropped"):
        assert rows(path, overlong="drop") == [*before, *after]
    with pytest.raises(TokMapError, match="source 'a' .* longest has 9"):
        rows(path, overlong="raise")
    assert rows(tokmap.open(path).select([0, 4])) == [[1, 2, 3], [21, 22]]


def test_padding_and_masked_tokens_are_no_targets_and_a_masked_document_is_not_split(tmp_path, recwarn):
    path = write_ids(tmp_path, [{"input_ids": [5, 6, 7, 9], "mask": [0, 0, 1, 1]}], eos=9)
    row = TokMapDataset(path, 6, mode="documents", mask_documents=True)[0]
    assert [part.tolist() for part in row] == [[5, 6, 7, 9, 9, 9], [-100, 7, 9, -100, -100, -100], [0, 1, 2, 3, 0, 1]]
    assert not recwarn
    with pytest.raises(TokMapError, match="part a reply from its prompt"):
        TokMapDataset(path, 2, mode="documents")


def test_a_stage_and_a_mixture_serve_each_document_once_and_resume(tmp_path):
    path = write_ids(tmp_path, SHORT)
    stages = [Stage("a", 8, mode="documents", tokens=8 * 12), Stage("a", 8, mode="documents", tokens=8 * 28)]
    assert repr(stages[0]) == "<Stage a: seq_len 8 documents, a 100%>"
    dataset = TokMapDataset(path, 8, mode="documents", output="hf")
    for data in (Curriculum({"a": path}, stages, output="hf"), Mixture(dataset)):
        loader, resumed = TokMapLoader(data, 4), TokMapLoader(data, 2)
        served = unpadded(loader)
        assert sorted(served) == SHORT != served
        assert [SHORT[place.documents[0]] for place in loader.locate(0)] == served[:4]
        resumed.load_state_dict(loader.state_dict(step=2))
        assert unpadded(resumed) == served[8:]


def test_packed_rows_and_single_documents_never_pass_for_each_other(tmp_path):
    path = write_ids(tmp_path, SHORT)
    stages = [Stage("a", 8, mode="packed", tokens=8 * 4), Stage("a", 8, mode="documents")]
    assert sorted(unpadded(TokMapLoader(Curriculum({"a": path}, stages, output="hf"), 4))[4:]) == SHORT
    packed, single = (TokMapLoader(TokMapDataset(path, 8, mode=mode), 4) for mode in ("packed", "documents"))
    with pytest.raises(TokMapError, match="mode was 'packed'"):
        single.load_state_dict(packed.state_dict())
