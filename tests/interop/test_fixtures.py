"""Real files: those of five legacy scripts, and those of other libraries' own writers."""

import hashlib
import json
import pickle
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tokmap
from tests.interop.layouts import PEERS, ids, streams, tree
from tests.support import LEGACY, TOKENIZER, documents, manifest, run

EXPECTED = json.loads((LEGACY / "expected.json").read_text())
PEER_DOCUMENTS = json.loads((PEERS / "expected.json").read_text())["documents"]
FOLDERS = {
    LEGACY / "pickle-chunks": "pkl",
    LEGACY / "bin-with-meta": "bin",
    LEGACY / "bare-bin": "bin",
    LEGACY / "npy-shards": "npy",
    LEGACY / "jtok": "jtok",
    PEERS / "megatron": "megatron",
    PEERS / "datatrove": "datatrove",
    PEERS / "hf_datasets": "hf",
    PEERS / "litdata_uint16": "litdata",
    PEERS / "mds_ndarray_uint16": "mds",
}


@pytest.mark.parametrize("name", EXPECTED)
def test_every_legacy_file_converts_to_its_expected_ids(tmp_path, name):
    expected = EXPECTED[name]
    tokenizer = None if expected["tokenizer"] == "gpt2" else LEGACY / expected["tokenizer"]
    tokmap.convert(LEGACY / name, tmp_path, tokenizer=tokenizer, shard_tokens=500)
    found = np.array(ids(tmp_path, "train" if "/train" in name else "val"), "<u4")
    assert len(found) == expected["tokens"]
    assert hashlib.sha256(found).hexdigest() == expected["sha256_uint32_le"]


@pytest.mark.parametrize("folder", sorted(each.name for each in PEERS.iterdir() if each.is_dir()))
def test_every_peer_folder_converts_to_its_exact_documents(tmp_path, folder):
    tokmap.convert(PEERS / folder, tmp_path, shard_tokens=100)
    assert documents(tmp_path) == PEER_DOCUMENTS
    assert streams(tmp_path, "boundaries") == {"train/default": "exact"}


@pytest.mark.parametrize(
    ("name", "first", "stop"),
    [
        ("megatron/uint16.bin", 0, 40),
        ("megatron/uint16.idx", 0, 40),
        ("datatrove/00000_unshuffled.ds", 0, 40),
        ("hf_datasets/data-00001-of-00002.arrow", 20, 40),
        ("litdata_uint16/chunk-0-1.bin", 24, 40),
        ("mds_ndarray_uint16/shard.00000.mds", 0, 32),
    ],
)
def test_one_file_of_a_peer_folder_converts_alone(tmp_path, name, first, stop):
    tokmap.convert(PEERS / name, tmp_path)
    assert documents(tmp_path) == PEER_DOCUMENTS[first:stop]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_opening_a_foreign_folder_names_its_format_and_the_command(folder):
    with pytest.raises(tokmap.TokMapError, match=f"the {FOLDERS[folder]} format(?s:.*)tokmap convert "):
        tokmap.open(folder)


@pytest.mark.parametrize("folder", [LEGACY / "bin-with-meta", LEGACY / "bare-bin", LEGACY / "jtok", PEERS / "megatron"])
def test_converting_then_exporting_gives_the_same_bytes(tmp_path, folder):
    tokmap.convert(folder, tmp_path / "cache", vocab_size=50257, eos=3, shard_tokens=300)
    tokmap.export(tmp_path / "cache", tmp_path / "out", format=FOLDERS[folder])
    for name, data in tree(folder).items():
        if name != "meta.json":
            assert (tmp_path / "out" / name.replace("uint16", "train")).read_bytes() == data


def test_a_datatrove_export_is_what_datatrove_wrote(tmp_path):
    tokmap.convert(PEERS / "datatrove", tmp_path / "cache")
    tokmap.export(tmp_path / "cache", tmp_path / "out", format="datatrove")
    theirs = {name.replace("_unshuffled", ""): data for name, data in tree(PEERS / "datatrove").items()}
    assert tree(tmp_path / "out" / "train") == theirs


def test_a_folder_of_pickles_gives_a_source_for_each_corpus_from_its_fullest_file(tmp_path):
    summary = tokmap.convert(LEGACY / "pickle-chunks", tmp_path, tokenizer=TOKENIZER)
    assert streams(tmp_path, "tokens") == {"train/fineweb_edu": 975, "train/tinystories": 1040}
    assert any("took train_tinystories_seq64.pkl" in note and "seq32" in note for note in summary.notes)
    assert set(streams(tmp_path, "row_length").values()) == {None}


def test_npy_shards_become_train_and_val_and_record_their_row_length(tmp_path):
    tokmap.convert(LEGACY / "npy-shards", tmp_path)
    rows = [np.load(LEGACY / f"npy-shards/train_0000{number}.npy") for number in range(3)]
    assert ids(tmp_path) == np.concatenate(rows).ravel().tolist()
    assert streams(tmp_path, "row_length") == {"train/default": 32, "val/default": 32}


def test_an_eos_recovers_the_documents_of_a_flat_file(tmp_path):
    tokmap.convert(LEGACY / "bin-with-meta", tmp_path, eos=50256)
    assert streams(tmp_path, "documents") == {"train/default": 87, "val/default": 11}
    assert {document[-1] for document in documents(tmp_path)} == {50256}
    assert set(streams(tmp_path, "boundaries").values()) == {"inferred"}


def test_a_given_tokenizer_is_kept_but_its_separators_are_not_claimed_to_have_been_added(tmp_path):
    tokmap.convert(LEGACY / "bare-bin", tmp_path, tokenizer=TOKENIZER)
    first_line = (LEGACY / "inputs/bare-bin/corpus.txt").read_text(encoding="utf-8").strip().split("\n")[0]
    assert tokmap.open(tmp_path).text(0) == first_line.strip()
    assert manifest(tmp_path)["tokenizer"]["eos_added"] is False


def test_converting_leaves_its_input_as_it_was(tmp_path):
    folder = shutil.copytree(LEGACY / "pickle-chunks", tmp_path / "in")
    with pytest.raises(tokmap.TokMapError, match="holds other files"):
        tokmap.convert(folder, folder, overwrite=True)
    tokmap.convert(folder, tmp_path / "cache")
    assert tree(folder) == tree(LEGACY / "pickle-chunks")


@pytest.mark.slow
def test_converting_and_exporting_import_neither_torch_nor_datasets_nor_the_hub(tmp_path):
    program = (
        "import sys, tokmap\n"
        "for n, folder in enumerate(sys.argv[1:]):\n"
        "    tokmap.convert(folder, f'cache{n}', vocab_size=50257)\n"
        "    tokmap.export(f'cache{n}', f'out{n}', format='hf')\n"
        "print({'torch', 'datasets', 'huggingface_hub'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", program, *FOLDERS], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "set()\n", done.stderr


@pytest.mark.parametrize("seq_len", [32, 64])
def test_a_converted_pickle_gives_the_legacy_samples(tmp_path, seq_len):
    path = LEGACY / f"pickle-chunks/train_tinystories_seq{seq_len}.pkl"
    rows = pickle.loads(path.read_bytes())
    tokmap.convert(path, tmp_path)
    dataset = tokmap.TokMapDataset(tmp_path, seq_len, stride=seq_len + 1)
    samples = [tuple(half.tolist() for half in dataset[at]) for at in range(len(dataset))]
    assert samples == [(row[:-1], row[1:]) for row in rows]
    assert tokmap.TokMapDataset(tmp_path, 10)[1][0].tolist() == rows[0][10:20]


@pytest.mark.filterwarnings("error::UserWarning")
def test_converted_npy_shards_give_their_rows_and_warn_only_when_a_sample_cuts_across_them(tmp_path):
    tokmap.convert(LEGACY / "npy-shards", tmp_path)
    rows = np.load(LEGACY / "npy-shards/eval_00000.npy")
    for seq_len in (32, 16):
        dataset = tokmap.TokMapDataset(tmp_path, seq_len, split="val", output="tokens")
        assert [dataset[at].tolist() for at in range(len(dataset))] == rows.reshape(-1, seq_len).tolist()
    with pytest.warns(UserWarning, match="rows of 32"):
        dataset = tokmap.TokMapDataset(tmp_path, 48, split="val", output="tokens")
    assert dataset[1].tolist() == rows.ravel()[48:96].tolist()


@pytest.mark.slow
def test_the_command_that_open_suggests_works_and_so_does_exporting_the_result(tmp_path):
    with pytest.raises(tokmap.TokMapError) as caught:
        tokmap.open(LEGACY / "jtok")
    _, *arguments = shlex.split(str(caught.value).splitlines()[-1])
    assert "the offset of 1 was taken off" in run(*arguments, cwd=tmp_path).stdout
    assert run("export", arguments[-1], "out", "--format", "jtok", cwd=tmp_path).returncode == 0
    assert tree(tmp_path / "out") == tree(LEGACY / "jtok")


def test_a_dataset_on_a_legacy_file_gives_the_command_that_converts_it():
    with pytest.raises(tokmap.TokMapError, match=r"the jtok format(?s:.*)tokmap convert .*train\.bin"):
        tokmap.TokMapDataset(LEGACY / "jtok/train.bin", 8)
