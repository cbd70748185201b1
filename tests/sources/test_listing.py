"""Which files a build reads, when several paths or sources reach them or their names speak of splits."""

import gzip
import os
import shutil
import zipfile
from pathlib import Path

import pytest

import tokmap
from tests.support import TOKENIZER, documents, encoded, snapshot, write_jsonl
from tokmap import Source, TokMapError


@pytest.fixture(autouse=True)
def splits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("d")
    for name in ("train", "val"):
        write_jsonl(Path(f"d/{name}.jsonl"), [{"text": f"{name} {n}", "title": "t", "n": n} for n in range(2)])


TRAIN, VAL = ["train 0", "train 1"], ["val 0", "val 1"]


def build(sources, expected=None, **options):
    """Checks the training texts, and gives the notes."""
    summary = tokmap.build("out", sources, tokenizer=TOKENIZER, workers=1, **options)
    assert expected is None or documents("out") == encoded(expected)
    return " ".join(summary.notes)


def pack(name, data=None):
    Path(f"{name}.gz").write_bytes(gzip.compress(data or Path(name).read_bytes()))


@pytest.mark.parametrize("given", ["d", "d/*.jsonl", ["d/train.jsonl", "./d/val.jsonl"]])
@pytest.mark.parametrize("name", ["default", "other"])
def test_a_validation_file_is_left_out_of_training(given, name):
    sources = {"default": [Source(given)]}
    sources.setdefault(name, []).append(Source(os.path.abspath("d/val.jsonl"), split="val"))
    assert "val.jsonl (given for the split 'val')" in build(sources, TRAIN)
    assert documents("out", "val") == encoded(VAL)


def test_so_is_its_compressed_copy():
    pack("d/val.jsonl")
    build([Source("d"), Source("d/val.jsonl.gz", split="val")], TRAIN)


def test_training_that_is_left_with_no_file_is_refused():
    with pytest.raises(TokMapError, match="every file of the split 'train' is also given for 'val'"):
        build([Source("d/val.jsonl"), Source("d", split="val")])
    assert not os.path.exists("out")


@pytest.mark.parametrize(
    ("train", "val", "expected", "is_noted"),
    [
        ({"where": "n == 0"}, {"where": "n == 1"}, ["val 0"], False),
        ({"field": "title"}, {}, ["t", "t"], False),
        ({}, {"where": "n == 1"}, VAL, True),
        ({"max_tokens": 1}, {}, ["val 0"], True),
    ],
)
def test_sources_that_ask_for_other_rows_each_read_the_file(train, val, expected, is_noted):
    said = build([Source("d/val.jsonl", **train), Source("d/val.jsonl", split="val", **val)], expected)
    assert ("both read d/val.jsonl" in said) == is_noted


@pytest.mark.filterwarnings("error")
def test_sources_of_one_name_read_a_file_once_and_those_of_two_names_say_that_both_do():
    assert "second time" in build([Source("d"), Source("d/train.jsonl")], TRAIN + VAL)
    assert "both read d/train.jsonl" in build({"a": "d", "b": "d/train.jsonl"}, TRAIN + VAL + TRAIN, overwrite=True)


def test_files_that_go_into_another_split_than_they_say_are_named():
    assert "'train' takes files whose names say validation (val.jsonl)" in build("d", TRAIN + VAL)
    said = build([Source("d/val.jsonl"), Source("d/train.jsonl", split="val")], overwrite=True)
    assert "say validation (d/val.jsonl)" in said
    assert "say train (d/train.jsonl)" in said
    assert not build([Source("d/train.jsonl"), Source("d/val.jsonl", split="dev")], overwrite=True)


def test_a_compressed_file_is_left_out_only_if_it_is_a_copy():
    pack("d/train.jsonl")
    pack("d/val.jsonl", b'{"text": "other"}\n')
    said = build("d", [*TRAIN, *VAL, "other"])
    assert "train.jsonl.gz (a copy" in said
    assert "extensions differ: val.jsonl, val.jsonl.gz" in said


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_beside_its_unpacked_files_is_left_out(kind):
    shutil.move(shutil.make_archive("download", kind, ".", "d"), "d")
    assert "unpacked beside it" in build("d", TRAIN + VAL)


def test_a_chained_url_takes_globs_on_both_sides():
    for name in ("train", "val"):
        with zipfile.ZipFile(f"{name}.zip", "w") as archive:
            archive.write(f"d/{name}.jsonl")
            archive.writestr("__MACOSX/d/a.jsonl", "junk")
    build("zip://**/*.jsonl::*.zip", TRAIN + VAL)


def test_a_broken_link_is_an_error_only_if_it_would_be_read():
    os.symlink("gone", "d/.#train.jsonl")
    os.symlink("gone", "d/photo.png")
    build("d", TRAIN + VAL)
    os.symlink("gone", "d/more.jsonl")
    with pytest.raises(TokMapError, match="more.jsonl: No such file"):
        build("d", overwrite=True)


@pytest.mark.slow
def test_a_saved_dataset_gives_each_row_once_and_must_be_whole():
    import datasets

    datasets.Dataset.from_dict({"text": TRAIN}).save_to_disk("saved", num_shards=2)
    datasets.load_from_disk("saved").map(lambda row: row, cache_file_name="saved/mapped.arrow").shuffle(seed=0)
    build("saved", TRAIN)
    os.remove("saved/data-00001-of-00002.arrow")
    with pytest.raises(TokMapError, match="data-00001-of-00002.arrow: missing, though state.json lists it"):
        build("saved", overwrite=True)


def test_a_file_that_moves_to_another_partition_has_changed():
    os.renames("d/train.jsonl", "t/lang=en/a.jsonl")
    build("t")
    os.rename("t/lang=en", "t/lang=de")
    with pytest.raises(TokMapError, match="lang=de/a.jsonl is a new input"):
        build("t")


@pytest.mark.parametrize("status", [403, 503, 404])
def test_only_not_found_takes_the_fallback(web, status):
    web.trouble = lambda request: status
    source = Source(f"{web.url}/a.jsonl?sig=secret", fallback=Source("d/train.jsonl"))
    if status == 404:
        assert "the fallback was used" in build(source, TRAIN)
        assert not any(b"secret" in data for data in snapshot("out").values())
    else:
        with pytest.raises(TokMapError, match=f"a.jsonl: status {status}") as error:
            build(source)
        assert "secret" not in str(error.value)


def test_a_file_whose_change_cannot_be_seen_is_reused_only_with_a_warning(web, recwarn):
    url = web.serve(Path("d")) + "/train.jsonl"
    web.etags = False
    build(f"{url}?sig=secret", TRAIN)
    assert not any(b"secret" in data for data in snapshot("out").values())
    with pytest.warns(UserWarning, match=f"a change to {url} cannot be detected.*--overwrite"):
        assert "cannot be detected" in build(f"{url}?sig=renewed")
    build(Source(url, version=1), overwrite=True)
    assert "cannot be detected" not in build(Source(url, version=1))


def test_nor_is_unfinished_work_on_it_continued(web):
    web.etags = False
    web.files = {"/a.jsonl": b'{"text": "old"}\n' * 9 + b'{"text": 12345}\n'}
    with pytest.raises(TokMapError, match="line 10"):
        build(f"{web.url}/a.jsonl", shard_tokens=4)
    web.files = {"/a.jsonl": b'{"text": "new"}\n' * 10}
    build(f"{web.url}/a.jsonl", ["new"] * 10, shard_tokens=4)
