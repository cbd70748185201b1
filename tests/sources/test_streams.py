"""Hub datasets, through the real `load_dataset(streaming=True)` on local files, and live objects."""

import pytest

import tokmap
from tests.support import TOKENIZER, documents, encoded, manifest, texts, write_jsonl
from tokmap import Source, TokMapError

pytestmark = pytest.mark.usefixtures("impatient")

TEXTS = texts(60)


@pytest.fixture
def datasets(monkeypatch):
    """The library, kept off the network. It takes seconds to import, so the tests that use it are slow."""
    import datasets

    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    return datasets


@pytest.fixture
def repository(tmp_path, datasets):
    """Laid out as on the hub, with two configs."""
    folder = tmp_path / "repository"
    for part in ("en", "de"):
        (folder / part).mkdir(parents=True)
    for number in range(3):
        write_jsonl(folder / "en" / f"train-{number}.jsonl", TEXTS[20 * number :][:20])
    write_jsonl(folder / "en" / "test-0.jsonl", ["held out"])
    write_jsonl(folder / "de" / "train-0.jsonl", ["hallo"])
    configs = "".join(f"- config_name: {name}\n  data_dir: {name}\n" for name in ("en", "de"))
    (folder / "README.md").write_text(f"---\nconfigs:\n{configs}---\n")
    return folder


@pytest.mark.slow
def test_a_dataset_streams_by_config_split_and_folder(repository, read):
    assert read(hub=repository, config="en") == TEXTS
    assert read(hub=repository, config="en", hub_split="test") == ["held out"]
    with pytest.raises(TokMapError, match="repository: .*'fr'"):
        read(hub=repository, config="fr")
    (repository / "README.md").unlink()
    assert read(hub=repository, data_dir="de") == ["hallo"]


@pytest.mark.slow
def test_its_files_are_shared_among_workers_and_watched_for_changes(repository, tmp_path):
    def build():
        return tokmap.build(tmp_path / "out", Source(hub=repository, config="en"), tokenizer=TOKENIZER, workers=2)

    assert (build().reused, build().reused, documents(tmp_path / "out")) == (False, True, encoded(TEXTS))
    write_jsonl(repository / "en" / "train-1.jsonl", ["edited"])
    with pytest.raises(TokMapError, match="train-1.jsonl has changed"):
        build()


@pytest.mark.slow
def test_a_dropped_hub_stream_loses_and_repeats_nothing(datasets, repository, read, monkeypatch):
    honest, drops = datasets.IterableDataset.__iter__, [13, 2, 7]

    def dropping(self):
        for number, row in enumerate(honest(self)):
            if drops and number == drops[-1]:
                raise ConnectionResetError(drops.pop())
            yield row

    monkeypatch.setattr(datasets.IterableDataset, "__iter__", dropping)
    assert (read(hub=repository, config="en"), drops) == (TEXTS, [])


@pytest.mark.slow
def test_live_datasets_and_iterables(datasets, read):
    dataset = datasets.Dataset.from_dict({"body": TEXTS, "n": range(60)})
    assert read(dataset, field="body", where="n < 5") == TEXTS[:5]
    assert read(dataset.to_iterable_dataset(), field="body") == TEXTS
    assert read(iter(TEXTS)) == read([{"text": text} for text in TEXTS]) == TEXTS
    with pytest.raises(TokMapError, match="one split of a dataset"):
        Source(datasets.DatasetDict(train=dataset))
    with pytest.raises(TokMapError, match="iter\\(texts\\)"):
        read(TEXTS)


def test_a_stream_that_comes_back_different_is_not_continued(read):
    class Unstable:
        attempts = 0

        def __iter__(self):
            self.attempts += 1
            yield from texts(5, seed=self.attempts)
            raise TimeoutError

    with pytest.raises(TokMapError, match="gave other rows"):
        read(Unstable())


def failing(after):
    yield from TEXTS[:after]
    raise ConnectionError("mine")


def test_a_fallback_is_used_only_before_the_first_document_and_is_recorded(tmp_path, read):
    spare = Source(write_jsonl(tmp_path / "spare.jsonl", [{"content": "spare"}]), field="content")
    for first in (tmp_path / "absent.jsonl", spare.path, failing(after=0)):
        assert read(first, fallback=spare) == ["spare"]
        assert "the fallback was used" in manifest(read.summary.path)["build"]["notes"][0]
    assert read(iter(TEXTS), fallback=spare) == TEXTS
    with pytest.raises(ConnectionError, match="mine"):
        read(failing(after=1), fallback=spare)
    with pytest.raises(TokMapError, match="(?s)first.txt.*fallback failed too.*second.txt"):
        read("first.txt", fallback=Source("second.txt"))


@pytest.mark.slow
def test_tables_and_whole_datasets_are_not_taken_for_documents(datasets, tmp_path):
    dataset = datasets.Dataset.from_dict({"text": TEXTS})
    splits = datasets.DatasetDict(train=dataset, test=dataset)
    splits.save_to_disk(tmp_path / "saved")
    for given in (dataset.to_pandas(), splits, tmp_path / "saved"):
        with pytest.raises(TokMapError, match="one split|one of its folders"):
            tokmap.build(tmp_path / "out", given, tokenizer=TOKENIZER)
    with pytest.raises(TokMapError, match="one column"):
        tokmap.TokMapWriter(tmp_path / "out", TOKENIZER).add_docs(dataset.to_pandas())
    tokmap.build(tmp_path / "out", tmp_path / "saved" / "train", tokenizer=TOKENIZER)
    assert documents(tmp_path / "out") == encoded(TEXTS)
