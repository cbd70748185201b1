import json
import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest

import tokmap
from tests.encoders.vocabularies import needs_0x
from tests.interop.layouts import DOCS, IDS, ids, jtok, llmc, put, raw, tree
from tests.support import TOKENIZER, documents, write_ids
from tokmap.errors import TokMapError, UsageError
from tokmap.interop import export_job
from tokmap.interop.formats import llmc as llmc_module
from tokmap.interop.formats import npy as npy_module

KEEP_DOCUMENTS = ["megatron", "datatrove", "hf", "parquet"]
FORMATS = {name: {} for name in ("bin", "jtok", "llmc", *KEEP_DOCUMENTS)} | {"npy": {"seq_len": 1}}
CODE, VAL = [[20, 21, 22, 23, 3], []], [[30, 31, 32, 33, 34, 3]]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    path = tmp_path_factory.mktemp("cache")
    with tokmap.TokMapWriter(path, vocab_size=600, eos=3, shard_tokens=4) as writer:
        writer.add_docs(DOCS, source="web")
        writer.add_docs(CODE, source="code")
        writer.add_docs(VAL, split="val", source="web")
    return path


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_converts_back_to_the_same_tokens(tmp_path, monkeypatch, cache, format):
    monkeypatch.setattr(export_job, "_CHUNK_TOKENS", 5)
    summary = tokmap.export(cache, tmp_path / "out", format=format, **FORMATS[format])
    assert (summary.tokens, summary.documents) == (22, 7)
    tokmap.convert(tmp_path / "out", tmp_path / "back")
    assert (ids(tmp_path / "back"), ids(tmp_path / "back", "val")) == (IDS + CODE[0], VAL[0])
    if format in KEEP_DOCUMENTS:
        assert documents(tmp_path / "back") == DOCS + CODE


@pytest.mark.parametrize("format", FORMATS)
def test_ids_beyond_uint16_are_exported_whole(tmp_path, format):
    path = write_ids(tmp_path / "cache", [[65536, 7]], vocab_size=65537)
    tokmap.export(path, tmp_path / "out", format=format, **FORMATS[format])
    tokmap.convert(tmp_path / "out", tmp_path / "back")
    assert ids(tmp_path / "back") == [65536, 7]


def test_bin_comes_with_a_meta_json(tmp_path, cache):
    tokmap.export(cache, tmp_path, format="bin")
    assert (tmp_path / "val.bin").read_bytes() == raw(VAL[0])
    assert json.loads((tmp_path / "meta.json").read_text()) == {
        "tokenizer": None,
        "vocab_size": 600,
        "bos_id": None,
        "eos_id": 3,
        "dtype": "uint16",
        "total_tokens": 22,
        "train_tokens": 16,
        "val_tokens": 6,
        "sources": ["web", "code"],
    }


@pytest.mark.parametrize(("given", "offset"), [(None, 1), (0, 0), (70000, 70000)])
def test_jtok_adds_its_offset(tmp_path, cache, given, offset):
    tokmap.export(cache, tmp_path, format="jtok", split="val", offset=given)
    assert tree(tmp_path) == {"val.bin": jtok(VAL[0], offset)}


def test_llmc_is_cut_into_shards_with_a_header_each(tmp_path, monkeypatch, cache):
    monkeypatch.setattr(llmc_module, "SHARD_TOKENS", 4)
    tokmap.export(cache, tmp_path / "a", format="llmc", split="val")
    assert tree(tmp_path / "a") == {"val_000000.bin": llmc(VAL[0][:4]), "val_000001.bin": llmc(VAL[0][4:])}
    monkeypatch.undo()
    tokmap.export(cache, tmp_path / "b", format="llmc", source="code", dtype="uint32")
    assert tree(tmp_path / "b") == {"train_000000.bin": llmc(CODE[0], 20240801, 7, "<u4")}


def test_npy_blocks_never_span_sources_and_leftovers_are_counted(tmp_path, monkeypatch, cache):
    monkeypatch.setattr(npy_module, "SHARD_TOKENS", 7)
    summary = tokmap.export(cache, tmp_path, format="npy", seq_len=3)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    shards = [np.load(tmp_path / shard["path"]).tolist() for shard in manifest["train_shards"]]
    assert shards == [[[5, 6, 7], [3, 8, 3]], [[9, 10, 11]], [[20, 21, 22]]]
    assert np.load(tmp_path / "eval_00000.npy").tolist() == [[30, 31, 32], [33, 34, 3]]
    assert manifest["leftover_tokens_by_category"] == {"web": 2, "code": 2}
    assert [(each.tokens, each.skipped) for each in summary.streams] == [
        (9, {"leftover tokens": 2}),
        (3, {"leftover tokens": 2}),
        (6, {}),
    ]


def test_datasets_and_pyarrow_read_our_exports(tmp_path, cache):
    from datasets import load_from_disk

    tokmap.export(cache, tmp_path / "all", format="hf")
    tokmap.export(cache, tmp_path / "one", format="hf", split="val")
    tokmap.export(cache, tmp_path / "parquet", format="parquet")
    both = load_from_disk(tmp_path / "all")
    assert {name: each[:]["input_ids"] for name, each in both.items()} == {"train": DOCS + CODE, "val": VAL}
    assert load_from_disk(tmp_path / "one").map(lambda row: {"n": len(row["input_ids"])})[0]["n"] == 6
    assert pq.read_table(tmp_path / "parquet/train.parquet").to_pydict() == {"input_ids": DOCS + CODE}


def test_nanogpt_gets_its_characters_back_and_is_told_of_any_other_vocabulary(tmp_path, cache):
    itos = dict(enumerate("\n aé🎭"))
    meta = {"vocab_size": 5, "itos": itos, "stoi": {text: at for at, text in itos.items()}}
    put(tmp_path / "in/train.bin", raw([4, 3, 2, 1, 0]))
    put(tmp_path / "in/meta.pkl", pickle.dumps(meta))
    tokmap.convert(tmp_path / "in", tmp_path / "characters", dtype="uint16")
    tokmap.export(tmp_path / "characters", tmp_path / "a", format="bin")
    assert pickle.loads((tmp_path / "a/meta.pkl").read_bytes()) == meta
    assert "give it vocab_size=600" in str(tokmap.export(cache, tmp_path / "b", format="bin"))


def test_a_datatrove_export_holds_a_local_tokenizer_with_its_eos(tmp_path):
    cache = tokmap.build(tmp_path / "cache", iter(["Some text."]), tokenizer=TOKENIZER).path
    tokmap.export(cache, tmp_path / "out", format="datatrove")
    config = json.loads((tmp_path / "out/tokenizer/tokenizer_config.json").read_text())
    assert config["eos_token"] == "<eos>"


@needs_0x
@pytest.mark.slow
def test_transformers_loads_the_tokenizer_that_a_datatrove_export_names(tmp_path, cache):
    from transformers import AutoTokenizer

    with tokmap.TokMapWriter(tmp_path / "cache", tokenizer=TOKENIZER) as writer:
        writer.add_docs(["Some text."])
    for _ in range(2):
        tokmap.export(tmp_path / "cache", tmp_path / "out", format="datatrove", overwrite=True)
    name, _ = (tmp_path / "out/train/00000.ds.metadata").read_text().splitlines()[0].split("|")
    loaded = AutoTokenizer.from_pretrained(name)
    assert [*loaded.encode("Some text.", add_special_tokens=False), loaded.eos_token_id] == ids(tmp_path / "cache")
    assert "put a hub name or a folder there" in str(tokmap.export(cache, tmp_path / "none", format="datatrove"))


def test_an_open_cache_exports_its_own_split_and_source(tmp_path, cache):
    tokmap.export(tokmap.open(cache, source="web"), tmp_path, format="jtok")
    assert tree(tmp_path) == {"train.bin": jtok(IDS)}


@pytest.mark.parametrize("format", FORMATS)
def test_names_in_a_manifest_never_lead_outside_the_export(tmp_path, format):
    with tokmap.TokMapWriter(tmp_path / "cache", vocab_size=9) as writer:
        for name in ("..", "../../../escape", str(tmp_path / "absolute"), "a\\b"):
            writer.add_docs([[1]], split=name[-60:], source=name[-60:])
    tokmap.export(tmp_path / "cache", tmp_path / "deep/out", format=format, **FORMATS[format])
    assert sorted(each.name for each in tmp_path.iterdir()) == ["cache", "deep"]
    assert [each.name for each in (tmp_path / "deep").iterdir()] == ["out"]
    assert len(list((tmp_path / "deep/out").iterdir())) >= 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "bin", "dtype": "uint16"}, "2,147,483,647 does not fit uint16"),
        ({"format": "jtok"}, "2,147,483,648 does not fit int32"),
        ({"format": "npy", "seq_len": 3}, "no source has 3 tokens"),
        ({"format": "bin", "split": "val"}, "no split 'val'"),
        ({"format": "bin", "source": "code"}, "no source 'code'"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_nothing_appears(tmp_path, options, message):
    path = write_ids(tmp_path / "cache", [[1, 2**31 - 1]], vocab_size=2**31)
    with pytest.raises(TokMapError, match=message):
        tokmap.export(path, tmp_path / "out", **options)
    assert list(tmp_path.iterdir()) == [path]


def test_a_damaged_cache_is_not_passed_on(tmp_path):
    (shard,) = write_ids(tmp_path / "cache", DOCS).glob("*.tokmap")
    put(shard, shard.read_bytes().replace(raw(IDS), raw(IDS[::-1])))
    with pytest.raises(TokMapError, match="checksum does not match"):
        tokmap.export(tmp_path / "cache", tmp_path / "out", format="bin")


@pytest.mark.parametrize(
    "wrong",
    [
        {"format": "pkl"},
        {"format": "npy"},
        {"format": "npy", "seq_len": 0},
        {"format": "bin", "seq_len": 8},
        {"format": "bin", "offset": 1},
        {"format": "bin", "dtype": "float32"},
        {"format": "jtok", "dtype": "uint16"},
        {"format": "jtok", "offset": 2**31},
        {"format": "megatron", "dtype": "uint32"},
    ],
    ids=str,
)
def test_an_argument_that_does_not_apply_is_a_usage_error(tmp_path, cache, wrong):
    with pytest.raises(UsageError):
        tokmap.export(cache, tmp_path / "out", **wrong)


@pytest.mark.parametrize("format", ["bin", "npy", "jtok", "llmc", "megatron", "datatrove", "hf", "parquet"])
def test_a_view_is_exported_like_a_cache_of_just_its_documents(tmp_path, cache, format):
    view = tokmap.open(cache).select([3, 0, len(DOCS)])
    written = write_ids(tmp_path / "written", {"web": [DOCS[3], DOCS[0]], "code": CODE[:1]}, view.vocab_size)
    options = {"format": format, "seq_len": 1 if format == "npy" else None}
    summary = tokmap.export(view, tmp_path / "a", **options)
    tokmap.export(tokmap.open(written), tmp_path / "b", **options)
    found, expected = (
        {name: data for name, data in tree(tmp_path / each).items() if not name.endswith(".json")} for each in "ab"
    )
    assert (found, summary.documents) == (expected, 3)


def test_no_argument_makes_a_view_export_more_than_it_has(tmp_path, cache):
    view = tokmap.open(cache).select([0, len(DOCS)])
    tokmap.export(view, tmp_path / "code", format="jtok", source="code")
    assert tree(tmp_path / "code") == {"train.bin": jtok(CODE[0])}
    with pytest.raises(UsageError, match="of the split 'train' only"):
        tokmap.export(view, tmp_path / "out", format="jtok", split="val")
    with pytest.raises(TokMapError, match="no document was chosen"):
        tokmap.export(view.select("_tokens > 999"), tmp_path / "out", format="jtok")
    assert not (tmp_path / "out").exists()


def test_datasets_can_tell_two_views_of_one_cache_apart(tmp_path, cache):
    for number in (0, 3):
        tokmap.export(tokmap.open(cache).select([number]), tmp_path / str(number), format="hf")
    assert (tmp_path / "0/state.json").read_text() != (tmp_path / "3/state.json").read_text()
