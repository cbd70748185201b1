"""What is the same for every format: names, vocabularies, boundaries and arguments."""

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

import tokmap
from tests.interop.layouts import IDS, ids, jtok, llmc, put, raw, streams, tree
from tests.support import TOKENIZER, documents
from tokmap.errors import TokMapError, UsageError
from tokmap.interop import convert_job


@pytest.mark.parametrize(
    ("values", "separators", "expected", "boundaries"),
    [
        ([5, 3, 6, 7, 3], {"eos": 3}, [[5, 3], [6, 7, 3]], "inferred"),
        ([3, 3, 5], {"eos": 3}, [[3], [3], [5]], "inferred"),
        ([5, 2, 6, 2], {"bos": 2}, [[5], [2, 6], [2]], "inferred"),
        ([2, 5, 3, 2, 6], {"bos": 2, "eos": 3}, [[2, 5, 3], [2, 6]], "inferred"),
        ([5, 3, 6], {"bos": 3, "eos": 3}, [[5, 3], [6]], "inferred"),
        ([5, 3, 6], {"tokenizer": TOKENIZER}, [[5, 3], [6]], "inferred"),
        ([5, 3, 6], {"tokenizer": TOKENIZER, "bos": "<eos>"}, [[5], [3, 6]], "inferred"),
        ([5, 3, 6], {"tokenizer": TOKENIZER, "eos": None}, [[5, 3, 6]], "none"),
        ([5, 3, 6], {"eos": 9}, [[5, 3, 6]], "none"),
        ([5, 3, 6], {}, [[5, 3, 6]], "none"),
    ],
)
def test_documents_are_inferred_from_separators_and_no_token_is_lost(
    tmp_path, values, separators, expected, boundaries
):
    tokmap.convert(put(tmp_path / "train.bin", jtok(values)), tmp_path / "cache", **separators)
    assert documents(tmp_path / "cache") == expected
    assert streams(tmp_path / "cache", "boundaries") == {"train/default": boundaries}


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.lists(st.lists(st.integers(2, 5), max_size=9), min_size=1, max_size=3).filter(any), st.integers(1, 4))
def test_inferred_documents_do_not_depend_on_where_files_and_chunks_end(tmp_path_factory, files, chunk):
    folder = tmp_path_factory.mktemp("cut")
    expected = []
    for number, values in enumerate(files):
        put(folder / f"in/part_{number}.bin", jtok(values))
        for value in values:
            if not expected or value == 2 or expected[-1][-1] == 3:
                expected.append([])
            expected[-1].append(value)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convert_job, "CHUNK_TOKENS", chunk)
        tokmap.convert(folder / "in", folder / "cache", bos=2, eos=3)
    assert documents(folder / "cache") == expected


def test_without_separators_each_file_is_a_document_and_files_are_in_numeric_order(tmp_path):
    for number in (10, 2, 1):
        put(tmp_path / f"in/shard{number}.bin", jtok([number, number]))
    tokmap.convert(tmp_path / "in", tmp_path / "cache")
    assert documents(tmp_path / "cache") == [[1, 1], [2, 2], [10, 10]]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["eval.bin", "test.bin", "train.bin"], {"train": [2], "test": [1], "val": [0]}),
        (["web_train_01.bin", "web_valid_00.bin"], {"train": [0], "val": [1]}),
        (["corpus.bin", "val.bin"], {"train": [0], "val": [1]}),
        (["holdout.bin", "train.bin"], {"train": [1], "holdout": [0]}),
        (["medieval.bin"], {"train": [0]}),
        (["train/a.bin", "validation/a.bin"], {"train": [0], "val": [1]}),
    ],
)
def test_names_decide_splits(tmp_path, names, expected):
    for number, name in enumerate(names):
        put(tmp_path / "in" / name, jtok([number]))
    summary = tokmap.convert(tmp_path / "in", tmp_path / "cache")
    assert {each.split: ids(tmp_path / "cache", each.split) for each in summary.streams} == expected


def test_split_and_source_rename_the_tokens_but_never_mix_splits(tmp_path):
    path = put(tmp_path / "in/train.bin", jtok(IDS))
    put(tmp_path / "in/val.bin", jtok([1]))
    tokmap.convert(path, tmp_path / "cache", split="extra", source="web")
    assert streams(tmp_path / "cache", "tokens") == {"extra/web": 11}
    with pytest.raises(UsageError, match="train, val, which split= would mix"):
        tokmap.convert(tmp_path / "in", tmp_path / "mixed", split="train")


def test_a_folder_of_several_formats_needs_a_choice_and_says_what_it_left(tmp_path):
    put(tmp_path / "in/train.bin", jtok(IDS))
    put(tmp_path / "in/more.ds", raw([1]))
    with pytest.raises(TokMapError, match=r"several formats \(datatrove, jtok\)"):
        tokmap.convert(tmp_path / "in", tmp_path / "cache")
    summary = tokmap.convert(tmp_path / "in", tmp_path / "cache", format="jtok")
    assert "not converted, though they look like tokens: more.ds" in summary.notes


def test_format_overrides_a_magic_that_is_really_two_ids(tmp_path):
    path = put(tmp_path / "train.bin", raw([21578, 19279, 7]))
    with pytest.raises(TokMapError, match="JTOK"):
        tokmap.convert(path, tmp_path / "cache")
    tokmap.convert(path, tmp_path / "cache", format="bin", dtype="uint16")
    assert ids(tmp_path / "cache") == [21578, 19279, 7]


def test_an_unrecorded_vocabulary_is_just_large_enough_and_the_summary_says_so(tmp_path):
    summary = tokmap.convert(put(tmp_path / "a.bin", jtok([70000, 1])), tmp_path / "cache")
    assert tokmap.open(tmp_path / "cache").vocab_size == 70001
    assert any("one more than the largest id" in note for note in summary.notes)


def test_a_tokenizer_without_an_eos_is_no_obstacle(tmp_path):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, unk_token="a"))
    tokmap.convert(put(tmp_path / "a.bin", llmc([1, 0])), tmp_path / "cache", tokenizer=tokenizer)
    assert tokmap.open(tmp_path / "cache").text(0) == "b a"


@pytest.mark.parametrize("bad", [600, 65536 + 5, -1])
def test_an_id_outside_the_vocabulary_is_refused_by_place_and_the_old_cache_stays(tmp_path, bad):
    tokmap.convert(put(tmp_path / "good.bin", jtok(IDS)), tmp_path / "cache")
    before = tree(tmp_path / "cache")
    path = put(tmp_path / "bad.bin", jtok([1] * 600_000 + [bad]))
    with pytest.raises(TokMapError, match=f"bad.bin, token 600,000: the id {bad:,} is outside"):
        tokmap.convert(path, tmp_path / "cache", tokenizer=TOKENIZER, overwrite=True, shard_tokens=200_000)
    assert tree(tmp_path / "cache") == before


def test_a_cache_is_replaced_only_on_request(tmp_path):
    tokmap.convert(put(tmp_path / "a.bin", jtok([1])), tmp_path / "cache")
    with pytest.raises(TokMapError, match="already holds a cache"):
        tokmap.convert(put(tmp_path / "b.bin", jtok([2])), tmp_path / "cache")
    tokmap.convert(tmp_path / "b.bin", tmp_path / "cache", overwrite=True)
    assert ids(tmp_path / "cache") == [2]
    with pytest.raises(TokMapError, match="is a tokmap cache already"):
        tokmap.convert(tmp_path / "cache", tmp_path / "again")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [("a.txt", b"words", "tokmap build"), ("a.bin", jtok([]), "holds no tokens"), ("gone.bin", None, "No such")],
)
def test_input_without_tokens_is_refused_and_leaves_no_folder(tmp_path, name, data, message):
    with pytest.raises(TokMapError, match=message):
        tokmap.convert(put(tmp_path / name, data) if data else tmp_path / name, tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    "wrong",
    [
        {"format": "tfrecord"},
        {"dtype": "uint16"},
        {"field": "ids"},
        {"format": "bin", "dtype": "float32"},
        {"vocab_size": 0},
        {"eos": "<eos>"},
        {"eos": -1},
        {"split": ""},
        {"shard_tokens": 0},
    ],
    ids=str,
)
def test_a_wrong_argument_is_a_usage_error(tmp_path, wrong):
    with pytest.raises(UsageError):
        tokmap.convert(put(tmp_path / "a.bin", jtok(IDS)), tmp_path / "cache", **wrong)
