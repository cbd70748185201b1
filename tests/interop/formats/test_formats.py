"""The variants of each layout that the fixtures lack, and the files that each must refuse."""

import gzip
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmap
from tests.interop.layouts import DOCS, IDS, PEERS, ids, jtok, litdata, llmc, mds, megatron, put, raw, streams
from tests.support import LEGACY, TOKENIZER, documents


@pytest.fixture
def converted(tmp_path):
    def convert(path, **options):
        return tokmap.convert(path, tmp_path / "cache", **options).path

    return convert


def test_a_bare_bin_is_not_guessed_at_and_the_error_shows_each_reading(folder, refused):
    path = put(folder / "train.bin", raw([1, 2, 3, 4]))
    refused(path, r"dtype=(?s:.*)uint16: \[1, 2, 3, 4\]\n  uint32: \[131073, 262147\]")


@pytest.mark.parametrize(
    ("dtype", "vocab_size"), [("u1", 256), ("u2", 256), ("u2", 600), ("u4", 600), ("u4", 10**5), ("i8", 600)]
)
def test_a_vocabulary_settles_the_dtype_even_of_ids_stored_wider_than_they_need(folder, converted, dtype, vocab_size):
    assert ids(converted(put(folder / "train.bin", raw(IDS * 4, dtype)), vocab_size=vocab_size)) == IDS * 4


def test_a_bin_too_short_to_settle_its_dtype_is_refused(folder, refused):
    refused(put(folder / "train.bin", raw([5, 0])), "does not record its dtype", tokenizer=TOKENIZER)


@pytest.mark.parametrize(
    ("meta", "options", "message"),
    [
        ({"dtype": "uint16", "train_tokens": 12}, {}, "has 22 bytes, but meta.json.* calls for 24"),
        ({"dtype": "uint16", "vocab_size": 12}, {}, "token 9: the id 12 is outside"),
        ({"dtype": "uint16"}, {"dtype": np.uint32}, "says uint16, not uint32"),
        ({"dtype": "float16"}, {}, "float16 values"),
        ({"dtype": "uint32"}, {}, "not a whole number of uint32"),
    ],
)
def test_a_bin_that_contradicts_its_meta_json_is_refused(folder, refused, meta, options, message):
    put(folder / "train.bin", raw(IDS))
    put(folder / "meta.json", meta)
    refused(folder, message, **options)


def test_nanogpt_characters_become_a_tokenizer_so_the_cache_decodes_itself(tmp_path, folder, converted):
    text = "To be,\n or not to bé 🎭: that is the question."
    itos = dict(enumerate(sorted(set(text))))
    stoi = {character: index for index, character in itos.items()}
    put(folder / "train.bin", raw([stoi[character] for character in text]))
    put(folder / "meta.pkl", pickle.dumps({"vocab_size": len(itos), "itos": itos, "stoi": stoi}))
    cache = tokmap.open(converted(folder))
    assert (cache.text(0), cache.vocab_size) == (text, len(itos))
    tokmap.export(cache, tmp_path / "out", format="bin")
    assert (tmp_path / "out/train.bin").read_bytes() == (folder / "train.bin").read_bytes()


def test_olmo_npy_has_no_header_and_takes_its_documents_from_the_table_beside_it(folder, converted, refused):
    put(folder / "part-0.npy", raw(IDS, "<u4"))
    put(folder / "part-0.csv.gz", gzip.compress(b'0,4,a,"x,y",1\n4,6,b,x,2\n6,6,c,x,3\n6,11,d,x,4\n'))
    assert documents(converted(folder)) == DOCS
    refused(folder, "has 44 bytes, but its .csv.gz, in uint16, calls for 22", dtype="uint16")
    refused(folder, "has no npy header", format="npy")


@pytest.mark.parametrize(
    "array",
    [np.arange(12), np.arange(12, dtype=">u2").reshape(3, 4), np.asfortranarray(np.arange(12).reshape(3, 4))],
    ids=["flat", "big-endian", "column-major"],
)
def test_npy_is_read_in_row_order_however_it_is_stored(folder, converted, array):
    np.save(folder / "tokens.npy", array)
    cache = converted(folder)
    assert ids(cache) == list(range(12))
    assert streams(cache, "row_length") == {"train/default": 4 if array.ndim == 2 else None}


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.ones(3), "float64 values"), (np.array([[1], None], object), "object"), (np.ones((2, 2, 2), int), "shape")],
)
def test_npy_that_is_not_ids_is_refused(folder, refused, array, message):
    np.save(folder / "train.npy", array)
    refused(folder, message)


def test_npy_shards_must_be_what_their_manifest_lists(tmp_path, refused):
    folder = shutil.copytree(LEGACY / "npy-shards", tmp_path / "shards")
    np.save(folder / "train_00001.npy", np.ones((32, 16), int))
    refused(folder, "train_00001.npy: has 512 tokens, but manifest.json calls for 1,024")
    np.save(folder / "train_00001.npy", np.ones((64, 16), int))
    refused(folder, "train_00001.npy: its rows differ in length")
    (folder / "train_00001.npy").unlink()
    refused(folder, "train_00001.npy: No such file")


@pytest.mark.parametrize("offset", [0, 1, 1000])
def test_jtok_loses_its_offset(folder, converted, offset):
    assert ids(converted(put(folder / "train.bin", jtok([0, *IDS], offset)))) == [0, *IDS]


@pytest.mark.parametrize("header", [(20240520, 1, "<u2"), (20240801, 7, "<u4")])
def test_llmc_puts_its_separator_first_and_lets_documents_straddle_files(folder, converted, header):
    put(folder / "web_train_000001.bin", llmc([3, 5, 3, 6], *header))
    put(folder / "web_train_000002.bin", llmc([7, 3, 8], *header))
    assert documents(converted(folder, tokenizer=TOKENIZER)) == [[3, 5], [3, 6, 7], [3, 8]]


@pytest.mark.parametrize("magic", [20240522, 20240326, 20240327, 20240328, 20240527, 20240803])
def test_llmc_files_that_hold_no_corpus_are_refused_by_name(folder, refused, magic):
    refused(put(folder / "val.bin", llmc(IDS, magic)), f"val.bin: is llm.c's .*{magic}.*not a corpus")


@pytest.mark.parametrize("data", [jtok(IDS)[:-4], jtok(IDS) + b"\0" * 4, llmc(IDS)[:-2], llmc(IDS) + b"\0\0"])
def test_a_size_that_contradicts_the_header_is_refused(folder, refused, data):
    refused(put(folder / "train.bin", data), "train.bin: has .* bytes, but its header, with 11 tokens")


@pytest.mark.parametrize(("code", "dtype"), [(1, "u1"), (2, "i1"), (3, "i2"), (4, "i4"), (5, "i8"), (8, "u2")])
def test_megatron_comes_back_byte_for_byte_in_every_integer_dtype(tmp_path, folder, converted, code, dtype):
    megatron(folder / "train", DOCS, code, dtype)
    cache = converted(folder, vocab_size=50257)
    assert documents(cache) == DOCS
    tokmap.export(cache, tmp_path / "out", format="megatron")
    for name in ("train.bin", "train.idx"):
        assert (tmp_path / "out" / name).read_bytes() == (folder / name).read_bytes()


@pytest.mark.parametrize("tail", [b"", b"\0" * 4], ids=["text", "multimodal"])
def test_a_megatron_document_may_hold_several_sequences(folder, converted, tail):
    megatron(folder / "x", [[5, 6], [7, 3], [8, 3], [9]], documents=[0, 2, 4], tail=tail)
    assert documents(converted(folder)) == [[5, 6, 7, 3], [8, 3, 9]]


@pytest.mark.parametrize(("code", "dtype"), [(8, "u2"), (9, "u4"), (10, "u8")])
def test_each_fairseq_sequence_is_a_document(folder, converted, code, dtype):
    assert documents(converted(megatron(folder / "x", DOCS, code, dtype, fairseq=True))) == DOCS


@pytest.mark.parametrize("pieces", [1, 3])
def test_pythias_index_has_samples_but_no_documents_and_its_ids_may_be_in_pieces(folder, converted, pieces):
    whole = megatron(folder / "document", [[5, 3, 6], [7, 3, 8], [9, 9, 3], [4, 4, 4]], documents=[0])
    if pieces > 1:
        for number in range(3):
            put(folder / f"document-0000{number}-of-00002.bin", whole.read_bytes()[number * 8 :][:8])
        whole.unlink()
    cache = converted(folder, eos=3)
    assert documents(cache) == [[5, 3], [6, 7, 3], [8, 9, 9, 3], [4, 4, 4]]
    assert streams(cache, "row_length") == {"train/default": 3}


def test_a_megatron_prefix_names_its_pair_of_files(folder, converted):
    megatron(folder / "web_text_document", DOCS)
    assert documents(converted(folder / "web_text_document")) == DOCS


@pytest.mark.parametrize(
    ("stored", "given", "low", "said"),
    [
        ("int64", "int32", 1000, "as wide as uint64"),
        ("int32", "uint16", 100_000, "as wide as uint32"),
        ("uint16", "uint8", 10, "as wide as uint16"),
        ("uint16", "uint32", 1000, "narrower than uint32"),
        ("uint16", "uint16", 0, None),
    ],
)
def test_ids_that_speak_against_the_given_dtype_are_remarked(folder, convert, stored, given, low, said):
    _, notes = convert(put(folder / "train.bin", raw(range(low, low + 200), stored)), dtype=given)
    assert said in notes if said else "dtype" not in notes


def test_megatron_prefixes_become_sources(folder, converted):
    for name in ("wiki_00", "wiki_01", "code_00"):
        megatron(folder / name, DOCS)
    assert streams(converted(folder), "tokens") == {"train/code": 11, "train/wiki": 22}


def test_megatron_floats_and_short_files_are_refused(folder, refused):
    refused(megatron(folder / "x", DOCS, 7, "f4"), "x.idx: describes float data")
    refused(megatron(folder / "x", DOCS, documents=[0, 3, 2, 4]), "x.idx: its documents do not run in order")
    refused(put(megatron(folder / "x", DOCS), raw(IDS[:-1])), "x.bin: has 20 bytes, but x.idx calls for 22")


@pytest.mark.parametrize("metadata", [None, b"Unknown Tokenizer|4|4\n11\n11 T"])
def test_datatrove_token_size_comes_from_its_metadata_or_its_index(folder, converted, metadata):
    put(folder / "a.ds", raw(IDS, "<u4"))
    put(folder / "a.ds.index", raw([4, 6, 6, 11], "<u8"))
    if metadata:
        put(folder / "a.ds.metadata", metadata)
    assert documents(converted(folder)) == DOCS


@pytest.mark.parametrize("kind", [pa.list_(pa.int64()), pa.large_list(pa.uint16()), pa.list_(pa.int8())], ids=str)
def test_the_only_parquet_column_of_integer_lists_is_the_ids(folder, converted, kind):
    table = pa.table({"text": list("abcd"), "ids": pa.array(DOCS, kind)})
    pq.write_table(table, folder / "train-00000-of-00001.parquet", row_group_size=3)
    assert documents(converted(folder)) == DOCS


def test_a_parquet_column_that_is_ambiguous_or_not_ids_is_refused(folder, converted, refused):
    table = pa.table({"a": [[1], [2]], "b": [[3], [4, None]], "c": [[0.5], []]})
    pq.write_table(table, folder / "x.parquet")
    refused(folder, r"cannot tell which field holds the ids \(found: a, b, c\)")
    refused(folder, "no field 'd'", field="d")
    refused(folder, "x.parquet, row 2: 'b' is or holds a null", field="b")
    refused(folder, "'c' holds list<.*double>", field="c")
    assert documents(converted(folder, field="a")) == [[1], [2]]


def test_a_saved_dataset_is_the_files_that_its_state_lists(tmp_path, converted, refused):
    folder = shutil.copytree(PEERS / "hf_datasets", tmp_path / "saved")
    first = folder / "data-00000-of-00002.arrow"
    shutil.copy(first, folder / "cache-123.arrow")
    assert len(ids(converted(folder))) == 791
    put(first, first.read_bytes()[:-8])
    refused(folder, "does not end as an Arrow stream does")
    put(folder / "state.json", {"_data_files": [{"filename": "../outside.arrow"}]})
    refused(folder, "not a file in its folder")


@pytest.mark.parametrize(
    ("data_format", "dtype"),
    [("tensor:15", "i4"), ("tensor:16", "i4"), ("tensor:18", "i8"), ("numpy:5", "u2"), ("numpy:3", "i8")],
)
def test_litdata_has_one_dtype_table_for_torch_and_one_for_numpy(folder, converted, data_format, dtype):
    assert documents(converted(litdata(folder, f"no_header_{data_format}", dtype))) == DOCS


def test_litdata_that_is_compressed_or_not_integers_is_refused(folder, refused):
    refused(litdata(folder, "no_header_numpy:5", "u2", compression="zstd"), "compressed")
    refused(litdata(folder, "no_header_tensor:0", "f4"), "not integer ids")


@pytest.mark.parametrize(
    ("encoding", "size", "prefix", "options"),
    [
        ("ndarray:int32", None, b"\x04\x02", {}),
        ("ndarray:int32", None, b"\x05\x02\x00", {}),
        ("ndarray", None, b"\x21\x04\x02", {}),
        ("ndarray:int32:2", 8, b"", {}),
        ("bytes", None, b"", {"dtype": "int32"}),
    ],
)
def test_mds_ids_are_found_among_other_columns_in_every_encoding(folder, converted, encoding, size, prefix, options):
    columns = {
        "id": ("int", 8, [raw([1], "<i8"), raw([2], "<i8")]),
        "ids": (encoding, size, [prefix + raw([5, 70000], "<i4"), prefix + raw([7, 8], "<i4")]),
        "url": ("str", None, [b"abc", b""]),
    }
    assert documents(converted(mds(folder, columns), **options)) == [[5, 70000], [7, 8]]


def test_mds_bytes_need_a_dtype_and_may_be_compressed(folder, converted, refused):
    mds(folder, {"tokens": ("bytes", None, [raw(document, "<i8") for document in DOCS])}, "zstd:7")
    shard = folder / "shard.00000.mds"
    put(folder / "shard.00000.mds.zstd", pa.compress(shard.read_bytes(), "zstd", asbytes=True))
    shard.unlink()
    refused(folder, "recorded nowhere")
    assert documents(converted(folder, dtype="int64")) == DOCS
